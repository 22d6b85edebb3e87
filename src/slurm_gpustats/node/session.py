"""Measures a set of GPUs from the moment that they can be opened until told to stop."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from slurm_gpustats.core.metrics import ALL_KEYS
from slurm_gpustats.core.records import Figures, Gpu, Reason
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.gpu.device import Device, Driver, GpuError
from slurm_gpustats.node.beat import Beat
from slurm_gpustats.node.clock import Clock
from slurm_gpustats.node.lane import Lane, Task
from slurm_gpustats.node.meter import Meter, OwnerOf, Trouble
from slurm_gpustats.node.survey import NO_ANSWER, Found, Survey
from slurm_gpustats.slurm.cgroups import Owner
from slurm_gpustats.slurm.hook_environment import Slot

HANG_SECONDS = 3.0
_SHORTEST_PERIOD = 0.25
_POINT_PERIOD = 1.0
_SLOW_FACTOR = 6
_SURVEY_PATIENCE = 1.0
_LAST_READING_SECONDS = 1.2
_LAST_CALL_SECONDS = 0.4


class Subject(NamedTuple):
    """What is to be measured."""

    node: str
    choose: Callable[[Survey], list[tuple[Slot, Found]]]
    owner_of: OwnerOf = lambda pid: Owner.NO_JOB
    shares: Callable[[Device, Survey], int | None] = lambda device, survey: None


def tick_period(elapsed: float, interval: float) -> float:
    """Short at first, so that a job of a few seconds is seen as well as a long one."""
    return min(interval, max(_SHORTEST_PERIOD, elapsed / 20))


def describe(node: str, slot: Slot, found: Found) -> Gpu:
    if isinstance(found, Reason):
        uuid = slot.name[:100] if slot.name.startswith(("GPU-", "MIG-")) else None
        return unmeasured(Gpu(node, slot.label, uuid, mode="mig" if slot.name.startswith("MIG-") else "full"), found)
    it = found.identity
    return Gpu(node, slot.label, it.uuid, it.model, it.mode, it.card_uuid, it.fraction)


def unmeasured(gpu: Gpu, reason: Reason) -> Gpu:
    return gpu._replace(figures=Figures(unavailable=dict.fromkeys(ALL_KEYS, reason)))


class Session:
    def __init__(
        self,
        driver: Driver,
        subject: Subject,
        settings: Settings,
        clock: Clock,
        on_trouble: Trouble,
        on_ready: Callable[[], None] = lambda: None,
        on_readings: Callable[[], None] = lambda: None,
    ) -> None:
        self._subject, self._settings, self._clock, self._on_trouble = subject, settings, clock, on_trouble
        self._tick = Beat(self._tick_period, on_rest=on_readings)
        self._fast = Beat(lambda: min(_POINT_PERIOD, self._tick_period()), jitter=0.5)
        self._slow = Beat(lambda: _SLOW_FACTOR * self._tick_period())
        self._lanes: list[Lane] = []
        self._slow_lanes: list[Lane] = []
        self._openings: list[tuple[Meter, threading.Thread]] = []
        self._chosen: list[tuple[Slot, Found]] | None = None
        self._began = clock.now()
        self.meters: dict[Slot, Meter] = {}
        self.stray_gpus: set[str] = set()
        self.survey = Survey(driver, on_ready)

    def tend(self) -> None:
        """Starts on GPUs that have opened, and leaves hung calls behind."""
        if self._chosen is None and (self.survey.done.is_set() or self._clock.now() - self._began > _SURVEY_PATIENCE):
            self._attach()
        for lane in (*self._lanes, *self._slow_lanes):
            lane.tend(HANG_SECONDS)

    def seconds_to_tend(self) -> float:
        """How long `tend` can wait. If all goes well, `on_readings` comes sooner."""
        return 1.0 if self._chosen is None or self._tick.lanes_at_work else 1.0 + self._tick.seconds_to_next()

    def every_tick(self, read: Callable[[float], None]) -> None:
        def run(period: float) -> bool:
            read(self._clock.now())
            return True

        self._lanes.append(Lane([Task(run)], self._tick, self._on_bug))

    def gpus(self) -> list[Gpu]:
        chosen = self._subject.choose(self.survey) if self._chosen is None else self._chosen
        waiting = {slot: found if isinstance(found, Reason) else NO_ANSWER for slot, found in chosen}
        return [
            self.meters[slot].result() if slot in self.meters else describe(self._subject.node, slot, reason)
            for slot, reason in waiting.items()
        ]

    def finish(self) -> None:
        """Takes a last reading, in bounded time."""
        if self._chosen is None:
            self.survey.done.wait(max(0.0, self._began + _SURVEY_PATIENCE - self._clock.now()))
            self._attach(last=True)
        deadline = time.monotonic() + _LAST_READING_SECONDS
        for meter, opening in self._openings:
            opening.join(max(0.0, deadline - time.monotonic()))
            if opening.is_alive():
                meter.note_hang(ALL_KEYS)
        for lane in (*self._lanes, *self._slow_lanes):
            lane.finish()
        while (busy := [lane for lane in self._lanes if not lane.finished.is_set()]) and time.monotonic() < deadline:
            if not busy[0].finished.wait(0.05):
                for lane in busy:
                    lane.tend(_LAST_CALL_SECONDS)
        for meter in self.meters.values():
            meter.device.close()

    def _attach(self, last: bool = False) -> None:
        complete = self.survey.done.is_set()
        chosen = self._subject.choose(self.survey)
        for slot, found in chosen:
            if not isinstance(found, Reason) and slot not in self.meters:
                self._start_meter(slot, found)
        if complete or last or (chosen and len(self.meters) == len(chosen)):
            self._chosen = chosen
            self._watch_other_gpus()
            for slot, found in chosen:
                if isinstance(found, Reason):
                    self._on_trouble(slot.label, found)

    def _start_meter(self, slot: Slot, device: Device) -> None:
        shares = self._subject.shares(device, self.survey)
        gpu = describe(self._subject.node, slot, device)._replace(shards=shares, shared=None if shares else False)
        meter = Meter(device, gpu, self._settings, self._clock, self._subject.owner_of, self._on_trouble)
        self.meters[slot] = meter
        opening = threading.Thread(target=self._start_lanes, args=(meter,), daemon=True)
        self._openings.append((meter, opening))
        opening.start()

    def _start_lanes(self, meter: Meter) -> None:
        by_pace: dict[str, list[Task]] = {"tick": [], "fast": [], "slow": []}
        for probe in meter.probes():
            task = Task(partial(meter.poll, probe), partial(meter.note_hang, probe.keys))
            by_pace["tick" if probe.pace == "once" else probe.pace].append(task)
        self._lanes.append(Lane(by_pace["tick"], self._tick, self._on_bug))
        if by_pace["fast"]:
            self._lanes.append(Lane(by_pace["fast"], self._fast, self._on_bug))
        if by_pace["slow"]:
            self._slow_lanes.append(Lane(by_pace["slow"], self._slow, self._on_bug))

    def _watch_other_gpus(self) -> None:
        ours = {meter.device.identity.uuid for meter in self.meters.values()}
        others = [device for device in self.survey.devices() if device.identity.uuid not in ours]
        if self.meters and others and len(self.meters) == len(self._chosen or ()):
            tasks = [Task(partial(self._look_for_strays, device)) for device in others]
            self._slow_lanes.append(Lane(tasks, self._slow, self._on_bug))

    def _look_for_strays(self, device: Device, period: float) -> bool:
        if all(meter.has_had_process for meter in self.meters.values()):
            return False  # the job is where we thought
        try:
            if any(self._subject.owner_of(process.pid) is Owner.THIS_JOB for process in device.processes()):
                self.stray_gpus = self.stray_gpus | {device.identity.uuid}
        except GpuError as error:
            return not error.permanent
        return device.identity.uuid not in self.stray_gpus

    def _tick_period(self) -> float:
        return tick_period(self._clock.now(), self._settings.sampler.interval_seconds)

    def _on_bug(self, error: Exception) -> None:
        self._on_trouble("", Reason("internal_error", f"a probe failed and was dropped: {error!r}"))
