"""Makes a report from its name and options, for `sgpu report` and the Python API alike."""

import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.enums import ReportKind
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import GROUPINGS
from slurm_gpustats.query.defaults import in_month
from slurm_gpustats.query.filter_words import words
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.render.report import Report
from slurm_gpustats.reports import card_reports as reports
from slurm_gpustats.reports import demand_reports, loss_reports
from slurm_gpustats.reports.periods import PERIODS
from slurm_gpustats.reports.reporter import Reporter
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.times import parse_duration

_MOST_IDLE_ROWS = 10_000
_STATEMENT_JOBS = 8
_OF_LOSSES = (*GROUPINGS, *PERIODS, "cause")
GROUPINGS_OF = {
    ReportKind.users: _OF_LOSSES,
    ReportKind.accounts: _OF_LOSSES,
    ReportKind.idle: _OF_LOSSES,
    ReportKind.demand: ("partition", "model", "cluster", *PERIODS),
    ReportKind.actions: ("user", "account", "partition", "cluster"),
}


class ReportRequest(NamedTuple):
    kind: ReportKind
    by: str | None = None
    running: bool = False
    idle_for: str | None = None
    limit: int = 20

    def checked(self) -> "ReportRequest":
        """Returns this request, or raises an error if an option does not fit its report."""
        is_now = self.running or self.idle_for
        if is_now and (self.kind != ReportKind.idle or self.by):
            raise InputError("--running and --idle-for belong to `report idle`, without --by")
        if self.by and self.kind not in GROUPINGS_OF:
            raise InputError(f"--by belongs to the reports {', '.join(GROUPINGS_OF)}")
        if not 1 <= self.limit <= _MOST_IDLE_ROWS:
            raise InputError(f"the limit cannot be {self.limit}; choose from 1 to {_MOST_IDLE_ROWS:,}")
        return self


def named_report(
    finder: JobFinder, where: Filter, request: ReportRequest
) -> tuple[Report, Callable[[Report], Report] | None]:
    """Returns the report and, if people see it laid out otherwise, the function that does so."""
    for_screen = {ReportKind.health: reports.health_for_screen, ReportKind.cluster: reports.cluster_blocks}
    report = _report(finder, where, request)
    filters = {key: values for key, values in _filters(where).items() if values}
    about = report.about | {"filters": filters, "timezone": finder.calendar.name}
    about |= {"total": report.total} if report.total else {}
    scope = "; ".join(f"{key.replace('_', ' ')} {', '.join(values)}" for key, values in filters.items())
    return report._replace(about=about, scope=f"Filters: {scope or 'none'}"), for_screen.get(request.kind)


def _report(finder: JobFinder, where: Filter, request: ReportRequest) -> Report:
    kind = request.kind
    if kind == ReportKind.statement:
        return _statement(finder, where)
    reporter = Reporter(finder, where, default_days=1 if kind in (ReportKind.nodes, ReportKind.cluster) else 7)
    by = _groupings(request.by, GROUPINGS_OF[kind]) if request.by else []
    if request.running or request.idle_for:
        seconds = parse_duration(request.idle_for or "10min")
        return loss_reports.idle_now_report(reporter.idle_now(seconds, request.limit), seconds)
    if kind == ReportKind.idle and not by:
        return loss_reports.idle_report(reporter.idle(request.limit))
    if kind == ReportKind.demand:
        return demand_reports.demand_report(by or ["partition"], reporter.demand(by or ["partition"]))
    if kind == ReportKind.models:
        return demand_reports.models_report(reporter.models())
    if kind == ReportKind.actions:
        return reports.actions_report(*reporter.actions(), by, finder.calendar.zone)
    if kind == ReportKind.health:
        return reports.health_report(reporter.health())
    if kind == ReportKind.cluster:
        return reports.cluster_report(reporter.cluster())
    if kind == ReportKind.nodes:
        return reports.nodes_report(reporter.nodes())
    by = by or [kind.removesuffix("s")]
    return loss_reports.usage_report(by, reporter.usage(by, without_exempt=kind == ReportKind.idle))


def _statement(finder: JobFinder, where: Filter) -> Report:
    if not where.accounts:
        raise InputError("a statement is for an account; name it with -A. `sgpu report accounts` lists them")
    settings = finder.settings
    if where.start is None and where.end is None:
        where = in_month(where, finder.calendar.day(time.time())[:7], finder.calendar)
    statement = Reporter(finder, where, default_days=30).statement(_STATEMENT_JOBS)
    return loss_reports.statement_report(", ".join(where.accounts), statement, settings.rates.pue)


def _filters(where: Filter) -> dict[str, list[str]]:
    lists = {"cluster": where.clusters, "account": where.accounts, "user": where.users, "partition": where.partitions}
    lists |= {"qos": where.qos, "state": where.states, "name": where.names}
    return lists | {
        "job": [ref.written for ref in where.refs],
        "nodes": [hostlist.compress(where.nodes)] if where.nodes else [],
    }


def _groupings(text: str, known: tuple[str, ...]) -> list[str]:
    groupings = list(dict.fromkeys(words([text.lower()])))
    for name in groupings or [""]:
        if name not in known:
            raise InputError(
                f"--by cannot group by {name!r}{suggestion(name, list(known)) or '; choose ' + ', '.join(known)}"
            )
    return groupings
