"""Fills in, from Slurm's accounting, what the node hooks are never told."""

import time
from itertools import groupby
from typing import Any, NamedTuple

from slurm_gpustats.batches import batches
from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.formats import jobstats
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.slurm.accounting import Accounting, SacctRecord
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.sacct import Sacct
from slurm_gpustats.slurm.tres import parse_allocation
from slurm_gpustats.store import upkeep
from slurm_gpustats.store.locations import open_for_writing
from slurm_gpustats.store.writer import Writer

_OVERLAP_SECONDS = 600.0  # slurmdbd can lag
_WINDOW_SECONDS = 7 * 86400.0
_GIVE_UP_SECONDS = 30 * 86400.0  # how long after its end we still ask about a run that Slurm does not know
_HISTORY_SECONDS = 10 * 365 * 86400.0


class Synced(NamedTuple):
    """What a sync did: the runs that it changed, and the jobs that it imported from Jobstats."""

    reader: str
    changed: int
    imported: int
    problems: list[str]


def choose_accounting(name: str) -> Accounting:
    """Returns the reader for "sacct", "pyslurm" or "auto", which is pyslurm if that can be loaded."""
    if name == "sacct":
        return Sacct()
    try:
        from slurm_gpustats.slurm.pyslurm_db import PyslurmDb
    except ImportError as error:  # also where it was built for another Slurm
        if name == "pyslurm":
            raise InputError(f"pyslurm cannot be loaded ({error}); install it for this Slurm, or use sacct") from None
        return Sacct()
    return PyslurmDb()


def sync(settings: Settings, accounting: Accounting, since: float | None, with_jobstats: bool) -> Synced:
    """Updates the runs that await a sync, and then reads all of Slurm's jobs since the last sync, or since `since`."""
    cluster, now = settings.cluster or local_cluster() or _controllers_cluster(), time.time()
    with open_for_writing(settings, timeout=600).connect() as connection:
        syncer = _Syncer(connection, Calendar(settings.timezone), cluster, with_jobstats)
        # Ask by id first: matching a record to its run needs all the runs of its job id, and a window may lack some.
        waiting = upkeep.awaiting_sync(connection, cluster, since or now - _GIVE_UP_SECONDS)
        for batch in batches(waiting):
            syncer.apply(accounting.by_ids(batch))

        installed = upkeep.read_mark(connection, "installed") or now
        mark = f"{'imported' if with_jobstats else 'synced'} {cluster}"
        reached = upkeep.read_mark(connection, mark)
        earliest = now - _HISTORY_SECONDS if with_jobstats else installed
        usual = max(earliest, (reached or 0) - _OVERLAP_SECONDS)
        start, width = usual if since is None else since, _WINDOW_SECONDS
        while start < now:
            records = accounting.in_window(start, min(now + 1, start + width))
            syncer.apply(records)
            # Widen the window while it is empty, to skip years without jobs. Otherwise a week is enough for one query.
            start, width = start + width, _WINDOW_SECONDS if records else min(2 * width, 12 * _WINDOW_SECONDS)
        if since is None or since <= usual:
            upkeep.write_mark(connection, mark, now)
    return Synced(accounting.name, syncer.changed, syncer.imported, syncer.problems)


class _Syncer:
    def __init__(self, connection: Any, calendar: Calendar, cluster: str, with_jobstats: bool) -> None:
        self._connection, self._cluster, self._with_jobstats = connection, cluster, with_jobstats
        self._writer = Writer(connection, calendar)
        self.changed = self.imported = 0
        self.problems: list[str] = []

    def apply(self, records: list[SacctRecord]) -> None:
        started = [each for each in records if each.info.slurm_start and each.info.cluster == self._cluster]
        started.sort(key=lambda each: (each.info.job_id, each.info.slurm_start))
        stored: dict[int | None, list[RecordedRun]] = {}
        for run in upkeep.run_heads(self._connection, self._cluster, sorted({a.info.job_id or 0 for a in started})):
            stored.setdefault(run.info.job_id, []).append(run)
        for job_id, group in groupby(started, lambda each: each.info.job_id):
            its_records = list(group)
            if _has_news(its_records, stored.get(job_id, [])):
                self.changed += self._writer.apply_accounting([each.info for each in its_records])
            if self._with_jobstats:
                for record in its_records:
                    self._import(record)

    def _import(self, record: SacctRecord) -> None:
        try:
            node_records = jobstats.node_records(record.admin_comment, record.info) if record.info.is_final else []
        except InputError as error:
            self.problems.append(f"job {record.info.job_id}: {error}")
            return
        if node_records and self._writer.deliver(*node_records):
            self.imported += 1


def _has_news(records: list[SacctRecord], runs: list[RecordedRun]) -> bool:
    """Whether Slurm's records of a job id could change its stored runs, so that a write is worth its cost."""
    known = {run.info.slurm_start: run.info for run in runs if run.info.state}
    if len(known) < len(runs):
        return True
    for record in records:
        stored = known.get(record.info.slurm_start)
        if stored is None:
            if parse_allocation(record.info.alloc_tres).has_gpus:
                return True
        elif stored.updated_by(record.info) != stored:
            return True
    return False


def _controllers_cluster() -> str:
    for line in run_slurm(["scontrol", "show", "config"], 60).splitlines():
        if line.startswith("ClusterName"):
            return line.partition("=")[2].strip().lower()
    raise UnreachableError("Slurm names no cluster; set `cluster` in the settings")
