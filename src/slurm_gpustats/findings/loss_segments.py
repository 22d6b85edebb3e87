"""Names the step, or the phase, in which a finding's hours were lost."""

from collections.abc import Callable
from typing import Any

from slurm_gpustats.findings.gpu_time import GpuTime, hours_of
from slurm_gpustats.findings.segment_times import SegmentTime
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Segment
from slurm_gpustats.units import percent

_LEAST_SHARE = 0.2
_LEAST_BUSY_SHARE = 0.05
_NEARLY_ALL_PERCENT = 90


def place_of(segment: Segment, share: float) -> dict[str, Any]:
    """The evidence that says where a finding is, and how much of its hours are there."""
    place = {"phase": segment.name} if segment.id is None else {"step": segment.id, "step_name": segment.name}
    return place | {"place_percent": 100 * share}


def is_about(finding: Finding, step: Segment) -> bool:
    return step.id in (finding.evidence.get("step"), *finding.evidence.get("also_in", ()))


def hours_by_segment(lost_seconds: Callable[[GpuTime], float]) -> Callable[[list[SegmentTime]], list[float]]:
    """Returns a function that sums, for each segment, what its GPUs lost in it."""
    return lambda segments: [
        hours_of(each.gpu_times.values(), lambda part: max(0.0, lost_seconds(part))) for each in segments
    ]


def place_evidence(segments: list[SegmentTime], hours: list[float], gpu_hours: float) -> dict[str, Any]:
    """Names the segment that has most of a finding's hours, unless they are spread too thinly to point at one."""
    share = max(hours, default=0.0) / max(gpu_hours, sum(hours))
    if share < _LEAST_SHARE:
        return {}
    segment = segments[hours.index(max(hours))].segment
    if segment.overlapped and not segment.usage.busy > _LEAST_BUSY_SHARE * segment.usage.measured:
        return {}  # it may only be watching the job, and hold the card while the batch script is slow
    return place_of(segment, share)


def place_sentence(seen: dict[str, Any]) -> str:
    """Returns the sentence that names the step or the phase. A finding that lists several names them itself."""
    if "place_percent" not in seen or "also_in" in seen:
        return ""
    share = seen["place_percent"]
    how_much = "That" if share >= _NEARLY_ALL_PERCENT else f"Of the hours lost, {percent(share)}"
    return f" {how_much} was in {place(seen)}."


def place(seen: dict[str, Any]) -> str:
    """Names the step or the phase that is in the evidence."""
    if "phase" in seen:
        return f'the phase "{seen["phase"]}"'
    label = seen["step"].rpartition(".")[2]
    if not label[0].isdigit():
        return f"the time outside any srun step ({seen['step']})"
    return f"{'steps' if '-' in label else 'step'} {seen['step']} ({seen['step_name']})"
