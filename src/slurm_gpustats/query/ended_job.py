"""Finds the job that Slurm's end-of-job mail is about, and its results."""

import time
from collections.abc import Mapping

from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import JobResults, results_for

_ENDINGS = ("ended", "failed", "requeued")


def ended_job(environment: Mapping[str, str], subject: str) -> JobRef | None:
    """Returns the job or array whose end the mail announces, from MailProg's environment; None for other mail."""
    if environment.get("SLURM_JOB_MAIL_TYPE", "").lower() not in _ENDINGS:
        return None
    job_id, array_id, task = (
        environment.get(f"SLURM_{name}", "") for name in ("JOB_ID", "ARRAY_JOB_ID", "ARRAY_TASK_ID")
    )
    if array_id.isdigit():
        return JobRef(int(array_id), int(task) if task.isdigit() and "Array Summary" not in subject else None)
    return JobRef(int(job_id)) if job_id.isdigit() else None


def final_results(finder: JobFinder, ref: JobRef, clusters: list[str]) -> JobResults | None:
    """Returns an ended job's results, or None if it had no GPUs or is not found.

    Slurm may send the mail before the Epilogs have run, so this waits a little for every node's last record.
    """
    deadline = time.monotonic() + finder.settings.mail.wait_seconds
    while True:
        results = results_for(finder, [ref], clusters)
        runs = [judged.run for judged in results.runs if judged.run.gpus]
        if results.runs and not runs:
            return None
        complete = runs and all(
            all(gpu.node for gpu in run.gpus) and all(node_run.ending for node_run in run.node_runs) for run in runs
        )
        if complete or time.monotonic() >= deadline:
            return results if runs else None
        time.sleep(1.0)
