"""Long stretches of low utilisation, which a job's mean can hide."""

import math
from itertools import groupby
from typing import NamedTuple

from slurm_gpustats.accounting.steps import is_unbroken, window_of
from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.findings.gpu_time import GpuTime, hours_of
from slurm_gpustats.findings.segment_times import SegmentTime, overlap
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.curves import mean_curve

_WINDOW_SECONDS = 30.0
_MOST_WINDOWS = 256
_IDLE_PERCENT = 2.0


class LowStretch(NamedTuple):
    from_seconds: float
    to_seconds: float
    util_percent: float
    gpu_hours: float


def low_stretches(run: Run, used: list[GpuTime], settings: FindingSettings) -> list[LowStretch]:
    """Finds long stretches of low utilisation in the timelines, the costliest first. Times count from the start."""
    if run.start is None or run.seen <= run.start:
        return []
    length = run.seen - run.start
    windows = min(_MOST_WINDOWS, math.ceil(length / _WINDOW_SECONDS))
    width, gpus = length / windows, [gpu_time.gpu for gpu_time in used]
    means = mean_curve(gpus, UTIL, run.start, run.seen, windows)
    shortest = max(settings.min_idle_seconds, length * settings.min_share_percent / 100)
    stretches = []

    def is_low_window(index: int) -> bool:
        mean = means[index] or 0.0
        return mean >= _IDLE_PERCENT and bool(is_underused(width * mean / 100, width, settings.low_utilization_percent))

    low_groups = [list(group) for is_low, group in groupby(range(windows), is_low_window) if is_low]
    long_groups = [indexes for indexes in low_groups if len(indexes) * width >= shortest]
    if not long_groups:
        return []
    # A window in which any GPU rests for a second is left out, since other findings count that as idle or stalled.
    lows = [mean_curve([gpu], UTIL, run.start, run.seen, windows, "min") for gpu in gpus if gpu.timeline]
    for indexes in long_groups:
        working = [means[index] or 0.0 for index in indexes if all(low[index] for low in lows)]
        if len(working) >= len(indexes) / 2:
            lost = underused_seconds(
                width * sum(working) / 100, width * len(working), settings.healthy_utilization_percent
            )
            hours = sum(gpu_time.hours(lost) for gpu_time in used)
            stretches.append(
                LowStretch(indexes[0] * width, (indexes[-1] + 1) * width, sum(working) / len(working), hours)
            )
    return sorted(stretches, key=lambda stretch: -stretch.gpu_hours)


def hours_in_segment(stretches: list[LowStretch], divided: SegmentTime, run: Run, settings: FindingSettings) -> float:
    """Returns a segment's part of the stretches' hours: by its times if it ran unbroken, and else by its figures."""
    segment, low, healthy = divided.segment, settings.low_utilization_percent, settings.healthy_utilization_percent
    if not is_unbroken(segment, run):
        parts = [each for each in divided.gpu_times.values() if is_underused(each.busy, each.working, low)]
        return hours_of(parts, lambda each: underused_seconds(each.busy, each.working, healthy))
    start, end = (moment - (run.start or 0.0) for moment in window_of(segment, run))
    shares = [hours * overlap((first, last), (start, end)) / (last - first) for first, last, _, hours in stretches]
    return sum(shares) if segment.gpus else 0.0
