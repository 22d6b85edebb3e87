"""The reports' sums, taken in SQL from the daily rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any, TypeVar

import sqlalchemy as sa

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.errors import InputError
from slurm_gpustats.findings.catalogue import LOSS_CAUSES, OTHER_CAUSE
from slurm_gpustats.model.filters import Viewer
from slurm_gpustats.model.queries import (
    STORED_GROUPINGS,
    WAIT_GROUPINGS,
    LossQuery,
    LossRow,
    UsageQuery,
    UsageRow,
    WaitRow,
)
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.store.filters import Condition, day_conditions
from slurm_gpustats.store.schema import SUSPECTED, USAGE_COLUMNS, run_days, run_losses, run_waits, runs

_Select = TypeVar("_Select", bound="sa.Select[*tuple[Any, ...]]")
_WORST_RUNS = 20
_ROWS_FOR_EACH_JOB = 20
_days, _losses = run_days.c, run_losses.c
_NAMED = runs.alias("named")  # the conditions may have `runs` in a subquery
_SUMS = [sa.func.sum(_days[name]) for name in ("lost_other", *USAGE_COLUMNS)]
# A row's energy is that of its measured time, unless the cards gave their power and no utilisation.
_WITH_ENERGY = sa.case(
    (_days.energy_joules.is_(None), 0.0),
    (_days.measured_gpu_seconds > 0, _days.measured_gpu_seconds),
    else_=_days.allocated_gpu_seconds,
)


def usage(connection: sa.Connection, query: UsageQuery, viewer: Viewer | None) -> list[UsageRow]:
    """Sums GPU time, energy and losses over the query's days, for each group."""
    if not set(query.by) <= set(STORED_GROUPINGS):
        raise InputError(f"sums can be grouped only by {', '.join(STORED_GROUPINGS)}")
    groups, counted = _groups(run_days, query.by), _counted(query)
    if query.held_only:
        held = sa.select(sa.func.sum(_days.allocated_gpu_seconds), *groups).where(*day_conditions(query, viewer))
        totals = connection.execute(_with_names(held, run_days, query.by).group_by(*groups))
        return [UsageRow(_texts(row[1:]), 0, 0, Usage(allocated=row[0]), None) for row in totals if row[0]]
    select = sa.select(_count(counted & _days.first_model), _count(counted))
    select = select.add_columns(*map(sa.func.sum, (_days.energy_joules, _days.idle_energy_joules, _WITH_ENERGY)))
    select = select.add_columns(*_SUMS, *groups).where(*day_conditions(query, viewer))
    found: Sequence[Any] = connection.execute(_with_names(select, run_days, query.by).group_by(*groups)).all()
    by_cause = sa.select(*_groups(run_losses, query.by)).where(*day_conditions(query, viewer, run_losses))
    named, usage_rows = _named_losses(connection, _with_names(by_cause, run_losses, query.by)), []
    for jobs, on_model, energy, idle_energy, with_energy, other, *rest in found:
        sums, group = Usage(*rest[: len(USAGE_COLUMNS)]), tuple(rest[len(USAGE_COLUMNS) :])
        if sums.allocated is not None:  # without GROUP BY, a sum over no rows gives one row of NULLs
            lost, suspected = _by_cause(named[group], other)
            row = UsageRow(_texts(group), jobs, on_model, sums, energy, lost, idle_energy, with_energy, suspected)
            usage_rows.append(row)
    return usage_rows


def _groups(table: sa.Table, by: list[str]) -> list[sa.ColumnElement[Any]]:
    return [_NAMED.c.name if name == "name" else table.c[name] for name in by]


def _with_names(select: _Select, table: sa.Table, by: list[str]) -> _Select:
    """A job's name is only in `runs`, so that of a pruned job is unknown."""
    return select.select_from(table.outerjoin(_NAMED, _NAMED.c.run_id == table.c.run_id)) if "name" in by else select


def waits(connection: sa.Connection, query: UsageQuery, viewer: Viewer | None) -> list[WaitRow]:
    """Sums the time in which GPUs waited over the query's days, for each group."""
    if not set(query.by) <= {*WAIT_GROUPINGS, "day"}:
        raise InputError(f"waits can be grouped only by day, {', '.join(WAIT_GROUPINGS)}")
    groups = [run_waits.c[name] for name in query.by]
    select = sa.select(sa.func.sum(run_waits.c.gpu_seconds), *groups).where(*day_conditions(query, viewer, run_waits))
    return [WaitRow(_texts(row[1:]), row[0]) for row in connection.execute(select.group_by(*groups)) if row[0]]


def losses(connection: sa.Connection, query: LossQuery, viewer: Viewer | None) -> list[LossRow]:
    """Returns the jobs and arrays that lost, or else held, the most GPU time, each with the ids of its worst runs."""
    conditions = day_conditions(query.window, viewer)
    amount = _days.allocated_gpu_seconds if query.by_size else _days.lost_gpu_seconds
    total, job = sa.func.sum(amount), (_days.cluster, _days.group_id, _days.user, _days.account)
    candidates = [] if query.by_size else _may_be_worst(connection, conditions, query.limit)
    ranking = sa.select(*job).where(*conditions, *candidates, amount > 0).group_by(*job).order_by(total.desc(), *job)
    ranked = [tuple(row) for row in connection.execute(ranking.limit(query.limit))]
    ids = [group_id for _, group_id, *_ in ranked]
    conditions.append(
        _days.group_id.in_(list(filter(None, ids))) | (_days.group_id.is_(None) if None in ids else False)
    )

    # Each day of a run is judged on its own.
    working = _days.measured_gpu_seconds - _days.idle_gpu_seconds
    work = _days.busy_gpu_seconds + _days.video_gpu_seconds
    is_low = is_underused(work, working, query.low_utilization_percent)
    underused = sa.case((is_low, underused_seconds(work, working, query.healthy_utilization_percent)), else_=0.0)
    select = sa.select(*job, _count(_counted(query.window) & _days.first_model), sa.func.sum(underused))
    sums = connection.execute(select.add_columns(*_SUMS).where(*conditions).group_by(*job))
    of_jobs: dict[tuple[Any, ...], Any] = {tuple(row[: len(job)]): row[len(job) :] for row in sums}
    worst: dict[tuple[Any, ...], list[str]] = {}
    of_runs = sa.select(_days.run_id, *job).where(*conditions).group_by(_days.run_id, *job)
    for run_id, *key in connection.execute(of_runs.order_by(total.desc(), _days.run_id)):
        worst.setdefault(tuple(key), []).append(run_id)
    same_row = (_losses.run_id == _days.run_id) & (_losses.position == _days.position)
    named = _named_losses(connection, sa.select(*job).join_from(run_days, run_losses, same_row).where(*conditions))
    loss_rows = []
    for its in ranked:
        cluster, job_id, user, account = its
        count, seconds, other, *used = of_jobs[its]
        run_ids, causes = worst[its][:_WORST_RUNS], _by_cause(named[its], other)
        loss_rows.append(LossRow(cluster, job_id, user, account, count, Usage(*used), seconds, run_ids, *causes))
    return loss_rows


def _may_be_worst(connection: sa.Connection, conditions: list[Condition], limit: int) -> list[Condition]:
    """Rules out most jobs, since summing a year's by job takes many seconds.

    The largest single rows show what the last of the worst jobs has lost at least. A job whose one run lost less in
    all cannot be among them.
    """
    lost = _days.lost_gpu_seconds
    largest = sa.select(_days.cluster, _days.group_id, _days.user, _days.account, lost).where(*conditions, lost > 0)
    by_job: Counter[tuple[Any, ...]] = Counter()
    for *job, seconds in connection.execute(largest.order_by(lost.desc()).limit(limit * _ROWS_FOR_EACH_JOB)):
        by_job[tuple(job)] += seconds
    if len(by_job) < limit:
        return []
    least = by_job.most_common(limit)[-1][1] * (1 - 1e-9)
    ids = sa.select(_days.group_id).where(*conditions, _days.lost_bound >= least).correlate(None)
    unnumbered = connection.scalar(sa.select(_days.run_id).where(_days.group_id.is_(None)).limit(1))
    return [_days.group_id.in_(ids) | _days.group_id.is_(None) if unnumbered else _days.group_id.in_(ids)]


def _texts(group: Sequence[Any]) -> list[str | None]:
    return [None if value is None else str(value) for value in group]


def _named_losses(connection: sa.Connection, groups: sa.Select[Any]) -> dict[tuple[Any, ...], dict[str, float]]:
    """Sums `run_losses` by cause, for each group of the columns that are selected."""
    keys = [*groups.selected_columns, _losses.cause]
    named: dict[tuple[Any, ...], dict[str, float]] = defaultdict(dict)
    select = groups.add_columns(_losses.cause, sa.func.sum(_losses.gpu_seconds)).group_by(*keys)
    for row in connection.execute(select).all():
        named[row[:-2]][row[-2]] = row[-1]
    return named


def _by_cause(named: dict[str, float], other: float | None) -> tuple[dict[str, float], dict[str, float]]:
    """Returns the lost seconds and the suspected ones. The causes have a fixed order, which decides between equals.

    Time that is stored under a finding that no longer exists counts as other.
    """
    lost = {cause: named.pop(cause) for cause in LOSS_CAUSES if cause in named}
    suspected = {key.removeprefix(SUSPECTED): named.pop(key) for key in list(named) if key.startswith(SUSPECTED)}
    rest = (other or 0.0) + sum(named.values())
    return lost | {OTHER_CAUSE: rest} if rest else lost, suspected


def _counted(query: UsageQuery) -> Condition:
    """A condition that holds once for each run and model in the window, though a run has a row for each of its days."""
    return _days.first_day | (_days.day == date.fromisoformat(query.first_day))


def _count(condition: Condition) -> sa.ColumnElement[int]:
    return sa.func.count(sa.case((condition, sa.literal_column("1"))))
