"""Asks the data source for what each report needs, and returns its rows."""

import time
from datetime import tzinfo
from typing import Any, NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.actions import Action, ActionKind
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import LossQuery, RunQuery, UsageQuery
from slurm_gpustats.model.queue import DemandQuery
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.reports.cards import CardFigures, card_states, present_cards
from slurm_gpustats.reports.demand import Demand, model_rows
from slurm_gpustats.reports.health import health_rows
from slurm_gpustats.reports.idle import idle_now_rows, loss_row
from slurm_gpustats.reports.periods import PERIODS, days_after, days_between, period_before, period_of
from slurm_gpustats.reports.usage import UsageSums, stored_groupings
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.slurm.hardware import Hardware
from slurm_gpustats.store.data_source import DataSource
from slurm_gpustats.store.locations import NOT_SET_UP

Row = dict[str, Any]
_MOST_DAYS = 4000


class DayReport(NamedTuple):
    """Rows that sum up whole site-local days, the first and the last included."""

    rows: list[Row]
    first_day: str
    last_day: str
    total: Row | None = None


class WindowReport(NamedTuple):
    """Rows that cover the time between two moments."""

    rows: list[Row]
    start: float
    end: float
    total: Row | None = None
    zone: tzinfo | None = None


class Statement(NamedTuple):
    members: DayReport
    jobs: list[Row]
    causes: list[Row]
    days: list[Row]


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
        self._calendar = calendar = finder.calendar
        # The end is not included, so a window that ends at midnight does not take in the next day.
        self._last_day = calendar.day(max(self._start, self._end - 0.001))
        self._first_day = (
            calendar.day(self._start) if where.start is not None else days_after(self._last_day, 1 - default_days)
        )

    def usage(self, by: list[str], without_exempt: bool = False) -> DayReport:
        sums = self._sums(by, without_exempt)
        days = self._passed_days() if set(by) & set(PERIODS) else []
        total = sums.total()
        if days:  # each row has the period before it to compare with, and their sum has none
            total |= {key: None for key in total if key.startswith("previous_") or "_change_" in key}
        return DayReport(sums.rows(by, days), self._first_day, self._last_day, total)

    def total(self) -> Row:
        """The window's sums alone, with no trend."""
        query = self._days()._replace(by=stored_groupings([], self._settings.rates))
        return UsageSums(query.by, self._source.usage(query), [], self._settings.rates).total()

    def idle(self, limit: int, by_size: bool = False) -> DayReport:
        """The jobs that lost the most or, with `by_size`, that held the most."""
        rules = self._settings.findings
        levels = rules.low_utilization_percent, rules.healthy_utilization_percent
        losses = self._source.losses(LossQuery(self._days(without_exempt=not by_size), *levels, limit, by_size))
        refs = [JobRef(run_id=run_id) for loss in losses for run_id in loss.worst_run_ids]
        recorded = self._source.runs(RunQuery(Filter(refs=refs), timelines=True)) if refs else []
        runs = {run.run_id: self._finder.credited(run) for run in recorded}
        rows = [loss_row(loss, [runs[each] for each in loss.worst_run_ids if each in runs], rules) for loss in losses]
        return DayReport(rows, self._first_day, self._last_day)

    def statement(self, limit: int) -> Statement:
        by_user, jobs = self._sums(["user"], also="day"), self.idle(limit, by_size=True).rows
        members = DayReport(by_user.rows(["user"]), self._first_day, self._last_day, by_user.total())
        return Statement(members, jobs, by_user.rows(["cause"]), by_user.rows(["day"], self._passed_days()))

    def idle_now(self, idle_for: float, limit: int) -> list[Row]:
        running = self._finder.runs(RunQuery(self._where._replace(running=True, start=None, end=None)))
        return idle_now_rows(running, idle_for, self._now, self._settings.findings)[:limit]

    def demand(self, by: list[str]) -> WindowReport:
        start = self._calendar.midnight(self._first_day) if self._where.start is None else self._start
        end = max(start, min(self._end, self._now))
        demand = self._demand(start, end, with_nodes="partition" in by or bool(self._where.partitions))
        return WindowReport(demand.rows(by), start, end, next(iter(demand.rows([])), None), self._calendar.zone)

    def models(self) -> DayReport:
        start, end = self._calendar.midnight(self._first_day), self._calendar.midnight(days_after(self._last_day, 1))
        demand = self._demand(start, min(end, self._now), with_nodes=bool(self._where.partitions))
        usage = self._source.usage(self._days()._replace(by=["model", "size", "fit_gib"], held_only=True))
        return DayReport(model_rows(demand, usage), self._first_day, self._last_day)

    def cluster(self) -> WindowReport:
        return WindowReport(self._card_figures().cluster_rows(), self._start, self._end, zone=self._calendar.zone)

    def nodes(self) -> WindowReport:
        return WindowReport(self._card_figures().node_rows(), self._start, self._end, zone=self._calendar.zone)

    def cards_now(self) -> list[Row]:
        """Each card's present state. Its faults are those in the window."""
        cards = present_cards(self._source.cards(Filter(clusters=self._where.clusters)).cards, self._now)
        faulty = health_rows(self._source.faults(self._window()), [])
        return card_states(cards, faulty, self._now, self._settings.idle.threshold_percent)

    def health(self) -> WindowReport:
        rows = health_rows(self._source.faults(self._window()), self._source.loads(self._window()))
        return WindowReport(rows, self._start, self._end, zone=self._calendar.zone)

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

    def _sums(self, by: list[str], without_exempt: bool = False, also: str | None = None) -> UsageSums:
        """The earlier window has as many days as have begun of this one, or else is the period before its first.

        `also` is a further grouping that the sums must allow.
        """
        periods = [name for name in by if name in PERIODS]
        if len(periods) > 1:
            raise InputError("--by takes only one of day, week and month")
        query = self._days(without_exempt)._replace(
            by=stored_groupings([*by, also] if also else by, self._settings.rates)
        )
        start = self._calendar.midnight(self._first_day)
        end = min(self._now, self._calendar.midnight(days_after(self._last_day, 1)))
        days = max(1, len(list(self._calendar.split(start, end))))
        before = query._replace(first_day=days_after(self._first_day, -days), last_day=days_after(self._first_day, -1))
        scale = max(0.0, end - start) / (start - self._calendar.midnight(before.first_day))
        for period in periods:
            earlier = period_before(period_of(self._first_day, period), period)
            before = before._replace(first_day=min(before.first_day, f"{earlier}-01"[:10]))
            scale = max(0.0, end - start) / (start - self._calendar.midnight(before.first_day))
        return UsageSums(query.by, self._source.usage(query), self._source.usage(before), self._settings.rates, scale)

    def _passed_days(self) -> list[str]:
        days = days_between(self._first_day, min(self._last_day, self._calendar.day(self._now)))
        if len(days) > _MOST_DAYS:
            raise InputError(f"a report over time covers at most {_MOST_DAYS:,} days; start later with -S")
        return days

    def _demand(self, start: float, end: float, with_nodes: bool) -> Demand:
        where = self._where
        if where._replace(partitions=[], clusters=[], start=None, end=None) != Filter():
            raise InputError("this report is about the whole queue; narrow it with -r, -M, -S, -E or --month alone")
        self._passed_days()
        days = self._calendar.days(start, end)
        wanted = {name.lower() for name in where.partitions}
        rows = self._source.demand(DemandQuery(where.clusters, days))
        rows = [row for row in rows if not wanted or (row.partition or "").lower() in wanted]
        nodes: dict[str, set[str]] = {}
        for node in Hardware(with_nodes and where.clusters == [local_cluster()]).nodes.values():
            for partition in node.partitions:
                nodes.setdefault(partition, set()).add(node.name)
        cards = present_cards(self._source.cards(Filter(clusters=where.clusters)).cards, start)
        if not with_nodes:  # expanding a year of node lists takes a while
            rows = [row._replace(partition=None, nodes="") for row in rows]
        return Demand(rows, days, cards, nodes, has_all_partitions=not wanted)

    def _card_figures(self) -> CardFigures:
        where = self._window()
        if where._replace(nodes=[], clusters=[], start=None, end=None) != Filter():
            raise InputError("this report is about cards, not jobs; narrow it with -N, -M, -S, -E or --month alone")
        return CardFigures(self._source.cards(where), self._start, self._end, self._now)

    def _days(self, without_exempt: bool = False) -> UsageQuery:
        query, rules = UsageQuery(self._where, self._first_day, self._last_day), self._settings.findings
        return (
            query._replace(exempt_partitions=rules.exempt_partitions, exempt_qos=rules.exempt_qos)
            if without_exempt
            else query
        )

    def _window(self) -> Filter:
        return self._where._replace(start=self._start, end=self._end)
