"""Reads ended runs' spells for a replay. It reads no more than that needs, since there may be millions."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from slurm_gpustats.model.filters import Filter, Viewer
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.runs import STILL_RUNNING
from slurm_gpustats.model.spells import RunSpells, Spell, SpellKind
from slurm_gpustats.store.filters import run_conditions
from slurm_gpustats.store.schema import runs

_INFO = (
    *("job_id", "array_job_id", "array_task_id", "het_job_id", "het_offset", "user", "account", "partition", "qos"),
    *("reservation", "comment", "name", "suspended_seconds"),
)
_KINDS = {kind.value: kind for kind in SpellKind}


class PastRun(NamedTuple):
    run_id: str
    info: JobInfo
    start: float
    end: float
    gpus: float
    """In whole cards."""
    spells: RunSpells | None
    """None for a run that was measured before spells were kept."""


class EndedRuns(NamedTuple):
    total: int
    unsynced: int


def count_ended(connection: sa.Connection, where: Filter, viewer: Viewer | None) -> EndedRuns:
    counts = sa.select(sa.func.count(), sa.func.count(runs.c.state)).where(*_ended(where, viewer))
    total, synced = connection.execute(counts).one()
    return EndedRuns(total, total - synced)


def past_runs(connection: sa.Connection, where: Filter, viewer: Viewer | None, seconds: float) -> Iterator[PastRun]:
    """The ended runs that may have had a spell of this length."""
    run = runs.c
    rest = run.idle_unused_seconds + run.idle_startup_seconds + run.idle_middle_seconds + run.idle_tail_seconds
    may_have = (rest + run.short_gap_seconds >= seconds) | (run.longest_low_power_busy_seconds >= seconds)
    select = sa.select(run.run_id, run.window_start, run.window_end, run.allocated_gpu_seconds, run.spells)
    select = select.add_columns(*(run[name] for name in _INFO)).where(*_ended(where, viewer))
    select = select.where((run.longest_spell_seconds >= seconds) | (run.longest_spell_seconds.is_(None) & may_have))
    found: Iterable[Any] = connection.execute(select)
    for run_id, start, end, allocated, text, *values in found:
        info = JobInfo(**dict(zip(_INFO, values, strict=True)))
        gpus = allocated / max(1e-9, end - start - (info.suspended_seconds or 0.0))
        yield PastRun(run_id, info, start, end, gpus, text and _spells(text))


def _spells(text: str) -> RunSpells:
    spells, unsure_seconds = json.loads(text)
    return RunSpells(
        [Spell(_KINDS[kind], start, end, False, *flags) for kind, start, end, *flags in spells], unsure_seconds
    )


def _ended(where: Filter, viewer: Viewer | None) -> list[sa.ColumnElement[bool]]:
    return [*run_conditions(where, viewer), runs.c.window_end < STILL_RUNNING, runs.c.job_id.is_not(None)]
