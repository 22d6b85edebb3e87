"""Findings about GPUs that shared their work badly."""

from collections.abc import Sequence

from slurm_gpustats.accounting.underuse import underused_seconds
from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.division import working_together
from slurm_gpustats.findings.gpu_time import GpuTime, Lost
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.timeline import MAX_BUCKETS
from slurm_gpustats.units import percent

_APART = Threshold("imbalance_points", 30.0, "Between the busiest GPU and the least busy.")
# The utilisations of GPUs that take turns add up to about 100%.
_TURNS_LOWEST_SUM, _TURNS_HIGHEST_SUM = 85.0, 115.0
_TURNS_SPREAD = 1.5
_QUICK_TURNS_SUM = 150.0
_LEAST_VARIANCE = 1.0  # below this, a timeline shows only its own rounding


def _taking_turns(case: Case) -> Found | None:
    used, healthy = case.used, case.settings.healthy_utilization_percent
    if len(used) < 2 or not case.has_unexplained_work or any(each.works_on_video for each in used):
        return None
    utils = [100 * each.busy / (each.working + each.paused or 1) for each in used]
    adds_up = _TURNS_LOWEST_SUM <= sum(utils) <= _TURNS_HIGHEST_SUM
    if not adds_up or max(utils) > _TURNS_SPREAD * min(utils) or not _one_at_a_time(case.run, used):
        return None

    def lost(each: GpuTime) -> Lost:
        seconds = underused_seconds(each.busy, each.working + each.paused, healthy)
        return Lost(paused=min(seconds, each.paused), working=max(0.0, seconds - each.paused))

    return Found("warning", {"gpus": len(used), "sum_percent": sum(utils)}, used, lost)


def _one_at_a_time(run: Run, used: list[GpuTime]) -> bool:
    """Whether the readings show that one GPU works while the others wait.

    Means that add up to 100% do not prove it: GPUs that all work together for a part of the time give the same.
    """
    # Turns that are shorter than the driver's samples show as readings that never rise far above each GPU's share.
    if sum(gpu_time.gpu.figures.gauges[UTIL].p95 or 100.0 for gpu_time in used) <= _QUICK_TURNS_SUM:
        return True
    # Longer turns show in the timelines: each GPU's load varies, but their sum stays level.
    curves = [mean_curve([gpu_time.gpu], UTIL, run.start or 0.0, run.seen, MAX_BUCKETS) for gpu_time in used]
    moments = [[value or 0.0 for value in values] for values in zip(*curves, strict=True) if None not in values]
    working = [values for values in moments if sum(values) >= _TURNS_LOWEST_SUM / 2]
    if len(working) < 2 or sum(map(sum, working)) / len(working) > _QUICK_TURNS_SUM:
        return False
    of_each = sum(_variance(curve) for curve in zip(*working, strict=True))
    return of_each > _LEAST_VARIANCE and _variance(list(map(sum, working))) < of_each / 4


def _variance(values: Sequence[float]) -> float:
    """The population variance. Importing `statistics` for it would add a tenth to the time of `sgpu JOBID`."""
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values) / len(values)


def _taking_turns_words(seen: Evidence) -> Words:
    return Words(
        f"The {seen['gpus']} GPUs add up to {percent(seen['sum_percent'])}: they seem to take turns, as the layers of "
        "a split model do.",
        "Keep them all busy with pipeline parallelism (micro-batches), tensor parallelism or FSDP.",
    )


TAKING_TURNS = Definition(
    "taking_turns", "GPUs take turns", _taking_turns, _taking_turns_words,
    means="Several GPUs, about equally busy (within 1.5 times), add up to 85 to 115%, and their readings or timelines "
    "show that one works while the others wait.",
    is_not="A sign that one GPU would do: the model may not fit it.",
    user_action="Use pipeline parallelism with micro-batches, tensor parallelism or FSDP.",
    loss=LossKind.UNDERUSE, at_stake="Those beyond what the work would take at {healthy_utilization_percent}",
    hidden_by=("mostly_idle",),
)  # fmt: skip


def _imbalance(case: Case) -> Found | None:
    """Compares the GPUs that the report's table shows as the busiest and the least busy, so that the two agree."""
    used = working_together(case.used, case.division.lopsided, case.settings)
    if len(used) < 2 or not case.has_unexplained_work:
        return None
    least, *_, most = sorted(used, key=_mean)
    if most.util - least.util < _APART.of(case.settings) or not _mean(most) > _mean(least):
        return None
    evidence = {"busiest": most.gpu.label, "highest_percent": most.util, "highest_mean_percent": _mean(most)}
    evidence |= {"least_busy": least.gpu.label, "lowest_percent": least.util, "lowest_mean_percent": _mean(least)}
    return Found("warning", evidence, used, lambda each: Lost(working=each.working * (1 - each.util / most.util)))


def _mean(gpu_time: GpuTime) -> float:
    return max(gpu_time.gpu.figures.mean(UTIL) or 0.0, gpu_time.gpu.figures.video_percent)


def _imbalance_words(seen: Evidence) -> Words:
    return Words(
        f"The work was uneven: {seen['busiest']} averaged {percent(seen['highest_mean_percent'])} and "
        f"{seen['least_busy']} {percent(seen['lowest_mean_percent'])}.",
        "Split data and layers evenly, and use one process for each GPU.",
    )


IMBALANCE = Definition(
    "imbalance", "Uneven work", _imbalance, _imbalance_words,
    means="The busiest and the least busy GPU differ by {imbalance_points} points of utilisation while they work, and "
    "their means over the job rank them the same way.",
    is_not="Raised for GPUs that were never used.",
    user_action="Split data and layers evenly, with one process for each GPU.",
    loss=LossKind.UNDERUSE, at_stake="What the others lack against the busiest",
    thresholds=(_APART,), hidden_by=("mostly_idle", "taking_turns"),
)  # fmt: skip
