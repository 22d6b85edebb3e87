"""A Filter, and the limits of a viewer, as SQL conditions."""

from datetime import date

import sqlalchemy as sa

from slurm_gpustats.core.query import Filter, JobRef, UsageQuery, Viewer
from slurm_gpustats.core.records import RUNNING_STATES
from slurm_gpustats.store.schema import STILL_RUNNING, run_days, run_nodes, runs

Condition = sa.ColumnElement[bool]


def run_conditions(where: Filter, viewer: Viewer | None, lenient: bool = False) -> list[Condition]:
    """Lenient conditions also pass what only Slurm can rule out; the caller asks it, and filters again."""
    conditions = _label_conditions(runs, where._replace(qos=[]), viewer)
    if where.start is not None:
        conditions.append(runs.c.window_end >= where.start)
    if where.end is not None:
        conditions.append(runs.c.window_start <= where.end)
    if where.running:
        conditions.append(runs.c.window_end >= STILL_RUNNING)
    unsynced = [runs.c.awaits_sync] if lenient else []
    if where.qos:
        conditions.append(sa.or_(runs.c.qos.in_(where.qos), *unsynced))
    return conditions + _conditions_on_runs_alone(where, lenient)


def day_conditions(query: UsageQuery, viewer: Viewer | None) -> list[Condition]:
    conditions = _label_conditions(run_days, query.where, viewer)
    conditions.append(run_days.c.day.between(date.fromisoformat(query.first_day), date.fromisoformat(query.last_day)))
    if on_runs := _conditions_on_runs_alone(query.where, lenient=False):
        conditions.append(run_days.c.run_id.in_(sa.select(runs.c.run_id).where(*on_runs)))
    return conditions


def _label_conditions(table: sa.Table, where: Filter, viewer: Viewer | None) -> list[Condition]:
    wanted = {"account": where.accounts, "partition": where.partitions, "qos": where.qos}
    conditions: list[Condition] = [table.c[name].in_(values) for name, values in wanted.items() if values]
    if where.clusters:  # a log, or a run on a workstation, belongs to no cluster
        conditions.append(table.c.cluster.in_(where.clusters) | table.c.cluster.is_(None))
    if where.users:
        uids = [int(user) for user in where.users if user.isascii() and user.isdigit() and len(user) <= 10]
        conditions.append(sa.or_(table.c.user.in_(where.users), *([table.c.uid.in_(uids)] if uids else [])))
    if viewer:
        conditions.append((table.c.uid == viewer.uid) | table.c.account.in_(viewer.accounts))
    return conditions


def _conditions_on_runs_alone(where: Filter, lenient: bool) -> list[Condition]:
    unsynced = [runs.c.awaits_sync] if lenient else []
    conditions = [_ref_condition(where.refs)] if where.refs else []
    if where.names:
        conditions.append(sa.or_(runs.c.name.in_(where.names), *unsynced))
    # To sacct, a job was RUNNING in any window that it overlaps.
    if where.states and not (lenient and RUNNING_STATES & set(where.states)):
        running = [runs.c.ended_at.is_(None)] if "RUNNING" in where.states else []
        conditions.append(sa.or_(runs.c.state.in_(where.states), *running, *unsynced))
    if where.nodes:
        on_nodes = sa.exists().where(run_nodes.c.run_id == runs.c.run_id, run_nodes.c.node.in_(where.nodes))
        conditions.append(on_nodes | (runs.c.source == "slurm") if lenient else on_nodes)
    return conditions


def _ref_condition(refs: list[JobRef]) -> Condition:
    ways: list[Condition] = []
    if run_ids := [ref.run_id for ref in refs if ref.run_id]:
        ways.append(runs.c.run_id.in_(run_ids))
    if whole := [ref.job_id for ref in refs if not ref.run_id and ref.task is None and ref.offset is None]:
        ways += [column.in_(whole) for column in (runs.c.job_id, runs.c.array_job_id, runs.c.het_job_id)]
    for parent, child, parts in (
        (runs.c.array_job_id, runs.c.array_task_id, [(ref.job_id, ref.task) for ref in refs]),
        (runs.c.het_job_id, runs.c.het_offset, [(ref.job_id, ref.offset) for ref in refs]),
    ):
        children: dict[int | None, list[int]] = {}
        for job_id, number in parts:
            if number is not None:
                children.setdefault(job_id, []).append(number)
        ways += [(parent == job_id) & child.in_(numbers) for job_id, numbers in children.items()]
    return sa.or_(*ways)
