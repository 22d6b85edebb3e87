"""Makes a report from its name and options, for `sgpu report` and the Python API alike."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.enums import ReportKind
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import GROUPINGS
from slurm_gpustats.query.filter_words import words
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.reporter import Reporter
from slurm_gpustats.slurm.times import parse_duration
from slurm_gpustats.views import reports
from slurm_gpustats.views.report_table import Report

_MOST_IDLE_ROWS = 10_000
_GROUPED = (ReportKind.users, ReportKind.accounts, ReportKind.actions)
_ACTION_GROUPINGS = ("user", "account", "partition", "cluster")


class ReportRequest(NamedTuple):
    kind: ReportKind
    by: str | None
    running: bool
    idle_for: str | None
    limit: int

    def checked(self) -> "ReportRequest":
        """Returns this request, or raises an error if an option does not fit its report."""
        kind, is_now = self.kind, self.running or self.idle_for
        if (is_now and kind != ReportKind.idle) or (self.by and kind not in _GROUPED):
            raise InputError(
                "--running and --idle-for belong to `report idle`, and --by to `users`, `accounts` and `actions`"
            )
        if not 1 <= self.limit <= _MOST_IDLE_ROWS:
            raise InputError(f"the limit cannot be {self.limit}; choose from 1 to {_MOST_IDLE_ROWS:,}")
        return self


def named_report(
    finder: JobFinder, where: Filter, request: ReportRequest
) -> tuple[Report, Callable[[Report], Report] | None]:
    """Returns the report and, if people see it laid out otherwise, the function that does so."""
    kind = request.kind
    reporter = Reporter(finder, where, default_days=1 if kind in (ReportKind.nodes, ReportKind.cluster) else 7)
    if request.running or request.idle_for:
        seconds = parse_duration(request.idle_for or "10min")
        return reports.idle_now_report(reporter.idle_now(seconds, request.limit), seconds), None
    if kind == ReportKind.idle:
        return reports.idle_report(reporter.idle(request.limit)), None
    if kind == ReportKind.actions:
        by = _groupings(request.by, _ACTION_GROUPINGS) if request.by else []
        return reports.actions_report(*reporter.actions(), by), None
    if kind == ReportKind.health:
        return reports.health_report(reporter.health()), reports.health_for_screen
    if kind == ReportKind.cluster:
        return reports.cluster_report(reporter.cluster()), reports.cluster_blocks
    if kind == ReportKind.nodes:
        return reports.nodes_report(reporter.nodes()), None
    groupings = _groupings(request.by or kind.removesuffix("s"))
    return reports.usage_report(groupings, reporter.usage(groupings)), None


def _groupings(text: str, known: tuple[str, ...] = GROUPINGS) -> list[str]:
    groupings = list(dict.fromkeys(words([text.lower()])))
    for name in groupings or [""]:
        if name not in known:
            raise InputError(f"--by cannot group by {name!r}{suggestion(name, list(known)) or '; see --help'}")
    return groupings
