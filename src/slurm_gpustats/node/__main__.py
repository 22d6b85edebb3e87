"""What the hooks start: python -I -m slurm_gpustats.node sample|unmeasured|unspooled SETTINGS SPOOL CLAIM.

The watchdog starts it with `resume` in place of `sample`.
"""

import os
import signal
import sys
import time
from contextlib import suppress

from slurm_gpustats.core.records import NodeRecord, Reason
from slurm_gpustats.node.claim import FINISHED_BY_SAMPLER, Claim
from slurm_gpustats.node.dispatch import Dispatch
from slurm_gpustats.node.freed_cards import FreedCards
from slurm_gpustats.node.job_context import JobContext
from slurm_gpustats.node.orphans import NO_PROLOG
from slurm_gpustats.node.sampler import Sampler
from slurm_gpustats.node.session import describe, unmeasured
from slurm_gpustats.node.survey import Survey
from slurm_gpustats.node.syslog import Syslog
from slurm_gpustats.node.watchdog import Watchdog

_CLAIM_LOCK = 9
_SURVEY_SECONDS = 2.0
_TOO_LATE_SECONDS = 3.0
_TOO_LATE = Reason("sampler_late", "the job was over before the sampler could start")
_NO_SPOOL = Reason("spool_unusable", "the node's spool could not be written to")


def main(mode: str, settings_path: str, spool_path: str, claim_stem: str, log: Syslog) -> None:
    locks = []
    with suppress(OSError):
        os.set_inheritable(_CLAIM_LOCK, False)  # the courier must not hold it
        locks.append(_CLAIM_LOCK)
    job, claim, dispatch = JobContext(os.environ), Claim(claim_stem), Dispatch(settings_path, spool_path, log)
    stopped_at = claim.stopped_at()
    # Once the Epilog has given up waiting, a reading would show the next job.
    is_too_late = stopped_at is not None and time.time() - stopped_at > _TOO_LATE_SECONDS
    if mode == "unspooled":
        dispatch.hand_over(_unmeasured(job, claim, dispatch, None, time.time(), _NO_SPOOL))
    elif mode == "unmeasured":
        dispatch.finish(_unmeasured(job, claim, dispatch, None, claim.made_at() or time.time(), NO_PROLOG), claim)
    elif mode == "resume" and (is_too_late or claim.made_at() is None):
        return  # the courier saves the checkpoint, if it has not done so already
    elif stopped_at is not None and is_too_late:
        dispatch.finish(_unmeasured(job, claim, dispatch, claim.made_at(), stopped_at, _TOO_LATE), claim)
    else:
        if mode == "resume":
            log.once("the sampler died or hung, and has been started again")
        watchdog = Watchdog(["-I", "-m", "slurm_gpustats.node", "resume", settings_path, spool_path, claim_stem], locks)
        sampler = Sampler(job, claim, dispatch, watchdog)
        signal.signal(signal.SIGTERM, lambda number, frame: sampler.terminate())
        sampler.run()
        watchdog.dismiss()


def _unmeasured(
    job: JobContext, claim: Claim, dispatch: Dispatch, start: float | None, end: float, reason: Reason
) -> NodeRecord:
    survey = Survey(FreedCards(dispatch.spool, job.node) if reason != _NO_SPOOL else None)
    survey.done.wait(_SURVEY_SECONDS)
    survey.stop_listing()
    chosen = job.subject(dispatch.settings.sampler.gpu_order).choose(survey)
    gpus = [unmeasured(describe(job.node, slot, found), reason) for slot, found in chosen]
    stay = job.unmeasured_stay(start, end, "epilog", reason)
    return job.record(claim.record_id(claim.made_at() or end), FINISHED_BY_SAMPLER, stay, gpus)


if __name__ == "__main__":
    syslog = Syslog(f"job {os.environ.get('SLURM_JOB_ID')}: ")
    try:
        main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], syslog)
    except Exception as error:
        syslog.once(f"the sampler failed: {error!r}")
    os._exit(0)  # a thread may be stuck in the driver
