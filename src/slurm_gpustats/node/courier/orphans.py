"""Saves the runs whose sampler died, hangs or never started."""

import os
import time
from contextlib import suppress

from slurm_gpustats.codec import DecodeError
from slurm_gpustats.model.enums import Ending, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.sampler.job_context import JobContext
from slurm_gpustats.node.sampler.unmeasured import NO_PROLOG, SAMPLER_DIED, describe, interrupted
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.locks import try_lock
from slurm_gpustats.node.spool.run_files import RunFiles
from slurm_gpustats.slurm.liveness import slurm_says_alive
from slurm_gpustats.syslog import Syslog

_REBOOTED = Reason(ReasonCode.NODE_REBOOTED, "the node was rebooted during the job")
_NEVER_STARTED = Reason(
    ReasonCode.SAMPLER_NOT_STARTED, "the sampler did not start, or died at once; the node's syslog says why"
)
_YOUNG_SECONDS = 10.0


class OrphanCollector:
    """Reads running jobs' checkpoints, and takes over any run whose sampler no longer looks after it."""

    def __init__(self, spool: Spool, slurm_check_seconds: float, log: Syslog, hung_seconds: float = 20.0) -> None:
        self._spool, self._check_seconds, self._log = spool, slurm_check_seconds, log
        self._hung_seconds = hung_seconds
        self._asked_at: dict[str, float] = {}
        self._alive_at: dict[str, float] = {}

    def current_record(self, files: RunFiles) -> NodeRecord | None:
        """The latest record of a run that is still going, or None if there is none.

        If the run is over and its sampler has not finished it, its record is posted to the outbox instead.
        """
        try:
            return self._inspect(files)
        except FileNotFoundError:  # its sampler has just finished
            return None
        except DecodeError as error:
            self._log.once(f"set aside {files.checkpoint}: {error}")
            self._spool.set_aside(files.checkpoint)
            return None

    def _inspect(self, files: RunFiles) -> NodeRecord | None:
        status, stopped_at = os.stat(files.path), files.stopped_at()
        # The Prolog creates the .claim file, locks it, then fills it. If we took the lock first, the Prolog would quit.
        if not status.st_size and stopped_at is None and 0 <= time.time() - status.st_mtime < _YOUNG_SECONDS:
            return None
        lock = try_lock(files.path, create=False)
        if lock is None:
            # The sampler is alive. If we take it for hung and it is only slow, its own record will replace ours.
            hangs = stopped_at is not None and time.time() - stopped_at > self._hung_seconds and files.read_checkpoint()
            return self._adopt(files, status.st_mtime) if hangs else files.read_checkpoint()
        try:
            return self._adopt(files, status.st_mtime) if os.fstat(lock).st_nlink else None
        finally:
            os.close(lock)

    def _adopt(self, files: RunFiles, made_at: float) -> NodeRecord | None:
        """Makes the record of a run without a working sampler: posted if the job is over, else returned."""
        job = JobContext(files.environment())
        checkpoint = files.read_checkpoint()
        if checkpoint is None and job.info.job_id is None:
            self._log.once(f"set aside {files.path}: it names no job")
            self._spool.set_aside(files.path)
            return None
        rebooted = job.environment.get("BOOT_ID", _boot_id()) != _boot_id()
        if checkpoint:
            record, reason = checkpoint, _REBOOTED if rebooted else SAMPLER_DIED
            self._log.once(f"job {job.info.job_id}: {reason.message}; its figures up to then are kept", files.name)
        else:
            reason = NO_PROLOG if files.from_epilog_alone else _NEVER_STARTED
            node_run = job.unmeasured_node_run(None if files.from_epilog_alone else made_at, made_at, None, reason)
            gpus = [describe(job.node, slot, reason) for slot in job.slots]
            record = job.record(files.record_id(made_at), 0, node_run, gpus)

        stopped_at = made_at if files.from_epilog_alone else files.stopped_at()
        if stopped_at is not None and not files.is_stale():
            self._close_run(files, interrupted(record, stopped_at, Ending.EPILOG, reason))
        elif rebooted or files.is_stale() or self._is_gone(files, job):
            self._close_run(
                files, interrupted(record, self._alive_at.get(files.name, 0.0), Ending.LAST_SIGN_OF_LIFE, reason)
            )
        else:
            return interrupted(record, self._alive_at.get(files.name, 0.0), None, reason)
        return None

    def _is_gone(self, files: RunFiles, job: JobContext) -> bool:
        """Whether the job is known to have ended, by slurmd's step sockets and, now and then, by squeue."""
        alive = job.step_watch().alive()
        if time.monotonic() - self._asked_at.get(files.name, -self._check_seconds) >= self._check_seconds:
            self._asked_at[files.name] = time.monotonic()
            answer = slurm_says_alive(job.info, {**os.environ, **job.environment})
            alive = alive if answer is None else answer
        if alive:
            self._alive_at[files.name] = time.time()
        return alive is False

    def _close_run(self, files: RunFiles, record: NodeRecord) -> None:
        if not os.path.exists(self._spool.outbox_path(record.record_id)):
            self._spool.post(record.record_id, record)
        files.remove()
        self._asked_at.pop(files.name, None)
        self._alive_at.pop(files.name, None)


def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""
