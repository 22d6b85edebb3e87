"""Tells a job's earlier runs, before a requeue, from older jobs that had the same id."""

from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.runs import AnyRun, Run, SomeRun, window_start


def newest_runs(runs: list[SomeRun]) -> list[SomeRun]:
    """As in sacct, the newest run stands for a job id that was requeued or used again."""
    newest: dict[object, SomeRun] = {}
    for run in sorted(runs, key=_age):
        newest[
            run.run_id if run.source in (RunSource.RUN, RunSource.IMPORT) else (run.info.cluster, run.info.job_id)
        ] = run
    return list(newest.values())


def earlier_attempts(newest: Run, runs: list[Run]) -> list[Run]:
    """The runs that were requeued into this one, as against older jobs that had the same id."""
    same_id = (newest.info.cluster, newest.info.job_id, newest.info.uid, newest.source == RunSource.RUN)
    attempts, later = [], newest
    for run in sorted(runs, key=_age, reverse=True):
        if (run.info.cluster, run.info.job_id, run.info.uid, False) != same_id or _age(run) >= _age(later):
            continue
        counted = (run.info.restart_count or 0) < (later.info.restart_count or 0)
        if not counted and run.info.state not in ("REQUEUED", "PREEMPTED", "NODE_FAIL"):
            break
        attempts.append(run)
        later = run
    return attempts[::-1]


def _age(run: AnyRun) -> tuple[bool, float]:
    return run.info.state == "PENDING", window_start(run)
