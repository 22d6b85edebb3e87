"""Runs the sampler's meter against a virtual clock, so that days of a simulated GPU take seconds."""

import random

from slurm_gpustats.gpu.device import Device, Slot
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.meter import Meter
from slurm_gpustats.node.sampler.poll_schedule import JITTER
from slurm_gpustats.node.sampler.session import FAST_JITTER, FAST_PERIOD, tick_period
from slurm_gpustats.node.sampler.unmeasured import describe
from slurm_gpustats.slurm.cgroups import Owner


def replay(
    device: Device,
    node: str,
    slot: str,
    clock: VirtualClock,
    seconds: float,
    settings: Settings,
    saved: Gpu | None = None,
) -> Gpu:
    """Measures a device for `seconds` of virtual time, carrying on from `saved` if that is given.

    It polls with the sampler's jitter, but from a fixed seed, so the result is repeatable.
    """
    chance = random.Random(0)
    gpu = describe(node, Slot(slot, slot), device)
    meter = Meter(device, gpu, settings, clock, lambda pid: Owner.THIS_JOB, lambda slot, reason: None)
    if saved:
        meter.resume(saved)
    probes = meter.probes()
    interval = min(settings.sampler.interval_seconds, meter.longest_period)
    fast = [probe for probe in probes if probe.pace == "fast"]
    probes = [probe for probe in probes if probe.pace != "fast"]
    period = tick_period(clock.elapsed, interval)
    while True:
        fast = [probe for probe in fast if meter.poll(probe, period)]
        probes = [probe for probe in probes if meter.poll(probe, period)]
        fast += meter.end_poll(period)
        if clock.elapsed >= seconds:
            meter.finish(period)
            return meter.result()
        period = tick_period(clock.elapsed, interval)
        next_tick = min(seconds, clock.elapsed + period * chance.uniform(1 - JITTER, 1 + JITTER))
        while fast:
            clock.elapsed += FAST_PERIOD * chance.uniform(1 - FAST_JITTER, 1 + FAST_JITTER)
            if clock.elapsed >= next_tick:
                break
            fast = [probe for probe in fast if meter.poll(probe, period)]
        clock.elapsed = next_tick
