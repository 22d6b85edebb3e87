"""The reports' sums, taken in SQL from the daily rows."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.batches import batches
from slurm_gpustats.errors import InputError
from slurm_gpustats.model.criteria import NoneOf
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.model.queries import GROUPINGS, LossQuery, LossRow, UsageQuery, UsageRow
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.store.filters import Condition, as_sql, day_conditions
from slurm_gpustats.store.schema import USAGE_COLUMNS, run_days

_WORST_RUNS = 20
_days = run_days.c


def usage(connection: sa.Connection, query: UsageQuery, viewer: Viewer | None) -> list[UsageRow]:
    """Sums GPU time and energy over the query's days, for each group."""
    if not set(query.by) <= set(GROUPINGS):
        raise InputError(f"sums can be grouped only by {', '.join(GROUPINGS)}")
    groups = [_days[name] for name in query.by]
    counted = _counted(query)
    select = sa.select(_count(counted & _days.first_model), _count(counted), sa.func.sum(_days.energy_joules))
    select = select.add_columns(*_usage_sums(), *groups).where(*day_conditions(query, viewer)).group_by(*groups)
    found: Sequence[Any] = connection.execute(select).all()
    usage_rows = []
    for jobs, on_model, energy, *rest in found:
        sums, group = Usage(*rest[: len(USAGE_COLUMNS)]), rest[len(USAGE_COLUMNS) :]
        if sums.allocated is not None:  # without GROUP BY, a sum over no rows gives one row of NULLs
            usage_rows.append(UsageRow(group, jobs, on_model, sums, energy))
    return usage_rows


def losses(connection: sa.Connection, query: LossQuery, viewer: Viewer | None) -> list[LossRow]:
    """Returns the jobs and arrays with the most idle plus underused time, each with the ids of its worst runs."""
    conditions = day_conditions(query.window, viewer)
    for field, exempt in (("partition", query.exempt_partitions), ("qos", query.exempt_qos)):
        if exempt:
            conditions.append(as_sql(NoneOf(field, exempt), run_days))
    # Each day of a run is judged on its own.
    working = _days.measured_gpu_seconds - _days.idle_gpu_seconds
    work = _days.busy_gpu_seconds + _days.video_gpu_seconds
    is_low = is_underused(work, working, query.low_utilization_percent)
    underused = sa.case((is_low, underused_seconds(work, working, query.healthy_utilization_percent)), else_=0.0)
    lost = sa.func.sum(_days.idle_gpu_seconds + underused)
    job = (_days.cluster, _days.group_id, _days.user, _days.account)
    select = sa.select(*job, _count(_counted(query.window) & _days.first_model), sa.func.sum(underused))
    select = select.add_columns(*_usage_sums()).where(*conditions).group_by(*job)
    found: list[Any] = list(connection.execute(select.having(lost > 0).order_by(lost.desc(), *job).limit(query.limit)))
    listed = {tuple(row[: len(job)]) for row in found}
    for batch in batches(query.also):
        more = connection.execute(select.where(_days.group_id.in_(batch)).order_by(*job))
        found += [row for row in more if tuple(row[: len(job)]) not in listed]

    worst: dict[tuple[Any, ...], list[str]] = {}
    ids = [group_id for _, group_id, *_ in found if group_id is not None]
    among = _days.group_id.in_(ids) | _days.group_id.is_(None)
    of_runs = sa.select(_days.run_id, *job).where(*conditions, among).group_by(_days.run_id, *job)
    for run_id, *key in connection.execute(of_runs.order_by(lost.desc(), _days.run_id)) if found else ():
        worst.setdefault(tuple(key), []).append(run_id)
    loss_rows = []
    for cluster, job_id, user, account, runs, seconds, *sums in found:
        run_ids = worst.get((cluster, job_id, user, account), [])
        loss_rows.append(LossRow(cluster, job_id, user, account, runs, Usage(*sums), seconds, run_ids[:_WORST_RUNS]))
    return loss_rows


def _counted(query: UsageQuery) -> Condition:
    """A condition that holds once for each run and model in the window, though a run has a row for each of its days."""
    return _days.first_day | (_days.day == date.fromisoformat(query.first_day))


def _count(condition: Condition) -> sa.ColumnElement[int]:
    return sa.func.count(sa.case((condition, sa.literal_column("1"))))


def _usage_sums() -> list[sa.ColumnElement[Any]]:
    return [sa.func.sum(_days[name]) for name in USAGE_COLUMNS]
