"""Runs the sampler's meter against a virtual clock, so that days of a simulated GPU take seconds."""

import math
import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from slurm_gpustats.gpu.device import Device, Slot
from slurm_gpustats.model.looks import Look
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.gpu_segments import Divisions
from slurm_gpustats.node.sampler.meter import Meter
from slurm_gpustats.node.sampler.poll_schedule import JITTER, BoundaryPolls
from slurm_gpustats.node.sampler.session import FAST_JITTER, FAST_PERIOD, tick_period
from slurm_gpustats.node.sampler.unmeasured import describe
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.cgroups import Owner
from slurm_gpustats.stats.gpu_waits import HostLooks
from slurm_gpustats.stats.host_timeline import HostTimeline
from slurm_gpustats.stats.phase_log import PhaseLog
from slurm_gpustats.stats.step_log import StepFacts, StepLog
from slurm_gpustats.stats.suspensions import Suspensions


class ScriptedStep(NamedTuple):
    start: float
    end: float
    facts: StepFacts


class SegmentScript(NamedTuple):
    """A simulated job's srun steps, in the order of their numbers, its marks, and when it was suspended."""

    steps: list[ScriptedStep] = []
    marks: list[tuple[float, str]] = []
    suspensions: list[tuple[float, float]] = []


class ScriptedHost(NamedTuple):
    """A simulated job's processes."""

    look: Callable[[float, float], Look]
    """Gives what they did between two times."""
    timeline: HostTimeline


class _Player:
    """Tells the logs of a script's steps and marks as their time comes."""

    def __init__(self, script: SegmentScript | None, origin: float, saved: Gpu | None) -> None:
        self.divisions, self._allowance = Divisions(), BoundaryPolls()
        self._events: deque[tuple[float, Callable[[float], None]]] = deque()
        if script is None:
            return
        steps, phases = StepLog(origin, (saved and saved.steps) or []), PhaseLog(origin, saved.phases if saved else [])
        suspensions, since = Suspensions(), saved.counted_until if saved else 0.0
        self.divisions = Divisions(steps, phases, suspensions=suspensions)

        def begin(number: int, facts: StepFacts, at: float) -> None:
            steps.begin(number, at)
            steps.describe(number, facts)

        events: list[tuple[float, Callable[[float], None]]]
        events = [(at, partial(phases.mark, name)) for at, name in script.marks if at >= since]
        for number, step in enumerate(script.steps):
            if step.end > since:
                events += [(step.start, partial(begin, number, step.facts)), (step.end, partial(steps.end, number))]
        for start, end in script.suspensions:
            events += [(start, suspensions.begin), (end, suspensions.end)]
        self._events.extend(sorted(events, key=lambda event: event[0]))

    def play(self, until: float) -> None:
        while self._events and self._events[0][0] <= until:
            at, tell = self._events.popleft()
            tell(at)
            if at == until:
                self._allowance.take(at)

    def next_poll(self) -> float:
        """The time of the next boundary, if the sampler would poll there."""
        return self._events[0][0] if self._events and self._allowance.would_allow(self._events[0][0]) else math.inf


def replay(
    device: Device,
    node: str,
    slot: str,
    clock: VirtualClock,
    seconds: float,
    settings: Settings,
    saved: Gpu | None = None,
    script: SegmentScript | None = None,
    host: ScriptedHost | None = None,
) -> Gpu:
    """Measures a device for `seconds` of virtual time, carrying on from `saved` if that is given.

    It polls with the sampler's jitter, but from a fixed seed, so the result is repeatable. With a script, it follows
    steps and phases too, and with a host it gives reasons for waiting.
    """
    chance = random.Random(0)
    gpu = describe(node, Slot(slot, slot), device)
    player = _Player(script, clock.origin, saved)
    looks, looked_until = host and HostLooks(host.timeline), clock.elapsed
    divisions = player.divisions._replace(host=looks)
    meter = Meter(device, gpu, settings, clock, lambda pid: Owner.THIS_JOB, lambda slot, reason: None, divisions)
    if saved:
        meter.resume(saved)
    else:
        meter.read_condition(is_end=False)
    probes = meter.probes()
    interval = min(settings.sampler.interval_seconds, meter.longest_period)
    fast = [probe for probe in probes if probe.pace == "fast"]
    probes = [probe for probe in probes if probe.pace != "fast"]
    period = tick_period(clock.elapsed, interval)
    while True:
        player.play(clock.elapsed)
        if host and looks and clock.elapsed > looked_until:
            looks.add(host.look(looked_until, clock.elapsed))
            looked_until = clock.elapsed
        fast = [probe for probe in fast if meter.poll(probe, period)]
        probes = [probe for probe in probes if meter.poll(probe, period)]
        fast += meter.end_poll(period)
        if clock.elapsed >= seconds:
            meter.read_condition(is_end=True)
            meter.finish(period)
            return meter.result()
        period = tick_period(clock.elapsed, interval)
        next_tick = min(seconds, clock.elapsed + period * chance.uniform(1 - JITTER, 1 + JITTER))
        next_tick = min(next_tick, player.next_poll())
        while fast:
            clock.elapsed += FAST_PERIOD * chance.uniform(1 - FAST_JITTER, 1 + FAST_JITTER)
            if clock.elapsed >= next_tick:
                break
            fast = [probe for probe in fast if meter.poll(probe, period)]
        clock.elapsed = next_tick
