"""Keeps one GPU's sums for the run's steps and phases, and for the reasons why it waited."""

import math
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.segments import NOBODY
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.gpu_waits import GpuWaits, HostLooks
from slurm_gpustats.stats.phase_log import PhaseLog
from slurm_gpustats.stats.segment_sums import Counted, SegmentSplitter
from slurm_gpustats.stats.step_log import StepLog
from slurm_gpustats.stats.suspensions import Suspensions


class Divisions(NamedTuple):
    """How a run's time is divided. All its GPUs share this."""

    steps: StepLog | None = None
    phases: PhaseLog | None = None
    step_of: Callable[[int], str] = lambda pid: NOBODY
    """The label of the step that a process of the job is in, or NOBODY if that cannot be told."""
    suspensions: Suspensions | None = None
    host: HostLooks | None = None


class GpuSegments:
    def __init__(self, divisions: Divisions, slot: str, settings: Settings) -> None:
        self._step_of, idle_min_seconds = divisions.step_of, settings.idle.min_seconds
        self._waits = divisions.host and GpuWaits(divisions.host, slot, settings)
        self._steps = divisions.steps and SegmentSplitter(divisions.steps, slot, idle_min_seconds)
        self._phases = divisions.phases and SegmentSplitter(divisions.phases, slot, idle_min_seconds)
        self._step_by_pid: dict[int, str] = {}

    def resume(self, saved: Gpu) -> None:
        if self._waits:
            self._waits.waits = saved.waits or {}
        if self._steps:
            self._steps.resume(saved, saved.steps or [])
        if self._phases:
            self._phases.resume(saved, saved.phases)

    def note_processes(self, pids: list[int]) -> frozenset[str]:
        """Returns the steps that these processes are in."""
        if self._waits:
            self._waits.pids = frozenset(pids)
        if self._steps:
            known = self._step_by_pid
            self._step_by_pid = {pid: known[pid] if pid in known else self._step_of(pid) for pid in pids}
        return frozenset(self._step_by_pid.values())

    def add(self, until: float, counted: Counted, users: frozenset[str], now: float = math.inf) -> None:
        """Without `now`, no reading is left waiting."""
        if self._waits:
            counted = self._waits.add(counted, is_last=now == math.inf)
        for splitter in (self._steps, self._phases):
            if splitter:
                splitter.add(until, counted, users, now)

    def result(self, gpu: Gpu, now: float) -> Gpu:
        steps = self._steps.result(now) if self._steps else None
        waits = self._waits.waits if self._waits else None
        return gpu._replace(waits=waits, steps=steps, phases=self._phases.result(now) if self._phases else [])
