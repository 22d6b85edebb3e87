"""Loads the stays and GPUs of runs, for readers and writers alike."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa

from slurm_gpustats.core.records import Gpu, Job, Stay
from slurm_gpustats.store import rows
from slurm_gpustats.store.schema import gpus, run_nodes, timelines

T = TypeVar("T")
_BATCH = 500
_OF_RUNS = run_nodes.c.run_id.in_(sa.bindparam("run_ids", expanding=True))
_STAYS = sa.select(*rows.STAY).where(_OF_RUNS)


def batches(items: Sequence[T], size: int = _BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def with_stays(connection: sa.Connection, jobs: list[Job]) -> list[Job]:
    stays: dict[str, list[Stay]] = {}
    for row in _of_runs(connection, _STAYS, jobs):
        stays.setdefault(row[0], []).append(rows.stay_of(row))
    return [job._replace(stays=sorted(stays.get(job.run_id, []), key=lambda stay: _natural(stay.node))) for job in jobs]


def with_gpus(connection: sa.Connection, jobs: list[Job], with_timelines: bool = False) -> list[Job]:
    found: dict[str, list[tuple[int, Gpu]]] = {}
    for run_id, node, position, timeline, *row in _of_runs(connection, _select_gpus(with_timelines), jobs):
        found.setdefault(run_id, []).append((position, rows.gpu_of(row, node, timeline)))
    for entries in found.values():
        entries.sort(key=lambda entry: (_natural(entry[1].node or ""), entry[0]))
    return [job._replace(gpus=[gpu for _, gpu in found.get(job.run_id, [])]) for job in jobs]


@cache
def _select_gpus(with_timelines: bool) -> sa.Select[Any]:
    source = run_nodes.join(gpus, gpus.c.record_id == run_nodes.c.record_id)
    if with_timelines:
        same_gpu = (timelines.c.record_id == gpus.c.record_id) & (timelines.c.position == gpus.c.position)
        source = source.outerjoin(timelines, same_gpu)
    timeline = timelines.c.buckets if with_timelines else sa.null()
    columns = (run_nodes.c.run_id, run_nodes.c.node, gpus.c.position, timeline, *rows.GPU)
    return sa.select(*columns).select_from(source).where(_OF_RUNS)


def _of_runs(connection: sa.Connection, select: sa.Select[Any], jobs: list[Job]) -> Iterator[Sequence[Any]]:
    for batch in batches(jobs):
        yield from connection.execute(select, {"run_ids": [job.run_id for job in batch]})


def _natural(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name
