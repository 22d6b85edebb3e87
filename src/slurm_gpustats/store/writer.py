"""Writes runs. Each write is one transaction that can be repeated, in any order, to the same end."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.analysis.assemble import assemble, usage_by_day, with_times
from slurm_gpustats.analysis.matching import belongs_to
from slurm_gpustats.analysis.reconcile import reconcile, run_id_for
from slurm_gpustats.core.calendar import Calendar
from slurm_gpustats.core.records import Job, JobInfo, NodeRecord, Stay
from slurm_gpustats.slurm.tres import parse_allocation
from slurm_gpustats.store import rows
from slurm_gpustats.store.loading import with_gpus, with_stays
from slurm_gpustats.store.schema import LOCK_SLOTS, gpus, run_days, run_nodes, runs, timelines, write_locks

# Summing up a large job for each of its nodes' records would take time in the square of its size.
_LARGE_JOB_NODES = 8
_LARGE_JOB_REFRESH_SECONDS = 30.0

_KEY: sa.BindParameter[Any] = sa.bindparam("key")
_LOCK = write_locks.update().where(write_locks.c.slot == _KEY).values(turns=write_locks.c.turns + 1)
_KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
_STORED = sa.select(*run_nodes.c["record_id", "run_id", "sequence_number"]).where(run_nodes.c.record_id.in_(_KEYS))
_RUNS_OF_JOBS = sa.select(*rows.RUN_HEAD).where(runs.c.job_id.in_(_KEYS), runs.c.source != "run")
_RUNS = sa.select(*rows.RUN_HEAD).where(runs.c.run_id.in_(_KEYS))
_INSERT = {table: table.insert() for table in (runs, run_nodes, gpus, timelines, run_days)}
_DELETE_RECORD = [table.delete().where(table.c.record_id == _KEY) for table in (timelines, gpus, run_nodes)]
_DELETE_RUN = [table.delete().where(table.c.run_id == _KEY) for table in (run_days, runs)]


def lock(connection: sa.Connection, *names: object) -> None:
    """Every writer takes its slots in the same order, so none can deadlock."""
    slots = sorted({zlib.crc32(str(name).encode()) % LOCK_SLOTS for name in names})
    connection.execute(_LOCK, [{"key": slot} for slot in slots])


class Writer:
    def __init__(self, connection: sa.Connection, calendar: Calendar) -> None:
        self._connection, self._calendar = connection, calendar
        self._new_rows: dict[sa.Table, list[rows.Values]] = {}

    def deliver(self, *records: NodeRecord) -> int:
        """Returns how many were news. Those of different jobs share a transaction, and most of its statements."""
        firsts: dict[object, NodeRecord] = {}
        later = [each for each in records if firsts.setdefault(each.run_id or each.info.job_id, each) is not each]
        with self._transaction(*firsts):
            news = self._deliver_apart(list(firsts.values()))
        return news + sum(map(self.deliver, later))

    def apply_accounting(self, accounts: list[JobInfo]) -> int:
        """Takes Slurm's runs of one job id, and returns how many of ours changed."""
        with self._transaction(accounts[0].job_id):
            known = self._load(_RUNS_OF_JOBS, [accounts[0].job_id])
            before = {run.run_id: run for run in known if _is_run_of(run, accounts[0])}
            after = [run for run in reconcile(list(before.values()), accounts) if _is_of_interest(run)]
            changed = [run for run in after if _essence(run) != _essence(before.get(run.run_id))]
            homes = {stay.record_id: run.run_id for run in after for stay in run.stays}
            for run in before.values():
                for stay in run.stays:
                    self._move(stay, run.run_id, homes.get(stay.record_id))
            for run_id in (before.keys() - {run.run_id for run in after}) | {run.run_id for run in changed}:
                self._delete(_DELETE_RUN, run_id)
            for run in with_gpus(self._connection, changed):
                self._insert_run(run)
            return len(changed)

    @contextmanager
    def _transaction(self, *names: object) -> Iterator[None]:
        self._new_rows = {}
        with self._connection.begin():
            lock(self._connection, *names)
            yield
            self._write_new_rows()

    def _deliver_apart(self, records: list[NodeRecord]) -> int:
        """No two are of one job, so none needs to see what another writes."""
        found = self._connection.execute(_STORED, {"keys": [record.record_id for record in records]}).all()
        homes, sequences = ({row[0]: row[column] for row in found} for column in (1, 2))
        records = [record for record in records if record.sequence > sequences.get(record.record_id, -1)]
        of_jobs = self._load(_RUNS_OF_JOBS, [record.info.job_id for record in records if not record.run_id])
        named = self._load(_RUNS, [record.run_id for record in records if record.run_id])
        news = 0
        for record in records:
            candidates = [run for run in named if run.run_id == record.run_id]
            candidates += [run for run in of_jobs if not record.run_id and _is_run_of(run, record.info)]
            news += self._place(record, candidates, homes.get(record.record_id))
        return news

    def _place(self, record: NodeRecord, candidates: list[Job], stored_in: str | None) -> bool:
        stay = record.stay._replace(record_id=record.record_id)
        parts = self._parts(record, candidates, stored_in)
        others = [other for part in parts for other in part.stays if other.record_id != record.record_id]
        if any(other.node == stay.node and _worth(other) >= _worth(stay) for other in others):
            return False  # a repeated Epilog, or history from another tool for a run that we measured
        outdone = [other for other in others if other.node == stay.node or other.is_history > stay.is_history]
        others = [other for other in others if other not in outdone]
        for record_id in [other.record_id for other in outdone] + [record.record_id] * bool(stored_in):
            self._delete(_DELETE_RECORD, record_id)

        run = self._joined(record, parts, others)
        for part in parts[1:]:
            for other in part.stays:
                self._move(other, part.run_id, run.run_id)
        postponed = len(parts) == 1 and _can_wait(parts[0], others, stay)
        if others and not postponed:
            run = with_gpus(self._connection, [run])[0]
        self._insert_record(record, stay, run.run_id)
        if not postponed:
            for part in parts:
                self._delete(_DELETE_RUN, part.run_id)
            self._insert_run(run._replace(stays=[*others, stay], gpus=run.gpus + record.gpus))
        return True

    def _parts(self, record: NodeRecord, candidates: list[Job], stored_in: str | None) -> list[Job]:
        """The stored runs that become one with this record."""
        home = [run for run in candidates if run.run_id == stored_in]
        if record.run_id or (home and home[0].info.slurm_start is not None):
            return home or candidates
        if not home:
            return belongs_to(record.info, record.stay, candidates)
        nodes = {stay.node for stay in home[0].stays}
        strangers = [run for run in candidates if run.info.state is None and not nodes & {s.node for s in run.stays}]
        is_whole = len(nodes) >= (record.info.node_count or 2**31)
        return home if is_whole else home + belongs_to(record.info, record.stay, strangers)

    def _joined(self, record: NodeRecord, parts: list[Job], others: list[Stay]) -> Job:
        if not parts:
            info = record.info
            identity = (info.cluster, info.job_id, info.slurm_start) if info.slurm_start else (record.record_id,)
            return Job(record.run_id or run_id_for(*identity), record.source, info)
        first = parts[0]
        info = record.info.updated_by(first.info)
        if record.stay.start is not None and record.info.restart_count is not None:  # an Epilog's can be one too high
            info = info._replace(restart_count=record.info.restart_count)
        return Job(first.run_id, first.source if others else record.source, info)

    def _load(self, select: sa.Select[Any], keys: Sequence[object]) -> list[Job]:
        found = self._connection.execute(select, {"keys": keys}) if keys else ()
        return with_stays(self._connection, list(map(rows.run_head, found)))

    def _insert_record(self, record: NodeRecord, stay: Stay, run_id: str) -> None:
        self._insert(run_nodes, [rows.stay_row(stay, run_id, record.sequence)])
        numbered = list(enumerate(record.gpus))
        self._insert(gpus, [rows.gpu_row(gpu, stay, position) for position, gpu in numbered])
        pictures = [(position, gpu.timeline) for position, gpu in numbered if gpu.timeline]
        self._insert(timelines, [{"record_id": record.record_id, "position": p, "buckets": b} for p, b in pictures])

    def _insert_run(self, recorded: Job) -> None:
        job = assemble(recorded)
        self._insert(runs, [rows.run_row(job)])
        self._insert(run_days, rows.day_rows(job, usage_by_day(job, self._calendar)))
        of_run = gpus.c.record_id.in_([stay.record_id for stay in job.stays])
        for settled, gpu in zip(job.gpus, recorded.gpus, strict=False):
            if settled.shared != gpu.shared:
                self._write_new_rows()
                same_gpu = of_run & (gpus.c.uuid == gpu.uuid)
                self._connection.execute(gpus.update().where(same_gpu).values(shared=settled.shared))

    def _move(self, stay: Stay, old_run_id: str, new_run_id: str | None) -> None:
        if new_run_id is None:
            self._delete(_DELETE_RECORD, stay.record_id)
        elif new_run_id != old_run_id:
            self._connection.execute(run_nodes.update().filter_by(record_id=stay.record_id).values(run_id=new_run_id))

    def _insert(self, table: sa.Table, values: list[rows.Values]) -> None:
        self._new_rows.setdefault(table, []).extend(values)

    def _write_new_rows(self) -> None:
        for table, values in self._new_rows.items():
            if values:
                self._connection.execute(_INSERT[table], values)
        self._new_rows = {}

    def _delete(self, statements: Sequence[sa.Delete], key: str) -> None:
        for statement in statements:
            self._connection.execute(statement, {"key": key})


def _is_run_of(run: Job, info: JobInfo) -> bool:
    return (run.info.cluster, run.info.job_id) == (rows.clipped(info.cluster), info.job_id)


def _worth(stay: Stay) -> tuple[bool, float]:
    """Of two records of one node for one run, ours beats another tool's, and the longer beats the shorter."""
    return not stay.is_history, -1.0 if stay.start is None else stay.seen - stay.start


def _can_wait(run: Job, others: list[Stay], stay: Stay) -> bool:
    """Whether another node's record is sure to follow and bring the run's sums up to date."""
    more_to_come = run.end is None and any(other.ending is None for other in others)
    return len(others) >= _LARGE_JOB_NODES and more_to_come and stay.seen - run.seen < _LARGE_JOB_REFRESH_SECONDS


def _is_of_interest(run: Job) -> bool:
    return bool(run.stays) or (run.start is not None and parse_allocation(run.info.alloc_tres).has_gpus)


def _essence(run: Job | None) -> object:
    return run and (run.info, {stay.record_id for stay in run.stays}, with_times(run).end)
