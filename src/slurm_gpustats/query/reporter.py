"""Asks the data source for what each report needs, and returns its rows."""

import time
from datetime import date, timedelta
from typing import Any, NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.actions import Action, ActionKind
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import DataSource, LossQuery, RunQuery, UsageQuery
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.reports.cards import CardFigures
from slurm_gpustats.reports.health import health_rows
from slurm_gpustats.reports.idle import hang_hours, idle_now_rows, loss_row
from slurm_gpustats.reports.usage import usage_rows
from slurm_gpustats.store.locations import NOT_SET_UP


class DayReport(NamedTuple):
    """Rows that sum up whole site-local days, the first and the last included."""

    rows: list[dict[str, Any]]
    first_day: str
    last_day: str


class WindowReport(NamedTuple):
    """Rows that cover the time between two moments."""

    rows: list[dict[str, Any]]
    start: float
    end: float


class Reporter:
    """Makes the reports for one filter. If that has no start, they cover `default_days` up to its end."""

    def __init__(self, finder: JobFinder, where: Filter, default_days: float) -> None:
        source = finder.sources.site or finder.sources.personal()
        if source is None:
            raise InputError(NOT_SET_UP)
        self._finder, self._settings, self._where = finder, finder.settings, where
        self._source: DataSource = source
        self._now = time.time()
        self._end = self._now if where.end is None else where.end
        self._start = self._end - default_days * 86400 if where.start is None else where.start
        calendar = Calendar(self._settings.timezone)
        # The end is not included, so a window that ends at midnight does not take in the next day.
        self._last_day = calendar.day(max(self._start, self._end - 0.001))
        self._first_day = (
            calendar.day(self._start) if where.start is not None else _plus(self._last_day, 1 - default_days)
        )

    def usage(self, by: list[str]) -> DayReport:
        priced = self._settings.rates.gpu_hour_by_model and "model" not in by
        query = self._days()._replace(by=[*by, "model"] if priced else by)
        length = (date.fromisoformat(self._last_day) - date.fromisoformat(self._first_day)).days + 1
        before = query._replace(first_day=_plus(self._first_day, -length), last_day=_plus(self._first_day, -1))
        rows = usage_rows(by, self._source.usage(query), self._source.usage(before), self._settings.rates)
        return DayReport(rows, self._first_day, self._last_day)

    def idle(self, limit: int) -> DayReport:
        rules = self._settings.findings
        levels = rules.low_utilization_percent, rules.healthy_utilization_percent
        hangs = self._hangs()
        also = sorted({job_id for _, job_id, *_ in sorted(hangs, key=lambda job: -sum(hangs[job].values()))[:limit]})
        query = LossQuery(self._days(), *levels, limit, rules.exempt_partitions, rules.exempt_qos, also)
        losses = [(loss, hangs.get(loss[:4], {})) for loss in self._source.losses(query)]
        losses.sort(key=lambda each: -each[0].usage.idle - each[0].underused_seconds - 3600 * sum(each[1].values()))
        # The hung runs come first, since the database ranks a job's runs without knowing of hangs.
        chosen = [list(dict.fromkeys([*hung, *loss.worst_run_ids]))[: len(loss.worst_run_ids)] for loss, hung in losses]
        refs = [JobRef(run_id=run_id) for run_ids in chosen[:limit] for run_id in run_ids]
        recorded = self._source.runs(RunQuery(Filter(refs=refs), timelines=True)) if refs else []
        runs = {run.run_id: self._finder.credited(run) for run in recorded}
        rows = []
        for (loss, hung), run_ids in zip(losses[:limit], chosen, strict=False):
            worst = [runs[run_id] for run_id in run_ids if run_id in runs]
            rows.append(loss_row(loss, worst, rules, lambda: self._finder.cards, sum(hung.values())))
        return DayReport(rows, self._first_day, self._last_day)

    def _hangs(self) -> dict[tuple[Any, ...], dict[str, float]]:
        """The GPU-hours of suspected hangs in these days, by the job as a LossRow names it, and then by run."""
        rules, calendar = self._settings.findings, Calendar(self._settings.timezone)
        start, end = calendar.midnight(self._first_day), calendar.midnight(_plus(self._last_day, 1))
        query = RunQuery(self._where._replace(start=start, end=end), least_wait_seconds=rules.hang_seconds)
        hangs: dict[tuple[Any, ...], dict[str, float]] = {}
        for run in map(self._finder.credited, self._source.runs(query)):
            info = run.info
            if info.job_id is not None and (hours := hang_hours(run, (start, end), rules)):
                job = (info.cluster, info.array_job_id or info.job_id, info.user, info.account)
                hangs.setdefault(job, {})[run.run_id] = hours
        return hangs

    def idle_now(self, idle_for: float, limit: int) -> list[dict[str, Any]]:
        running = self._finder.runs(RunQuery(self._where._replace(running=True, start=None, end=None)))
        return idle_now_rows(running, idle_for, self._now, self._settings.findings)[:limit]

    def cluster(self) -> WindowReport:
        return WindowReport(self._card_figures().cluster_rows(), self._start, self._end)

    def nodes(self) -> WindowReport:
        return WindowReport(self._card_figures().node_rows(), self._start, self._end)

    def health(self) -> WindowReport:
        return WindowReport(health_rows(self._source.health(self._window())), self._start, self._end)

    def actions(self) -> tuple[list[Action], float, float]:
        """The actions on jobs, and the brake's, with the window's start and end."""
        if self._where.states or self._where.nodes:
            raise InputError("the actions have no states or nodes; leave out -s and -N")
        found = self._source.actions(self._window()._replace(end=self._where.end))
        return (
            [each for each in found if each.kind not in (ActionKind.NOTICE, ActionKind.DIGEST)],
            self._start,
            self._end,
        )

    def _card_figures(self) -> CardFigures:
        where = self._window()
        if where._replace(nodes=[], clusters=[], start=None, end=None) != Filter():
            raise InputError("this report is about cards, not jobs; narrow it with -N, -M, -S, -E or --month alone")
        faults = self._source.health(where).faults
        return CardFigures(self._source.cards(where), faults, self._start, self._end, self._now)

    def _days(self) -> UsageQuery:
        return UsageQuery(self._where, self._first_day, self._last_day)

    def _window(self) -> Filter:
        return self._where._replace(start=self._start, end=self._end)


def _plus(day: str, days: float) -> str:
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()
