"""Names the step, or the phase, in which a finding's hours were lost."""

from collections.abc import Callable
from typing import Any

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.findings.segment_times import SegmentTime, overlap
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import POWER
from slurm_gpustats.model.runs import Run, Segment
from slurm_gpustats.model.steps import is_unbroken, window_of
from slurm_gpustats.settings.site import FindingSettings

_LEAST_SHARE = 0.2
_LEAST_BUSY_SHARE = 0.05
_WAITING_UTIL_PERCENT = 90.0


def place_of(segment: Segment, share: float) -> dict[str, Any]:
    """The evidence that says where a finding is, and how much of its hours are there."""
    place = {"phase": segment.name} if segment.id is None else {"step": segment.id, "step_name": segment.name}
    return place | {"place_percent": 100 * share}


def is_about(finding: Finding, step: Segment) -> bool:
    return step.id in (finding.evidence.get("step"), *finding.evidence.get("also_in", ()))


def placed(finding: Finding, run: Run, divided: list[SegmentTime], settings: FindingSettings) -> Finding:
    """Adds the segment that has most of the finding's hours, unless they are spread too thinly to point at one."""
    hours = [_hours_in(each, finding, run, settings) for each in divided]
    if not finding.gpu_hours or not any(hours):
        return finding
    share = max(hours) / max(finding.gpu_hours, sum(hours))
    if share < _LEAST_SHARE or (finding.code == "possible_hang" and sum(map(bool, hours)) > 1):
        return finding
    segment = divided[hours.index(max(hours))].segment
    if segment.overlapped and not segment.usage.busy > _LEAST_BUSY_SHARE * segment.usage.measured:
        return finding  # it may only be watching the job, and hold the card while the batch script is slow
    return finding._replace(evidence=finding.evidence | place_of(segment, share))


def _hours_in(divided: SegmentTime, finding: Finding, run: Run, settings: FindingSettings) -> float:
    segment, gpu_times = divided.segment, list(divided.gpu_times.values())
    if finding.code == "low_utilization" and (stretches := finding.evidence["phases"]):
        if is_unbroken(segment, run):
            return sum(_part_of_stretch(stretch, segment, run) for stretch in stretches) if segment.gpus else 0.0
        gpu_times = [
            each for each in gpu_times if is_underused(each.busy, each.working, settings.low_utilization_percent)
        ]
    lost = _lost_seconds(finding, run, settings)
    return sum(each.hours(max(0.0, lost(each))) for each in gpu_times) if lost else 0.0


def _part_of_stretch(stretch: dict[str, float], segment: Segment, run: Run) -> float:
    start, end = ((run.start or 0.0) + stretch[key] for key in ("from_seconds", "to_seconds"))
    return stretch["gpu_hours"] * overlap((start, end), window_of(segment, run)) / (end - start)


def _lost_seconds(finding: Finding, run: Run, settings: FindingSettings) -> Callable[[GpuTime], float] | None:
    """How a finding reckons its loss, for one GPU in one segment. None if the finding is about the whole job."""
    healthy, seen = settings.healthy_utilization_percent, finding.evidence
    match finding.code:
        case "slow_start":
            return lambda part: part.idle.startup
        case "idle_tail":
            return lambda part: part.idle.tail
        case "mostly_idle":
            return lambda part: part.idle.middle
        case "stalls":
            return lambda part: part.idle.middle + part.paused
        case "low_utilization" | "cpu_bound":
            return lambda part: underused_seconds(part.busy, part.working, healthy)
        case "taking_turns":
            return lambda part: underused_seconds(part.busy, part.working + part.paused, healthy)
        case "imbalance":
            return lambda part: underused_seconds(part.busy, part.working, seen["highest_percent"])
        case "busy_but_shallow":
            return lambda part: _shallow_seconds(part, healthy)
        case "waiting_on_peers":
            limits = {gpu.label: gpu.figures.numbers.get("power_limit_watts", 0.0) for gpu in run.gpus}
            return lambda part: part.working * _seems_to_wait(part, limits[part.gpu.label], settings)
        case "possible_hang" if "held_bytes" not in seen:
            # When it hung is not kept, but only a segment that is long enough can have it all.
            return lambda part: part.working * (part.working >= 0.95 * seen["seconds"])
    return None


def _shallow_seconds(part: GpuTime, healthy: float) -> float:
    if part.sm_activity is None:
        return 0.0
    return underused_seconds(part.sm_activity / 100 * part.measured, part.working, healthy)


def _seems_to_wait(part: GpuTime, limit_watts: float, settings: FindingSettings) -> bool:
    watts = part.gpu.figures.mean(POWER)
    is_low = watts is not None and 100 * watts < settings.low_power_percent * limit_watts
    return is_low and part.util >= _WAITING_UTIL_PERCENT
