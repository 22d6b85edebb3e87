"""Long stretches of low utilisation, which a job's mean can hide."""

import math
from itertools import groupby
from typing import NamedTuple

from slurm_gpustats.analysis.curves import mean_curve
from slurm_gpustats.analysis.findings.worker import Worker
from slurm_gpustats.core.metrics import UTIL
from slurm_gpustats.core.records import Job
from slurm_gpustats.core.settings import FindingSettings

_WINDOW_SECONDS = 30.0
_MOST_WINDOWS = 256


class LowPhase(NamedTuple):
    from_seconds: float
    to_seconds: float
    util_percent: float
    gpu_hours: float


def low_phases(job: Job, used: list[Worker], settings: FindingSettings) -> list[LowPhase]:
    if job.start is None or job.seen <= job.start:
        return []
    length = job.seen - job.start
    windows = min(_MOST_WINDOWS, math.ceil(length / _WINDOW_SECONDS))
    width, gpus = length / windows, [worker.gpu for worker in used]
    means = mean_curve(gpus, UTIL, job.start, job.seen, windows)
    # A window with a second of rest in it is left out: its hours are idle or stalled ones.
    lows = mean_curve(gpus, UTIL, job.start, job.seen, windows, "min")
    shortest = max(settings.min_idle_seconds, length * settings.min_share_percent / 100)
    phases = []
    for is_low, group in groupby(range(windows), lambda i: 2 <= (means[i] or 0) < settings.low_utilization_percent):
        indexes = list(group)
        working = [means[index] or 0.0 for index in indexes if lows[index]]
        if is_low and len(indexes) * width >= shortest and len(working) >= len(indexes) / 2:
            lost = sum(1 - util / settings.healthy_utilization_percent for util in working) * width
            hours = sum(worker.hours(lost) for worker in used)
            phases.append(LowPhase(indexes[0] * width, (indexes[-1] + 1) * width, sum(working) / len(working), hours))
    return sorted(phases, key=lambda phase: -phase.gpu_hours)
