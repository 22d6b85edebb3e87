"""Starts the right work for a hook: measuring the job, or recording that it could not be measured."""

import os
import signal
import time
from contextlib import suppress

from slurm_gpustats.gpu.vendors import local_vendor
from slurm_gpustats.model.enums import Ending, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.sampler.discovery import Discovery
from slurm_gpustats.node.sampler.freed_cards import FreedCards
from slurm_gpustats.node.sampler.job_context import JobContext
from slurm_gpustats.node.sampler.job_sampler import Sampler
from slurm_gpustats.node.sampler.record_sender import RecordSender
from slurm_gpustats.node.sampler.unmeasured import NO_PROLOG, describe, unmeasured
from slurm_gpustats.node.sampler.watchdog import Watchdog
from slurm_gpustats.node.spool.run_files import FINISHED_BY_SAMPLER, RunFiles
from slurm_gpustats.slurm.job_gpus import all_gpu_numbers

_RUN_LOCK = 9  # the descriptor on which the hook has locked the run's .claim file
_MARKS = 8  # the one on which the Prolog holds the job's FIFO open, so that it keeps the marks that come before us
_DISCOVERY_SECONDS = 2.0
_TOO_LATE_SECONDS = 3.0
_TOO_LATE = Reason(ReasonCode.SAMPLER_LATE, "the job was over before the sampler could start")
_NO_SPOOL = Reason(ReasonCode.SPOOL_UNUSABLE, "the node's spool could not be written to")


def start_sampler(mode: str, files: RunFiles, sender: RecordSender, resume_arguments: list[str]) -> None:
    """Does the work of a mode of `node.__main__`.

    If the sampler dies, its watchdog runs Python with `resume_arguments`.
    """
    inherited = []
    for descriptor in (_RUN_LOCK, _MARKS):
        with suppress(OSError):
            os.set_inheritable(descriptor, False)  # the courier must not hold it
            inherited.append(descriptor)
    job = JobContext(os.environ)
    if mode == "sample" and job.config and job.config.has_several_types and files.stopped_at() is None:
        # A restarted sampler inherits these variables, and so has the same GPUs.
        os.environ |= local_vendor().rules.with_more_gpus(
            os.environ, all_gpu_numbers(job.info.job_id, job.node, os.environ)
        )
        job = JobContext(os.environ)
    stopped_at = files.stopped_at()
    # Once the Epilog has given up waiting, a reading would show the next job.
    is_too_late = stopped_at is not None and time.time() - stopped_at > _TOO_LATE_SECONDS
    if mode == "unspooled":
        sender.hand_over(_unmeasured(job, files, sender, None, time.time(), _NO_SPOOL))
    elif mode == "unmeasured":
        sender.finish(_unmeasured(job, files, sender, None, files.made_at() or time.time(), NO_PROLOG), files)
    elif mode == "resume" and (is_too_late or files.made_at() is None):
        return  # the courier saves the checkpoint, if it has not done so already
    elif stopped_at is not None and is_too_late:
        sender.finish(_unmeasured(job, files, sender, files.made_at(), stopped_at, _TOO_LATE), files)
    else:
        if mode == "resume":
            sender.log.once("the sampler died or hung, and has been started again")
        watchdog = Watchdog(resume_arguments, inherited)
        sampler = Sampler(job, files, sender, watchdog)
        signal.signal(signal.SIGTERM, lambda number, frame: sampler.terminate())
        sampler.run()
        watchdog.dismiss()


def _unmeasured(
    job: JobContext, files: RunFiles, sender: RecordSender, start: float | None, end: float, reason: Reason
) -> NodeRecord:
    discovery = Discovery(FreedCards(sender.spool, job.node) if reason != _NO_SPOOL else None)
    discovery.done.wait(_DISCOVERY_SECONDS)
    discovery.stop_listing()
    chosen = job.target(sender.settings.sampler.gpu_order).choose(discovery)
    gpus = [unmeasured(describe(job.node, slot, found), reason) for slot, found in chosen]
    node_run = job.unmeasured_node_run(start, end, Ending.EPILOG, reason)
    return job.record(files.record_id(files.made_at() or end), FINISHED_BY_SAMPLER, node_run, gpus)
