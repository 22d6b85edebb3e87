"""Decides which of a running job's GPUs are idle at this moment."""

from typing import NamedTuple

from slurm_gpustats.findings import is_exempt
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.settings import FindingSettings

_FRESH_SECONDS = 300.0
# After these, the last readings say nothing about the present.
_STOPPED_MEASURING = (ReasonCode.SAMPLER_DIED, ReasonCode.GPU_LOST, ReasonCode.HUNG, ReasonCode.CRASHED)


class IdleGpu(NamedTuple):
    gpu: Gpu
    seconds: float
    """The time since it was last in use."""


def idle_gpus(run: Run, at_least: float, now: float, settings: FindingSettings) -> list[IdleGpu]:
    """Returns the GPUs that have been idle for `at_least` seconds.

    One whose readings are old or doubted is left out.
    """
    if run.info.state == "SUSPENDED" or is_exempt(run, settings):
        return []
    reporting = {each.node for each in run.node_runs if not each.ending and now - each.seen < _FRESH_SECONDS}
    quiet = [(gpu, _seconds_since_use(gpu)) for gpu in run.gpus if gpu.node in reporting]
    return [IdleGpu(gpu, seconds) for gpu, seconds in quiet if seconds and seconds >= at_least]


def _seconds_since_use(gpu: Gpu) -> float | None:
    figures = gpu.figures
    if figures.interruption and figures.interruption.code in _STOPPED_MEASURING:
        return None
    if figures.is_doubted(UTIL):  # it may have worked since it was last seen at rest
        return None
    # A slice or a shard may have no utilisation. If it never had a process, it has been idle all along.
    return figures.numbers.get("quiet_seconds", figures.idle.unused if figures.idle else None)
