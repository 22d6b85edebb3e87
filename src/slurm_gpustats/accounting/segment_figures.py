"""Turns a GPU's sums for its steps, or for its phases, into the figures that are credited to each."""

from typing import NamedTuple

from slurm_gpustats.accounting.usage import gpu_usage
from slurm_gpustats.accounting.waits import less_rest
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Doubt, Figures, Gauge, Idle, Reason
from slurm_gpustats.model.metrics import ENERGY, IDLE, MEMORY, MEMORY_TOTAL, POWER, PROCESS_MEMORY, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.model.segments import SEGMENT_GAUGES, GpuSegment, SegmentSums
from slurm_gpustats.model.waits import added_waits
from slurm_gpustats.stats.derived import memory_share

_PAUSED = "short_gap_seconds"
SEGMENT_KEYS = (*SEGMENT_GAUGES, MEMORY_TOTAL, "memory_peak_percent", ENERGY, _PAUSED)
OVERLAPPED = Reason(ReasonCode.OVERLAPPED, "another step was on the card at the same time")
_TOO_SHORT = Reason(ReasonCode.TOO_SHORT, "it was too short for a reading of its own")
_UNMEASURED = Reason(ReasonCode.NO_DATA, "the GPU was not measured for all of it")
_BLURRED = Doubt(ReasonCode.TOO_SHORT, "it ran in spells too short for the polls, so its energy is an estimate")
_MOST_BLURRED_SHARE = 0.2
_ROUNDING_SECONDS = 2.5  # Slurm's times are whole seconds, and the hooks run a moment after them
_NO_SUMS = (0.0, 0.0, 0.0)


class Credited(NamedTuple):
    """What one segment is credited with on one GPU."""

    gpu: Gpu
    usage: Usage
    rest_seconds: float
    """The time that was taken out of it, since the job was suspended or already over."""


def added(first: SegmentSums, second: SegmentSums) -> SegmentSums:
    gauges = first.gauges | second.gauges
    for key in first.gauges.keys() & second.gauges.keys():
        (seconds, total, peak), more = first.gauges[key], second.gauges[key]
        gauges[key] = seconds + more[0], total + more[1], max(peak, more[2])
    return SegmentSums(
        first.held_seconds + second.held_seconds,
        gauges,
        first.idle_seconds + second.idle_seconds,
        second.lead_seconds if first.lead_seconds is None else first.lead_seconds,
        second.quiet_seconds,
        first.blurred_seconds + second.blurred_seconds,
        first.overlap_seconds + second.overlap_seconds,
        first.paused_seconds + second.paused_seconds,
        first.lost_seconds + second.lost_seconds,
        first.suspended_seconds + second.suspended_seconds,
        added_waits(first.waits, second.waits),
    )


def credit_segments(
    gpu: Gpu, segments: list[GpuSegment], elapsed: float, rest: float, suspended: set[str] | None
) -> dict[str, Credited]:
    """Divides a credited GPU among its segments, by label. Their usage adds up to the GPU's.

    `rest` is the time that crediting took out of the GPU's measured time. `suspended` has the labels that Slurm says
    were suspended, or is None if the job never was, in which case that time came after the job's end.
    """
    taken = _rest_by_label(segments, rest, suspended)
    power = gpu.figures.gauges.get(POWER)
    watts = power.min if power else None
    sums = {each.label: _without_rest(each.sums, taken.get(each.label, 0.0), watts) for each in segments}
    weights = {label: _weights(each, gpu) for label, each in sums.items()}
    whole, totals = gpu_usage(gpu, elapsed), [sum(column) for column in zip(*weights.values(), strict=True)]
    if totals and whole.allocated - totals[0] * gpu.share > _ROUNDING_SECONDS * gpu.share:
        whole = whole._replace(allocated=totals[0] * gpu.share)  # nobody knows which segment had the rest
    return {
        label: Credited(
            _gpu_of(gpu, each),
            Usage._make(map(_share, whole, weights[label], totals)),
            taken.get(label, 0.0) + each.suspended_seconds,
        )
        for label, each in sums.items()
    }


def _share(amount: float, weight: float, total_weight: float) -> float:
    return amount * weight / total_weight if total_weight else 0.0


def _rest_by_label(segments: list[GpuSegment], rest: float, suspended: set[str] | None) -> dict[str, float]:
    """Slurm does not say when a job was suspended, so the time is taken from the likeliest segments first."""
    if suspended is None:
        quiet = [(each.label, each.sums.quiet_seconds) for each in sorted(segments, key=lambda each: -each.end)]
    else:
        likeliest = sorted(segments, key=lambda each: (each.label not in suspended, -each.sums.idle_seconds))
        quiet = [(each.label, _quiet(each.sums)) for each in likeliest]
    taken = {}
    for label, seconds in quiet:
        taken[label] = min(rest, seconds)
        rest -= taken[label]
    return taken


def _quiet(sums: SegmentSums) -> float:
    """Idle time or, since a brief suspension is only a short pause, the most time that can have been quiet."""
    seconds, total, peak = sums.gauges.get(UTIL, _NO_SUMS)
    return sums.idle_seconds or seconds - total / (peak or 1.0)


def _without_rest(sums: SegmentSums, seconds: float, watts: float | None) -> SegmentSums:
    if seconds <= 0:
        return sums
    at_rest = {UTIL: 0.0, SM_ACTIVITY: 0.0} | ({} if watts is None else {POWER: watts})
    shorter = {
        key: (max(0.0, measured - seconds), max(0.0, total - seconds * at_rest[key]), peak)
        for key, (measured, total, peak) in sums.gauges.items()
        if key in at_rest
    }
    return sums._replace(
        held_seconds=max(0.0, sums.held_seconds - seconds),
        gauges=sums.gauges | shorter,
        idle_seconds=max(0.0, sums.idle_seconds - seconds),
        paused_seconds=max(0.0, sums.paused_seconds - max(0.0, seconds - sums.idle_seconds)),
        waits=less_rest(sums.waits, seconds),
    )


def _weights(sums: SegmentSums, gpu: Gpu) -> Usage:
    """What decides a segment's share of each part of the GPU's usage."""
    seconds, total, _ = sums.gauges.get(UTIL, _NO_SUMS)
    if gpu.shared or UTIL not in gpu.figures.gauges:  # all that can be known is that it was never used
        return Usage(*[sums.held_seconds] * len(Usage._fields))
    idle = min(sums.idle_seconds, seconds)
    return Usage(sums.held_seconds, seconds, total, idle, seconds, seconds - idle)


def _gpu_of(gpu: Gpu, sums: SegmentSums) -> Gpu:
    """The GPU with a segment's figures. What is unknown for the whole run is unknown for the segment too."""
    whole, gauges, doubts = gpu.figures, {}, []
    for key in SEGMENT_GAUGES:
        seconds, total, peak = sums.gauges.get(PROCESS_MEMORY if key == MEMORY and gpu.shared else key, _NO_SUMS)
        if seconds > 0 and key in whole.gauges:
            gauges[key] = Gauge(min(peak, total / seconds), None, peak, seconds, whole.gauges[key].source)
    if POWER in gauges and sums.blurred_seconds > _MOST_BLURRED_SHARE * gauges[POWER].seconds:
        gauges.pop(SM_ACTIVITY, None)
        doubts.append(_BLURRED._replace(seconds=sums.held_seconds))
    # The only readings of memory may all have fallen in spells without work.
    if _was_used(sums) and MEMORY in gauges and not gauges[MEMORY].max and whole.peak(MEMORY):
        gauges = {key: gauge for key, gauge in gauges.items() if key not in (MEMORY, PROCESS_MEMORY)}
    numbers = {key: whole.numbers[key] for key in (MEMORY_TOTAL,) if key in whole.numbers}
    numbers |= memory_share(gauges, numbers)
    if POWER in gauges and ENERGY in whole.numbers:
        numbers[ENERGY] = sums.gauges[POWER][1]
    measured = gauges[UTIL].seconds if UTIL in gauges else 0.0
    sums = sums._replace(idle_seconds=min(sums.idle_seconds, measured))  # they can part where a sampler was restarted
    idle = _idle(sums) if whole.idle and measured else None
    if idle and _PAUSED in whole.numbers:
        numbers[_PAUSED] = sums.paused_seconds
    if whole.idle and whole.idle.unused and (gpu.shared or UTIL not in whole.gauges):
        idle = Idle(unused=sums.held_seconds)

    held = sums.held_seconds + sums.lost_seconds
    why = OVERLAPPED if sums.lost_seconds else whole.interruption or _UNMEASURED
    why_missing = _TOO_SHORT if why is _UNMEASURED or doubts else why
    known = {*gauges, *numbers, *([IDLE] if idle else [])}
    unavailable = {key: whole.unavailable.get(key, why_missing) for key in (*SEGMENT_KEYS, IDLE) if key not in known}
    coverage = 1.0 if measured and held - measured <= 0.5 else measured / (held or 1.0)
    figures = Figures(gauges, numbers, idle, None, unavailable, coverage, why if 0 < coverage < 1 else None, doubts)
    return gpu._replace(
        figures=figures,
        held_seconds=sums.held_seconds,
        histogram={},
        days={},
        processes=[],
        timeline=None,
        steps=None,
        phases=[],
        waits=None if gpu.waits is None else sums.waits,
    )


def _was_used(sums: SegmentSums) -> bool:
    """Also if only in spells of under a second. A neighbour's work can reach over each of two boundaries."""
    return sums.lead_seconds is not None or sums.gauges.get(UTIL, _NO_SUMS)[1] / 100 > 2.0


def _idle(sums: SegmentSums) -> Idle:
    """Divides a segment's idle time by its own first and last use of the GPU."""
    if sums.lead_seconds is None:
        return Idle(middle=sums.idle_seconds) if _was_used(sums) else Idle(unused=sums.idle_seconds)
    startup = min(sums.idle_seconds, sums.lead_seconds)
    tail = min(sums.idle_seconds - startup, sums.quiet_seconds)
    return Idle(0.0, startup, sums.idle_seconds - startup - tail, tail)
