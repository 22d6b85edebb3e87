"""The sampler of `sgpu run` and `sgpu watch --live`.

It is a process of its own, so that a crash in the driver cannot take the user's command with it.
"""

import json
import os
import select
import sys
from contextlib import suppress

from slurm_gpustats.gpu.call_guard import GUARD
from slurm_gpustats.gpu.drivers import vendor_rules
from slurm_gpustats.model.codec import DecodeError, decode
from slurm_gpustats.model.enums import Ending, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, POWER, PROCESS_MEMORY, TEMPERATURE, UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRecord, NodeRun
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.node.sampler.clock import RunClock
from slurm_gpustats.node.sampler.gpu_segments import Divisions
from slurm_gpustats.node.sampler.job_context import JobContext
from slurm_gpustats.node.sampler.job_divisions import saved_phases
from slurm_gpustats.node.sampler.mark_reader import MarkReader
from slurm_gpustats.node.sampler.session import HANG_SECONDS, Session, Target
from slurm_gpustats.node.sampler.watchdog import Watchdog
from slurm_gpustats.node.spool.record_file import NODE_RECORD, pack, read_file, write_file
from slurm_gpustats.slurm.cgroups import Owner, process_owner
from slurm_gpustats.stats.phase_log import PhaseLog

RUN_VARIABLE = "SGPU_RUN"
LIVE_SECONDS = 2.0
_CHECKPOINT_SECONDS = 8.0


class _UserSampler:
    def __init__(self, settings: Settings, origin: float | None, token: str | None, saved: NodeRecord | None) -> None:
        self._job, self._token, self._warned = JobContext(os.environ), token, set[str]()
        self._clock, self._host = RunClock(origin), self._job.host_meter()
        if saved:
            self._host.resume(saved.node_run)
        self._shards = int(os.environ.get("SLURM_SHARDS_ON_NODE") or 0)
        self._phases = PhaseLog(self._clock.origin, saved_phases(saved))
        job_target = self._job.target("auto")
        target = Target(
            self._job.node,
            lambda discovery: vendor_rules().visible_gpus(discovery.cards, discovery.failure, os.environ),
            self._owner,
            lambda device, discovery: (
                (job_target.shard_count(device, discovery) or self._shards) if self._shards else None
            ),
            saved=saved,
            divisions=Divisions(phases=self._phases if token else None),
        )
        self.wake_reader, wake_writer = os.pipe()
        self.session = Session(target, settings, self._clock, self._warn, lambda: self._wake(wake_writer))
        self.session.every_tick(self._host.read)

    def follow_command(self, path: str, pipe: int, watchdog: Watchdog) -> None:
        """Measures and checkpoints to `path` until `sgpu run` closes its end of the pipe, or dies."""
        marks = None
        with suppress(OSError):
            marks = MarkReader(marks_fifo(path), self._phases, self._clock)
            marks.start(self.session.poll_at_boundary)
        checkpoint_at, restarts = self._clock.now() + 1.0, watchdog.handover.restarts
        while pipe not in (ready := select.select([pipe, self.wake_reader], [], [], 1.0)[0]):
            self.session.supervise()
            if ready:  # the cards have been listed, or one has been opened
                os.read(self.wake_reader, 1)
                if warning := vendor_rules().order_warning(self.session.discovery.cards, os.environ):
                    self._warn("", Reason(ReasonCode.CARD_ORDER, warning))
            if (call := GUARD.blocking_call(HANG_SECONDS)) and watchdog.can_restart:
                self._write(path, None, restarts)
                watchdog.restart_without(call)
            if self._clock.now() >= checkpoint_at:
                checkpoint_at = self._clock.now() + _CHECKPOINT_SECONDS
                self._write(path, None, restarts)
        if marks:
            marks.read()
        self.session.finish()
        self._write(path, Ending.EXIT, restarts)
        watchdog.dismiss()

    def stream(self) -> None:
        """Prints the latest readings until killed, as one short line for each GPU, since srun mixes up long lines."""
        self.session.wait_until_open(LIVE_SECONDS)
        while True:
            self.session.supervise()
            select.select([], [], [], LIVE_SECONDS)
            for gpu in self._gpus():
                print(json.dumps(_latest(gpu)), flush=True)

    def _gpus(self) -> list[Gpu]:
        gpus = self.session.gpus()
        return [gpu._replace(shared=True) for gpu in gpus] if self._shards else gpus

    def _write(self, path: str, ending: Ending | None, restarts: int) -> None:
        origin, gpus = self._clock.origin, self._gpus()
        node_run = NodeRun(
            self._job.node,
            origin,
            origin + self._clock.now(),
            ending,
            self._host.host,
            self.session.stray_uuids(gpus),
        )._replace(sampler_restarts=restarts, host_timeline=self._host.timeline.encode(origin))
        with suppress(OSError):
            write_file(path, pack(NODE_RECORD, self._job.record("", 0, node_run, gpus)))

    def _owner(self, pid: int) -> Owner:
        if self._token is None:
            return process_owner(pid, self._job.key)
        try:
            with open(f"/proc/{pid}/environ", "rb") as file:
                return Owner.THIS_JOB if f"{RUN_VARIABLE}={self._token}".encode() in file.read() else Owner.NO_JOB
        except OSError as error:
            return Owner.OTHER_JOB if isinstance(error, PermissionError) else Owner.GONE

    def _warn(self, slot: str, reason: Reason) -> None:
        if reason.code not in self._warned and reason.code != ReasonCode.NO_PERMISSION:
            self._warned.add(reason.code)
            print(f"sgpu: warning: {reason.message}", file=sys.stderr, flush=True)

    def _wake(self, wake_writer: int) -> None:
        os.write(wake_writer, b"x")


def _latest(gpu: Gpu) -> dict[str, object]:
    gauges = gpu.figures.gauges
    keys = {UTIL: UTIL, MEMORY: PROCESS_MEMORY if gpu.shared else MEMORY, POWER: POWER, TEMPERATURE: TEMPERATURE}
    values = {key: gauges[source].last if source in gauges else None for key, source in keys.items()}
    identity = {"node": gpu.node, "slot": gpu.slot, "uuid": gpu.uuid, "shared": bool(gpu.shared)}
    return {**identity, **values, MEMORY_TOTAL: gpu.figures.numbers.get(MEMORY_TOTAL)}


def _measure(mode: str, *arguments: str) -> None:
    if mode == "live":
        settings = Settings()
        _UserSampler(
            settings._replace(sampler=settings.sampler._replace(interval_seconds=LIVE_SECONDS / 2)), None, None, None
        ).stream()
    else:
        settings_json, origin, token, path, pipe = arguments
        watchdog, saved = Watchdog(sys.orig_argv[1:], [int(pipe)]), None
        with suppress(OSError, DecodeError):
            saved = read_file(path, NODE_RECORD)
        sampler = _UserSampler(decode(Settings, json.loads(settings_json)), float(origin), token, saved)
        sampler.follow_command(path, int(pipe), watchdog)


def marks_fifo(record_path: str) -> str:
    return f"{record_path}.marks"


def user_sampler_command(mode: str) -> list[str]:
    """The command that starts this sampler, in the mode "run" or "live".

    Python gets -P and not -I, since the user may have installed sgpu with pip's --user.
    """
    return [sys.executable, "-P", "-m", __name__, mode]


def run_user_sampler(*arguments: str) -> None:
    with suppress(BrokenPipeError, KeyboardInterrupt):
        _measure(*arguments)
    os._exit(0)  # a thread may be stuck in the driver


if __name__ == "__main__":
    run_user_sampler(*sys.argv[1:])
