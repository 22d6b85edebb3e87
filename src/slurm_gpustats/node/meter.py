"""Measures one GPU: runs its probes and feeds the accumulator."""

import threading
from collections.abc import Callable, Sequence

from slurm_gpustats.core.accumulator import Accumulator
from slurm_gpustats.core.metrics import DRAM_ACTIVITY, MEMORY, POWER, PROCESS_MEMORY, TEMPERATURE, UTIL
from slurm_gpustats.core.readings import Missing, Processes, Reading, RunningProcess
from slurm_gpustats.core.records import CardSums, Gpu, Reason
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.gpu.device import Device, GpuError, Probe
from slurm_gpustats.node.clock import Clock
from slurm_gpustats.slurm.cgroups import Owner, process_name

Trouble = Callable[[str, Reason], None]
OwnerOf = Callable[[int], Owner]
_HUNG = Reason("hung", "a call to the driver did not return")
_MPS_SERVER = "nvidia-cuda-mps"  # as the kernel cuts its name


class Meter:
    def __init__(
        self, device: Device, gpu: Gpu, settings: Settings, clock: Clock, owner_of: OwnerOf, on_trouble: Trouble
    ) -> None:
        self.device = device
        self.gpu = gpu
        self.has_had_process = False
        self._settings, self._clock, self._owner_of, self._on_trouble = settings, clock, owner_of, on_trouble
        self._accumulator = Accumulator(clock.origin, settings)
        self._lock = threading.Lock()
        self._known_processes: dict[int, tuple[Owner, str | None]] = {}

    def probes(self) -> list[Probe]:
        return [*self.device.probes(self._settings.sampler), Probe((PROCESS_MEMORY,), self._read_processes)]

    def poll(self, probe: Probe, period: float) -> bool:
        """Returns whether the probe is worth running again."""
        now, again = self._clock.now(), probe.pace != "once"
        readings: Sequence[Reading]
        try:
            readings = probe.read(now)
        except GpuError as error:
            readings, again = [Missing(key, error.reason) for key in probe.keys], not error.permanent
            if error.reason.code not in ("not_supported", "needs_dcgm", "no_data"):
                self._on_trouble(self.gpu.slot, error.reason)
        with self._lock:
            self._accumulator.add(readings, now, period)
        return again

    def note_hang(self, keys: Sequence[str]) -> None:
        self.note(keys, _HUNG)

    def note(self, keys: Sequence[str], reason: Reason) -> None:
        self._on_trouble(self.gpu.slot, reason)
        with self._lock:
            self._accumulator.note(keys, reason)

    def result(self) -> Gpu:
        with self._lock:
            return self._accumulator.result(self.gpu)

    def sums(self) -> CardSums:
        with self._lock:
            integrals = map(self._accumulator.integral, (UTIL, MEMORY, DRAM_ACTIVITY, POWER, TEMPERATURE))
            return CardSums(self._clock.now(), *(number for integral in integrals for number in integral))

    def _read_processes(self, now: float) -> list[Reading]:
        running, known = self.device.processes(), self._known_processes
        known = self._known_processes = {
            each.pid: known.get(each.pid) or (self._owner_of(each.pid), each.name or process_name(each.pid))
            for each in running
        }
        # On a GPU that is the job's alone, a process of no job counts as its own: it may be from ssh or a container.
        own_kinds = {Owner.THIS_JOB} if self.gpu.shards else {Owner.THIS_JOB, Owner.NO_JOB, Owner.GONE}
        own, doubtful = [], False
        for pid, memory, _ in running:
            owner, name = known[pid]
            if owner in own_kinds and name != _MPS_SERVER:
                own.append(RunningProcess(pid, memory, name))
            elif owner is not Owner.OTHER_JOB and name != _MPS_SERVER:
                doubtful = True
        self.has_had_process |= bool(own)
        return [Processes(own, doubtful)]
