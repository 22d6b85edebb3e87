"""Which jobs hold the cards now, and which cards have not worked since a fault."""

import json
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.model.cards import CardFailure, CardHolder
from slurm_gpustats.model.filters import Filter, Viewer
from slurm_gpustats.store import rows
from slurm_gpustats.store.card_loads import GPUS_OF_RUNS
from slurm_gpustats.store.figure_columns import FAULT_KEYS, troubles_of
from slurm_gpustats.store.filters import run_conditions
from slurm_gpustats.store.schema import cards, gpus, run_nodes, runs

_WORKED_PERCENT = 1.0
_WORKED_BYTES = 2**28  # where utilisation cannot be read, as under MIG: more than the driver keeps for itself
_other_node_run, _other_gpu = run_nodes.alias(), gpus.alias()
_OTHERS = _other_node_run.join(_other_gpu, _other_gpu.c.record_id == _other_node_run.c.record_id)


def read_holders(connection: sa.Connection, viewer: Viewer | None) -> list[CardHolder]:
    """Returns each GPU of each running job. A job that the viewer may not see has no id and no user."""
    is_visible = sa.case((sa.and_(sa.true(), *run_conditions(Filter(), viewer)), 1), else_=0)
    select = sa.select(_card_uuid(), run_nodes.c.started_at, run_nodes.c.seen_at, is_visible, runs.c.user, *rows.RUN_ID)
    select = select.select_from(GPUS_OF_RUNS).where(*run_conditions(Filter(running=True), None))
    select = select.where(run_nodes.c.ending.is_(None)).order_by(runs.c.job_id, runs.c.run_id)
    return [
        CardHolder(uuid, start or seen, seen, *((ids[0], rows.id_of(ids), user) if visible else ()))
        for uuid, start, seen, visible, user, *ids in connection.execute(select)
        if uuid
    ]


def read_failures(connection: sa.Connection, with_causes: bool) -> list[CardFailure]:
    """Returns the last failure of each card that no later job has worked on, whoever's jobs those were."""
    gpu, later = gpus.c, _other_gpu.c
    troubled = sa.select(_card_uuid().label("uuid"), gpu.troubled_at, gpu.details, *(gpu[key] for key in FAULT_KEYS))
    hit = troubled.select_from(GPUS_OF_RUNS).where(gpu.troubled_at >= 0).subquery()
    is_unread = later.gpu_util_percent_mean.is_(None)
    worked = sa.select(1).select_from(_OTHERS).correlate(hit, cards)
    worked = worked.where(
        _other_node_run.c.node == cards.c.node,
        _other_node_run.c.seen_at > hit.c.troubled_at,  # for the index
        _other_node_run.c.started_at >= hit.c.troubled_at,
        later.card_uuid == cards.c.uuid,
        (later.gpu_util_percent_mean >= _WORKED_PERCENT) | (is_unread & (later.memory_used_bytes_max > _WORKED_BYTES)),
    )
    # With NOT EXISTS, a planner may read all runs. This looks at the few that follow each fault.
    first_work = worked.order_by(_other_node_run.c.seen_at).limit(1).scalar_subquery()
    select = (
        sa.select(hit).join(cards, cards.c.uuid == hit.c.uuid).where(cards.c.gone_at.is_(None), first_work.is_(None))
    )
    failures = {}
    for uuid, seen, details, *values in connection.execute(select.order_by(hit.c.troubled_at)):
        numbers = {key: value for key, value in zip(FAULT_KEYS, values, strict=True) if value is not None}
        figures = troubles_of(json.loads(details))._replace(numbers=numbers)
        verdict, causes = health_of(figures)
        if verdict == "failure":
            moment = min((count.first for count in (figures.xids or {}).values()), default=seen)
            failures[uuid] = CardFailure(uuid, moment, causes) if with_causes else CardFailure(uuid)
    return list(failures.values())


def _card_uuid() -> sa.ColumnElement[Any]:
    """A job's first record names no card, and nor does that of a lost GPU. Both have the one last seen in that slot."""
    last = sa.select(_other_gpu.c.card_uuid).select_from(_OTHERS).correlate(gpus, run_nodes, runs)
    of_cluster = runs.alias()
    last = last.join(of_cluster, of_cluster.c.run_id == _other_node_run.c.run_id).where(
        _other_node_run.c.node == run_nodes.c.node,
        _other_node_run.c.seen_at <= run_nodes.c.seen_at,
        of_cluster.c.cluster == runs.c.cluster,
        _other_gpu.c.slot == gpus.c.slot,
        _other_gpu.c.card_uuid.is_not(None),
    )
    last = last.order_by(_other_node_run.c.seen_at.desc()).limit(1)
    return sa.func.coalesce(gpus.c.card_uuid, last.scalar_subquery())
