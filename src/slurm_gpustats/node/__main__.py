"""What the hooks start: python -I -m slurm_gpustats.node sample|unmeasured|unspooled SETTINGS SPOOL CLAIM."""

import json
import os
import signal
import sys
import time
from contextlib import suppress

from slurm_gpustats.core.codec import decode
from slurm_gpustats.core.records import NodeRecord, Reason
from slurm_gpustats.gpu.device import Driver
from slurm_gpustats.node.claim import FINISHED_BY_SAMPLER, Claim
from slurm_gpustats.node.dispatch import Dispatch
from slurm_gpustats.node.job_context import DEMO_VARIABLE, JobContext
from slurm_gpustats.node.orphans import NO_PROLOG
from slurm_gpustats.node.sampler import Sampler
from slurm_gpustats.node.session import describe, unmeasured
from slurm_gpustats.node.survey import Survey
from slurm_gpustats.node.syslog import Syslog

_CLAIM_LOCK = 9
_SURVEY_SECONDS = 2.0
_TOO_LATE_SECONDS = 3.0
_TOO_LATE = Reason("sampler_late", "the job was over before the sampler could start")
_NO_SPOOL = Reason("spool_unusable", "the node's spool could not be written to")


def main(mode: str, settings_path: str, spool_path: str, claim_stem: str, log: Syslog) -> None:
    with suppress(OSError):
        os.set_inheritable(_CLAIM_LOCK, False)  # the courier must not hold it
    job, claim, dispatch = JobContext(os.environ), Claim(claim_stem), Dispatch(settings_path, spool_path, log)
    stopped_at = claim.stopped_at()
    if mode == "unspooled":
        dispatch.hand_over(_unmeasured(job, claim, dispatch, None, time.time(), _NO_SPOOL))
    elif mode == "unmeasured":
        dispatch.finish(_unmeasured(job, claim, dispatch, None, claim.made_at() or time.time(), NO_PROLOG), claim)
    elif stopped_at is not None and time.time() - stopped_at > _TOO_LATE_SECONDS:
        # The Epilog has given up waiting, so a reading would show the next job.
        dispatch.finish(_unmeasured(job, claim, dispatch, claim.made_at(), stopped_at, _TOO_LATE), claim)
    else:
        sampler = Sampler(job, claim, _driver(), dispatch)
        signal.signal(signal.SIGTERM, lambda number, frame: sampler.terminate())
        sampler.run()


def _unmeasured(
    job: JobContext, claim: Claim, dispatch: Dispatch, start: float | None, end: float, reason: Reason
) -> NodeRecord:
    survey = Survey(_driver())
    survey.done.wait(_SURVEY_SECONDS)
    chosen = job.subject(dispatch.settings.sampler.gpu_order).choose(survey)
    gpus = [unmeasured(describe(job.node, slot, found), reason) for slot, found in chosen]
    stay = job.unmeasured_stay(start, end, "epilog", reason)
    return job.record(claim.record_id(claim.made_at() or end), FINISHED_BY_SAMPLER, stay, gpus)


def _driver() -> Driver:
    if DEMO_VARIABLE in os.environ:
        from slurm_gpustats.gpu.simulated import Script, SimulatedDriver

        return SimulatedDriver(decode(list[Script], json.loads(os.environ[DEMO_VARIABLE])))
    from slurm_gpustats.gpu.nvml import NvmlDriver

    return NvmlDriver()


if __name__ == "__main__":
    syslog = Syslog(f"job {os.environ.get('SLURM_JOB_ID')}: ")
    try:
        main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], syslog)
    except Exception as error:
        syslog.once(f"the sampler failed: {error!r}")
    os._exit(0)  # a thread may be stuck in the driver
