"""Tells a job's earlier runs, before a requeue, from older jobs that had the same id."""

from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.runs import AnyRun, Run, SomeRun, window_start


def newest_runs(runs: list[SomeRun]) -> list[SomeRun]:
    """Keeps only the newest run of each job id that was requeued or used again, as sacct does."""
    newest: dict[object, SomeRun] = {}
    for run in sorted(runs, key=_start_order):
        is_slurm_job = run.source not in (RunSource.RUN, RunSource.IMPORT)
        key = (run.info.cluster, run.info.job_id) if is_slurm_job else run.run_id
        newest[key] = run
    return list(newest.values())


def earlier_attempts(newest: Run, runs: list[Run]) -> list[Run]:
    """Returns the runs that were requeued into this one, oldest first. Older jobs with the same id are left out."""
    if newest.source == RunSource.RUN:
        return []
    same_id = (newest.info.cluster, newest.info.job_id, newest.info.uid)
    attempts, later = [], newest
    for run in sorted(runs, key=_start_order, reverse=True):
        if (run.info.cluster, run.info.job_id, run.info.uid) != same_id or _start_order(run) >= _start_order(later):
            continue
        has_fewer_restarts = (run.info.restart_count or 0) < (later.info.restart_count or 0)
        if not has_fewer_restarts and run.info.state not in ("REQUEUED", "PREEMPTED", "NODE_FAIL"):
            break
        attempts.append(run)
        later = run
    return attempts[::-1]


def _start_order(run: AnyRun) -> tuple[bool, float]:
    """Sorts runs by their start, with a pending one last."""
    return run.info.state == "PENDING", window_start(run)
