"""Waits until a job or an array is in trouble, or has ended."""

import time
from collections.abc import Callable

from slurm_gpustats.accounting.requeues import newest_job, newest_runs
from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.model.job_info import REQUEUE_STATES
from slurm_gpustats.model.runs import Run, awaits_sync
from slurm_gpustats.query.job_results import JobResult, JobResults

_OUTAGE_SECONDS = 3600.0
_LAST_WORD_SECONDS = 180.0


def wait_for_trouble(
    look: Callable[[], JobResults], ref: JobRef, interval: float | None, warn: Callable[[str], None]
) -> JobResults:
    """Looks at the job every `interval` seconds, or once. Returns the runs that count, as they were at the last look.

    `look` gives every run that has the id. A run that had been requeued before the watch began does not count, so
    that a script can requeue a job and watch it again.
    """
    began = answered = time.time()
    failed, was_found = 0.0, False
    while True:
        try:
            results = look()
            if results.missing and was_found:
                raise UnreachableError(f"neither Slurm nor the database shows job {ref.written} now")
        except UnreachableError as error:
            if interval is None or time.time() - answered > _OUTAGE_SECONDS:
                raise
            if failed < answered:
                warn(f"trying again for up to an hour: {error}")
            failed = time.time()
        else:
            answered, was_found = time.time(), True
            runs = newest_job(ref, [run for run, _ in results.all_found().runs])
            newest = newest_runs(runs)
            kept = {id(run) for run in newest} | {id(run) for run in runs if (run.end or 0.0) >= began}
            counted = [each for each in results.runs if id(each.run) in kept]
            has_trouble = any(each.run.troubles for each in counted)
            if has_trouble or interval is None or all(_is_over(run, failed, answered) for run in newest):
                return JobResults([JobResult([each]) for each in counted])
        time.sleep(interval)


def _is_over(run: Run, last_outage: float, now: float) -> bool:
    """Whether no more can come of a run. A fault may be in a node's last record, and Slurm may yet requeue the job."""
    if run.end is None:
        return run.info.is_final
    is_settled = run.has_last_records and not awaits_sync(run) and run.info.state not in REQUEUE_STATES
    return is_settled or now - max(run.end, last_outage) > _LAST_WORD_SECONDS
