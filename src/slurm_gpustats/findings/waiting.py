"""GPUs that wait for each other, and the straggler that they wait for."""

from collections.abc import Callable

from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import POWER, POWER_LIMIT, WAITING
from slurm_gpustats.settings.site import FindingSettings

_FEWEST_GPUS = 3  # of two, neither is the odd one
_BUSY_PERCENT = 90.0
_STRAGGLER_POWER = 1.3
_ALIKE = 1.15
_SPINNING_POWER_SHARE = 0.25


def name_of(some: list[GpuTime], everyone: list[GpuTime]) -> str | None:
    """Names these GPUs if they stand out from the rest as one GPU, or as one node."""
    if not some or len(some) == len(everyone):
        return None
    if len(some) == 1:
        return some[0].gpu.label
    node = some[0].gpu.node
    is_whole_node = some == [each for each in everyone if each.gpu.node == node]
    return node if is_whole_node and 2 * len(some) <= len(everyone) else None


def far_below_the_rest(used: list[GpuTime], seconds: Callable[[GpuTime], float], share: float) -> list[GpuTime]:
    """The GPUs that have under this share of the median GPU's seconds."""
    median = sorted(map(seconds, used))[len(used) // 2]
    return [each for each in used if seconds(each) < share * median]


def holding_up(used: list[GpuTime]) -> list[GpuTime]:
    """The node, or else the one GPU, that waits far less than the rest."""
    few = far_below_the_rest(used, lambda each: each.number(WAITING), 0.5)
    if not few or name_of(few, used):
        return few
    # Of several that wait equally little, the one that does most work is the likeliest to hold up the rest.
    return [min(few, key=lambda each: (each.number(WAITING), -each.busy, -each.working))]


def waiting_finding(used: list[GpuTime], hung_hours: float, settings: FindingSettings) -> Finding | None:
    """Finds GPUs that read as busy while they wait. `hung_hours` of that have been put down to a hang."""
    straggler = None if hung_hours else _straggler(used)
    hours = sum(each.hours(each.number(WAITING)) for each in used) - hung_hours
    working = sum(each.hours(each.working) for each in used)
    if len(used) < 2 or not 100 * hours >= settings.waiting_percent * working > 0:
        return straggler
    odd_one = name_of(holding_up(used), used) or (straggler.evidence["odd_one_out"] if straggler else None)
    evidence = {"percent": 100 * hours / working, "odd_one_out": odd_one, "vendor": used[0].gpu.vendor}
    return Finding("waiting_on_peers", "note", hours, evidence)


def _straggler(used: list[GpuTime]) -> Finding | None:
    """Waits that are shorter than a poll show only in the means: the GPU that never waits draws more than its peers."""
    if len(used) < _FEWEST_GPUS or not _are_comparable(used):
        return None
    lowest = min(map(_watts, used))
    waiting = [each for each in used if _watts(each) <= _ALIKE * lowest]
    ahead = [each for each in used if each not in waiting]
    watts = sum(map(_watts, waiting)) / len(waiting)
    odd_one = name_of(ahead, used)
    if not odd_one or min(map(_watts, ahead)) < _STRAGGLER_POWER * watts:
        return None
    if any(each.util < _BUSY_PERCENT for each in waiting):
        return None
    odd_watts = sum(map(_watts, ahead)) / len(ahead)
    hours = sum(each.hours(each.working) * _share_waiting(each, odd_watts) for each in waiting)
    percent = 100 * hours / sum(each.hours(each.working) for each in used)
    evidence = {"percent": percent, "odd_one_out": odd_one, "watts": watts, "odd_watts": odd_watts}
    return Finding("waiting_on_peers", "warning", hours, evidence)


def _are_comparable(used: list[GpuTime]) -> bool:
    """Whether they are whole cards of one model and power limit, which worked for about as long."""
    kinds = {(each.gpu.model, each.number(POWER_LIMIT)) for each in used}
    working = [each.working for each in used]
    have_power = all(each.gpu.mode == GpuMode.FULL and _watts(each) for each in used)
    return have_power and len(kinds) == 1 and 0 < max(working) <= _ALIKE * min(working)


def _watts(gpu_time: GpuTime) -> float:
    return gpu_time.gpu.figures.mean(POWER) or 0.0


def _share_waiting(gpu_time: GpuTime, working_watts: float) -> float:
    """Its mean lies between the power of work and that of waiting, which is taken to be its lowest reading."""
    lowest = gpu_time.gpu.figures.gauges[POWER].min or 0.0
    waiting_watts = min(lowest, _SPINNING_POWER_SHARE * gpu_time.number(POWER_LIMIT))
    return (working_watts - _watts(gpu_time)) / (working_watts - waiting_watts)
