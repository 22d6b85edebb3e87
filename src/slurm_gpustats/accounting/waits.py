"""Credits the reasons for which GPUs waited to a run, a step or a phase."""

from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.model.waits import Wait, WaitReason, Waits, added_waits

_REASONS = frozenset(WaitReason)
_AT_REST = (WaitReason.UNKNOWN, WaitReason.ASLEEP)


def own_waits(gpu: Gpu) -> Gpu:
    """Returns the GPU without its waits if its utilisation is not the job's own, as on a shared card."""
    return gpu._replace(waits=None) if gpu.waits is not None and (gpu.shared or UTIL not in gpu.figures.gauges) else gpu


def less_rest(waits: Waits, seconds: float) -> Waits:
    """Takes out time in which the job was suspended or over. The host then showed no reason, or only sleep."""
    kept = dict(waits)
    for reason in sorted(waits, key=lambda each: (each not in _AT_REST, each != WaitReason.UNKNOWN)):
        taken = min(seconds, waits[reason].seconds)
        kept[reason], seconds = waits[reason]._replace(seconds=waits[reason].seconds - taken), seconds - taken
    return kept


def summed_waits(gpus: list[Gpu], usage: Usage) -> list[Wait]:
    """Adds up credited GPUs' waits, the largest first. They never exceed the time in `usage` that was not busy."""
    total: Waits = {}
    for gpu in gpus:
        for reason, sums in (gpu.waits or {}).items():  # a node with a later release may know more reasons
            total = added_waits(total, {reason if reason in _REASONS else WaitReason.UNKNOWN: sums}, gpu.share)
    seconds = sum(sums.seconds for sums in total.values())
    scale = min(1.0, max(0.0, usage.measured - usage.busy) / seconds) if seconds else 0.0
    waits = [Wait(WaitReason(reason), scale * sums.seconds / 3600, sums.evidence) for reason, sums in total.items()]
    return sorted((wait for wait in waits if wait.gpu_hours), key=lambda wait: -wait.gpu_hours)
