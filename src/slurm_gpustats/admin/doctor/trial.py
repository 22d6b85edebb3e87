"""Submits a short job, and follows it into the database."""

import time
from contextlib import suppress

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.errors import SgpuError
from slurm_gpustats.model.diagnosis import Check, failed, passed
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import RUNNING_STATES
from slurm_gpustats.model.metrics import MEMORY
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.queue import queued_jobs
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.locations import writer_url
from slurm_gpustats.store.reader import Reader

_QUEUE_SECONDS = 180.0
_ARRIVAL_SECONDS = 20.0
_OPTIONS = "Give the options that your site needs, like --sbatch=--partition=gpu."


def trial_job(settings: Settings, options: list[str]) -> Check:
    submitted = time.time()
    command = [
        "sbatch",
        "--parsable",
        "--job-name=sgpu-doctor",
        "--gres=gpu:1",
        "--time=2",
        "--output=/dev/null",
        "--chdir=/",
    ]
    try:
        job_id = run_slurm([*command, *options, "--wrap=sleep 3"], 60).strip().partition(";")[0]
        if not _ends_in_time(job_id):
            with suppress(SgpuError):
                run_slurm(["scancel", job_id], 60)
            return failed("job", f"job {job_id} did not run within {_QUEUE_SECONDS:.0f} s, and was cancelled", _OPTIONS)
    except SgpuError as error:
        return failed("job", str(error), _OPTIONS)
    try:
        return _follow(Reader(Database(settings.database or writer_url(settings))), int(job_id), submitted)
    except SgpuError as error:
        return failed("job", str(error), "Mend the database first.")


def _ends_in_time(job_id: str) -> bool:
    deadline = time.monotonic() + _QUEUE_SECONDS
    while any(info.state in RUNNING_STATES for info in queued_jobs([job_id], 60)):
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def _follow(reader: Reader, job_id: int, submitted: float) -> Check:
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    on_node = "Run the doctor on the job's node, and read its syslog for lines from sgpu."
    while time.monotonic() < deadline:
        for recorded in reader.runs(RunQuery(Filter(refs=[JobRef(job_id)], start=submitted - 60))):
            if recorded.node_runs and all(node_run.ending for node_run in recorded.node_runs):
                run = credit(recorded)
                reason = run.summary.unavailable.get(MEMORY)
                if reason and not run.summary.gauges:
                    return failed("job", f"job {job_id} arrived from {run.nodes} unmeasured: {reason.message}", on_node)
                return passed("job", f"job {job_id} ran on {run.nodes}, was measured, and reached the database")
        time.sleep(0.5)
    return failed("job", f"job {job_id} ran, but no finished record came within {_ARRIVAL_SECONDS:.0f} s", on_node)
