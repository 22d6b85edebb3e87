"""Saves the runs whose sampler died, hangs or never started."""

import os
import time
from contextlib import suppress

from slurm_gpustats.core.codec import DecodeError
from slurm_gpustats.core.derived import NO_READING
from slurm_gpustats.core.records import Gpu, NodeRecord, Reason
from slurm_gpustats.node.claim import SEALED_BY_COURIER, Claim
from slurm_gpustats.node.job_context import JobContext
from slurm_gpustats.node.session import describe
from slurm_gpustats.node.spool import Spool, try_lock
from slurm_gpustats.node.syslog import Syslog
from slurm_gpustats.slurm.liveness import slurm_says_alive

NO_PROLOG = Reason("no_prolog", "the Prolog did not run on this node; PrologFlags=Alloc makes it run")
_DIED = Reason("sampler_died", "the sampler was killed, crashed or hung")
_REBOOTED = Reason("node_rebooted", "the node was rebooted during the job")
_NEVER_STARTED = Reason("sampler_not_started", "the sampler did not start, or died at once; the node's syslog says why")
_YOUNG_SECONDS = 10.0


def interrupted(record: NodeRecord, seen: float, ending: str | None, reason: Reason = _DIED) -> NodeRecord:
    """A checkpoint, stretched to the time that the job is known to have reached."""

    def explained(gpu: Gpu) -> Gpu:
        unavailable = {key: reason if why == NO_READING else why for key, why in gpu.figures.unavailable.items()}
        return gpu._replace(figures=gpu.figures._replace(interruption=reason, unavailable=unavailable))

    seen = max(seen, record.stay.seen)
    return record._replace(
        sequence=SEALED_BY_COURIER if ending else round((seen - (record.stay.start or seen)) * 1000) + 1,
        stay=record.stay._replace(seen=seen, ending=ending),
        gpus=[explained(gpu) for gpu in record.gpus],
    )


class OrphanKeeper:
    def __init__(self, spool: Spool, slurm_check_seconds: float, log: Syslog, hung_seconds: float = 20.0) -> None:
        self._spool, self._check_seconds, self._log = spool, slurm_check_seconds, log
        self._hung_seconds = hung_seconds
        self._asked_at: dict[str, float] = {}
        self._alive_at: dict[str, float] = {}

    def current_record(self, claim: Claim) -> NodeRecord | None:
        """The running record of a claim. If the run is over, its record is posted to the outbox instead."""
        try:
            return self._inspect(claim)
        except FileNotFoundError:  # its sampler has just finished
            return None
        except DecodeError as error:
            self._log.once(f"set aside {claim.checkpoint}: {error}")
            self._spool.set_aside(claim.checkpoint)
            return None

    def _inspect(self, claim: Claim) -> NodeRecord | None:
        status, stopped_at = os.stat(claim.path), claim.stopped_at()
        # The Prolog makes the claim, locks it and then fills it. Trying the lock in between would turn it away.
        if not status.st_size and stopped_at is None and 0 <= time.time() - status.st_mtime < _YOUNG_SECONDS:
            return None
        lock = try_lock(claim.path, create=False)
        if lock is None:
            # If it is only slow, its own record will still replace ours.
            hangs = stopped_at is not None and time.time() - stopped_at > self._hung_seconds and claim.read_checkpoint()
            return self._adopt(claim, status.st_mtime) if hangs else claim.read_checkpoint()
        try:
            return self._adopt(claim, status.st_mtime) if os.fstat(lock).st_nlink else None
        finally:
            os.close(lock)

    def _adopt(self, claim: Claim, made_at: float) -> NodeRecord | None:
        job = JobContext(claim.environment())
        checkpoint = claim.read_checkpoint()
        if checkpoint is None and job.info.job_id is None:
            self._log.once(f"set aside {claim.path}: it names no job")
            self._spool.set_aside(claim.path)
            return None
        rebooted = job.environment.get("BOOT_ID", _boot_id()) != _boot_id()
        if checkpoint:
            record, reason = checkpoint, _REBOOTED if rebooted else _DIED
            self._log.once(f"job {job.info.job_id}: {reason.message}; its figures up to then are kept", claim.name)
        else:
            reason = NO_PROLOG if claim.from_epilog_alone else _NEVER_STARTED
            stay = job.unmeasured_stay(None if claim.from_epilog_alone else made_at, made_at, None, reason)
            gpus = [describe(job.node, slot, reason) for slot in job.slots]
            record = job.record(claim.record_id(made_at), 0, stay, gpus)

        stopped_at = made_at if claim.from_epilog_alone else claim.stopped_at()
        if stopped_at is not None and not claim.is_stale():
            self._seal(claim, interrupted(record, stopped_at, "epilog", reason))
        elif rebooted or claim.is_stale() or self._is_gone(claim, job):
            self._seal(claim, interrupted(record, self._alive_at.get(claim.name, 0.0), "last_sign_of_life", reason))
        else:
            return interrupted(record, self._alive_at.get(claim.name, 0.0), None, reason)
        return None

    def _is_gone(self, claim: Claim, job: JobContext) -> bool:
        alive = job.step_watch().alive()
        if time.monotonic() - self._asked_at.get(claim.name, -self._check_seconds) >= self._check_seconds:
            self._asked_at[claim.name] = time.monotonic()
            answer = slurm_says_alive(job.info, {**os.environ, **job.environment})
            alive = alive if answer is None else answer
        if alive:
            self._alive_at[claim.name] = time.time()
        return alive is False

    def _seal(self, claim: Claim, record: NodeRecord) -> None:
        if not os.path.exists(self._spool.outbox_path(record.record_id)):
            self._spool.post(record.record_id, record)
        claim.remove()
        self._asked_at.pop(claim.name, None)
        self._alive_at.pop(claim.name, None)


def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""
