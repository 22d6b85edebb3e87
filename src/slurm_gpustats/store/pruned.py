"""The trace that each pruned run leaves, by which writers know it again."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from slurm_gpustats.accounting.pruned import BY_NODES, BY_SLURM, PrunedRun, is_same_run
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.store.rows import clipped
from slurm_gpustats.store.schema import pruned_runs, runs

PRUNED_BEFORE = "pruned before"
"""The mark of the latest end of a run or a wait that has been pruned."""
_TRACES = sa.select(pruned_runs).where(
    pruned_runs.c.job_id.in_(sa.bindparam("job_ids", expanding=True))
    | pruned_runs.c.run_id.in_(sa.bindparam("run_ids", expanding=True))
)


def note_pruned(connection: sa.Connection, run_ids: Sequence[str]) -> None:
    """Within the transaction that deletes these runs, and before it does."""
    timed_by = sa.case((runs.c.slurm_start.is_(None) | runs.c.state.is_(None), BY_NODES), else_=BY_SLURM)
    columns = runs.c["run_id", "cluster", "job_id", "restart_count", "window_start", "window_end"]
    select = sa.select(*columns, timed_by).where(runs.c.run_id.in_(run_ids))
    connection.execute(pruned_runs.insert().from_select(list(pruned_runs.c), select))


def pruned_test(connection: sa.Connection, candidates: Sequence[RecordedRun]) -> Callable[[RecordedRun], bool]:
    """Returns a function that tells whether one of these runs has been pruned."""
    job_ids = {each for run in candidates for each in (run.info.job_id, run.info.array_job_id) if each is not None}
    keys = {"job_ids": list(job_ids), "run_ids": [run.run_id for run in candidates]}
    found = [PrunedRun(*row) for row in connection.execute(_TRACES, keys)] if candidates else []
    return lambda run: any(each.cluster == clipped(run.info.cluster) and is_same_run(run, each) for each in found)
