"""Runs the sampler's meter against a virtual clock, so that days of a simulated GPU take seconds."""

from slurm_gpustats.core.records import Gpu
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.gpu.device import Device
from slurm_gpustats.node.clock import VirtualClock
from slurm_gpustats.node.meter import Meter
from slurm_gpustats.node.session import describe, tick_period
from slurm_gpustats.slurm.cgroups import Owner
from slurm_gpustats.slurm.hook_environment import Slot


def replay(device: Device, node: str, slot: str, clock: VirtualClock, seconds: float, settings: Settings) -> Gpu:
    gpu = describe(node, Slot(slot, slot), device)
    meter = Meter(device, gpu, settings, clock, lambda pid: Owner.THIS_JOB, lambda slot, reason: None)
    probes = meter.probes()
    probes = [probe for probe in probes if meter.poll(probe, 0.0)]
    while clock.elapsed < seconds:
        period = tick_period(clock.elapsed, settings.sampler.interval_seconds)
        clock.elapsed = min(seconds, clock.elapsed + period)
        probes = [probe for probe in probes if meter.poll(probe, period)]
    return meter.result()
