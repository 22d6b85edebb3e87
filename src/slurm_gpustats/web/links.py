"""The one way to build a link. It keeps the window and the filters of the page that it stands on."""

from datetime import date
from typing import Any
from urllib.parse import urlencode

from flask import g, request, url_for

from slurm_gpustats.reports.registry import REPORTS
from slurm_gpustats.web.parameters import EVERYONE, FILTERS
from slurm_gpustats.web.window import ENDS, STARTS, WINDOW, presets, today


def jobs_link(**changed: object) -> str:
    """Returns the address of the list of jobs, with this page's filters and these changes. None drops a parameter."""
    return _with_query(url_for("jobs.job_list"), _parameters(FILTERS, changed))


def report_link(report: str, /, **changed: object) -> str:
    """Returns the address of a report, with these changes, and those of this page's filters that it takes."""
    definition = REPORTS[report]
    kept = _parameters((*WINDOW, "cluster", *definition.filters.names), changed)
    if kept.get("user") == EVERYONE and not definition.is_personal:
        del kept["user"]
    return _with_query(url_for("reports.report", name=report), kept)


def this_page(**changed: object) -> str:
    """Returns this page's address with these changes. It is the first page, unless `page` is among them."""
    kept = _parameters(tuple(g.given.keys() - {"page"}), changed)
    return _with_query(url_for(request.endpoint or "", **(request.view_args or {})), kept)


def window_links() -> list[tuple[str, str, bool]]:
    """Returns each preset's name, this page's address for it, and whether the page shows it."""
    links = []
    for name, (first, last) in presets(date.fromisoformat(today())).items():
        days = {"first_day": first.isoformat(), "last_day": last.isoformat()}
        links.append((name, this_page(**days), days == g.get("days")))
    return links


def _with_query(path: str, parameters: dict[str, Any]) -> str:
    return f"{path}?{urlencode(parameters)}" if parameters else path


def _parameters(names: tuple[str, ...], changed: dict[str, object]) -> dict[str, Any]:
    """A new first or last day takes the place of every other way to give that end of the window."""
    replaced = {name for end in (STARTS, ENDS) if end[0] in changed for name in end}
    kept = {name: value for name, value in g.get("given", {}).items() if name in names and name not in replaced}
    return {name: value for name, value in (kept | changed).items() if value is not None}
