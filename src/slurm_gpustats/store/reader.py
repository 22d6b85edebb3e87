"""Answers queries from the database, within what a viewer may see."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.batches import batches
from slurm_gpustats.errors import InputError
from slurm_gpustats.model import queries
from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.card_summary import CardReport
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.filters import Filter, Viewer
from slurm_gpustats.model.privacy import FAULTS, JOBS, NODES, QUEUE, SUMS, Limits
from slurm_gpustats.model.queue import DemandQuery, DemandRow
from slurm_gpustats.model.runs import STILL_RUNNING, RecordedRun, RunRow, SomeRun
from slurm_gpustats.store import rows, spells, sums
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.filters import loose_run_conditions
from slurm_gpustats.store.loading import with_gpus, with_node_runs
from slurm_gpustats.store.privacy_notes import noted_privacy
from slurm_gpustats.store.pruned import PRUNED_BEFORE
from slurm_gpustats.store.schema import former_run_ids, marks, runs
from slurm_gpustats.store.site_zone import read_zone

_MOST_UNSYNCED = 200
_MOST_ON_A_PAGE = 10_000
_ORDER_COLUMNS = {"end": "window_end", "start": "window_start", "id": "job_id", "gpu_hours": "allocated_gpu_seconds"}
_ORDER_COLUMNS["gpu_util_percent"] = "gpu_util_percent_mean"


class Reader:
    """The DataSource that reads the database. A query that matches more than `most_jobs` runs is refused.

    It asks for the caller's `limits` at each query, since a site can turn private while a process runs.
    """

    def __init__(self, database: Database, limits: Callable[[], Limits] = Limits, most_jobs: int | None = None) -> None:
        self._database, self._limits, self._most_jobs = database, limits, most_jobs

    def about(self) -> queries.About:
        with self._database.connect() as connection:
            installed_at = connection.scalar(sa.select(marks.c.moment).where(marks.c.name == "installed"))
            noted = noted_privacy(connection)
            zone = read_zone(connection)
            pruned = connection.scalar(sa.select(marks.c.moment).where(marks.c.name == PRUNED_BEFORE))
        return queries.About(installed_at, self._limits().on(JOBS), noted, zone, pruned)

    def runs(self, query: queries.RunQuery) -> list[RecordedRun]:
        viewer = self._limits().on(JOBS)
        with self._database.connect() as connection:
            select = sa.select(*rows.RUN_HEAD)
            if query.newest is None:
                heads = self._select(connection, query.where, viewer, select, rows.run_head)
            else:  # those that await a sync may not pass the filter, and must not crowd out those that do
                select = select.where(runs.c.window_end < STILL_RUNNING).order_by(runs.c.window_end.desc())
                limits = ((~runs.c.awaits_sync, query.newest), (runs.c.awaits_sync == sa.true(), _MOST_UNSYNCED))
                heads = [
                    head
                    for condition, most in limits
                    for head in self._select(
                        connection, query.where, viewer, select.where(condition), rows.run_head, most
                    )
                ]
            return with_gpus(connection, with_node_runs(connection, heads, query.timelines), query.timelines)

    def rows(self, query: queries.RowQuery) -> list[RunRow]:
        viewer = self._limits().on(JOBS)
        with self._database.connect() as connection:
            columns, build = rows.run_row_reader(query.gauges)
            if query.order is None:
                return self._select(connection, query.where, viewer, sa.select(*columns), build)
            select = sa.select(*columns).where(*loose_run_conditions(query.where, viewer))
            select = select.order_by(*_order(query.order), runs.c.run_id).offset(max(0, query.offset))
            return list(map(build, connection.execute(select.limit(max(0, min(query.limit, _MOST_ON_A_PAGE))))))

    def job_ids(self, query: Filter) -> list[int | None]:
        select = sa.select(runs.c.job_id).distinct().where(*loose_run_conditions(query, self._limits().on(JOBS)))
        with self._database.connect() as connection:
            found = list(connection.scalars(select.limit(self._most_jobs and self._most_jobs + 1)))
        self._check_count(len(found))
        return found

    def sync_state(self, query: queries.SyncQuery) -> queries.SyncState | None:
        from slurm_gpustats.store.sync_state import read_sync_state

        with self._database.connect() as connection:
            return read_sync_state(connection, query)

    def merged_into(self, query: list[str]) -> dict[str, str]:
        table = former_run_ids
        select = sa.select(table).where(~sa.exists().where(runs.c.run_id == table.c.former_id))  # an id can come back
        with self._database.connect() as connection:
            return {
                former_id: run_id
                for batch in batches(query)
                for former_id, run_id in connection.execute(select.where(table.c.former_id.in_(batch)))
            }

    def usage(self, query: queries.UsageQuery) -> list[queries.UsageRow]:
        viewer = self._limits().on(SUMS)
        with self._database.connect() as connection:
            return sums.usage(connection, query, viewer)

    def losses(self, query: queries.LossQuery) -> list[queries.LossRow]:
        viewer = self._limits().on(SUMS)
        with self._database.connect() as connection:
            return sums.losses(connection, query, viewer)

    def cards(self, query: Filter) -> CardReport:
        from slurm_gpustats.store.hardware import read_cards

        limits = self._limits()
        if query.start is not None:
            limits.check(NODES)
        with self._database.connect() as connection:
            report = read_cards(connection, query)
        return CardReport(list(map(_without_state, report.cards))) if limits.on(NODES) else report

    def faults(self, query: Filter) -> list[queries.GpuFault]:
        from slurm_gpustats.store.hardware import read_faults

        limits = self._limits()
        limits.check(NODES)
        with self._database.connect() as connection:
            return read_faults(connection, query, limits.on(FAULTS))

    def loads(self, query: Filter) -> list[queries.GpuLoad]:
        from slurm_gpustats.store.hardware import read_loads

        limits = self._limits()
        limits.check(NODES)
        with self._database.connect() as connection:
            return read_loads(connection, query, limits.on(FAULTS))

    def demand(self, query: DemandQuery) -> list[DemandRow]:
        """Like the cards' figures, these sums name no job or user, and so are open where jobs are private."""
        from slurm_gpustats.store.queue_days import read_demand

        self._limits().check(QUEUE)
        with self._database.connect() as connection:
            return read_demand(connection, query)

    def actions(self, query: Filter) -> list[Action]:
        from slurm_gpustats.store.actions import read_actions

        viewer = self._limits().on(JOBS)
        with self._database.connect() as connection:
            found = read_actions(connection, query, viewer, self._most_jobs and self._most_jobs + 1)
        if self._most_jobs and len(found) > self._most_jobs:
            raise InputError(f"more than {self._most_jobs:,} actions match; narrow the query with -S, -E or -u")
        return found

    def past_runs(self, where: Filter, spell_seconds: float) -> tuple[spells.EndedRuns, list[spells.PastRun]]:
        """Returns the number of ended runs, and those that may have had such a spell. The service does not offer it."""
        viewer = self._limits().on(SUMS)
        with self._database.connect() as connection:
            count = spells.count_ended(connection, where, viewer)
            return count, list(spells.past_runs(connection, where, viewer, spell_seconds))

    def _select(
        self,
        connection: sa.Connection,
        where: Filter,
        viewer: Viewer | None,
        select: sa.Select[Any],
        build: Callable[[Sequence[Any]], SomeRun],
        most: int | None = None,
    ) -> list[SomeRun]:
        found: dict[str, SomeRun] = {}
        limit = min(filter(None, (most, self._most_jobs and self._most_jobs + 1)), default=None)
        for refs in list(batches(where.refs)) or [[]]:
            conditions = loose_run_conditions(where._replace(refs=list(refs)), viewer)
            found |= {row[0]: build(row) for row in connection.execute(select.where(*conditions).limit(limit)).all()}
            self._check_count(len(found))
        return [found[run_id] for run_id in sorted(found)]

    def _check_count(self, jobs: int) -> None:
        if self._most_jobs and jobs > self._most_jobs:
            raise InputError(f"more than {self._most_jobs:,} jobs match; narrow the query with -S, -E or -u")


def _without_state(card: Card) -> Card:
    """Advice needs to know which kinds of card there are, as gres.conf tells any user. It needs no readings."""
    kind = ("node", "cluster", "minor", "model", "mode", "memory_bytes", "slices", "gone_at", "vendor")
    return Card(uuid="", **{field: getattr(card, field) for field in kind})


def _order(order: str) -> list[sa.ColumnElement[Any]]:
    """Unknown values come last in either direction. Every run has an end, which is left to its index."""
    key = order.removeprefix("-")
    if key not in queries.ROW_ORDERS:
        raise InputError(f"runs can be sorted only by {', '.join(queries.ROW_ORDERS)}")
    column = runs.c[_ORDER_COLUMNS.get(key, key)]
    return [*([] if key == "end" else [column.is_(None)]), column.desc() if order.startswith("-") else column.asc()]
