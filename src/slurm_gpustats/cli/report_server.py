"""The service's side of `served_report`: it writes the report that the caller's own process would have."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from slurm_gpustats import __version__
from slurm_gpustats.cli.served_report import SHARED_VARIABLES
from slurm_gpustats.codec import decode
from slurm_gpustats.job_views.results import results_forms
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.model.queries import DataSource
from slurm_gpustats.query.adviser import Adviser
from slurm_gpustats.query.defaults import clusters_meant
from slurm_gpustats.query.finder import JobFinder, Sources
from slurm_gpustats.query.job_results import results_from
from slurm_gpustats.render.forms import OutputOptions, render
from slurm_gpustats.render.terminal import Terminal
from slurm_gpustats.settings.paths import settings_path
from slurm_gpustats.settings.site import load_settings
from slurm_gpustats.slurm.hardware import Hardware

_HARDWARE_SECONDS = 60.0


class ReportQuery(NamedTuple):
    job_id: int
    as_json: bool
    verbose: bool
    indented: bool
    terminal: Terminal
    settings: str
    release: str
    variables: list[str | None]


class ReportServer:
    """It takes only jobs that need no sacct, which would show root more than it shows the caller."""

    def __init__(self, config: str | None) -> None:
        self._config = os.path.abspath(settings_path(config))
        self._hardware: dict[str | None, Hardware] = {}
        self._cards: list[Card] = []
        self._known_until = 0.0

    def report(self, request: Any, source_for: Callable[[int], DataSource]) -> str | None:
        """None leaves the job to the caller."""
        query = decode(ReportQuery, request)
        own = (self._config, __version__, [os.environ.get(name) for name in SHARED_VARIABLES])
        if (query.settings, query.release, query.variables) != own or not 80 <= query.terminal.width <= 120:
            return None
        settings, warnings = load_settings(self._config), list[str]()  # the caller would read today's too
        sources, ref = Sources(source_for(query.job_id), lambda: None), JobRef(query.job_id)
        finder = JobFinder(settings, sources, warnings.append)
        if not (runs := finder.without_sacct(ref, clusters_meant(settings))):
            return None
        # Listing a large cluster's nodes and cards takes longer than all the rest, so callers share the lists.
        if time.monotonic() > self._known_until:
            self._cards, self._hardware, self._known_until = finder.cards, {}, time.monotonic() + _HARDWARE_SECONDS
        finder.cards = self._cards
        results = Adviser(finder, self._hardware).with_advice(results_from(finder, {ref: runs}))
        if warnings:
            return None
        wanted = OutputOptions(query.as_json, verbose=query.verbose)
        return "".join(render(results_forms(results, settings, wanted), wanted, query.terminal, query.indented))
