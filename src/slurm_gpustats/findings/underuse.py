"""Findings about the time between a GPU's first and last use. No lost hour is counted in two of them."""

from collections.abc import Sequence

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.findings.low_stretches import low_stretches
from slurm_gpustats.findings.waiting import far_below_the_rest, name_of, waiting_finding
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.timeline import MAX_BUCKETS

# The utilisations of GPUs that take turns add up to about 100%.
_TURNS_LOWEST_SUM, _TURNS_HIGHEST_SUM = 85.0, 115.0
_TURNS_SPREAD = 1.5
_QUICK_TURNS_SUM = 150.0
_LEAST_VARIANCE = 1.0  # below this, a timeline shows only its own rounding
_FEWEST_STALLS = 5


def underuse_findings(
    run: Run, used: list[GpuTime], together: list[GpuTime], hung_hours: float, settings: FindingSettings
) -> list[Finding]:
    """Finds stalls, and the likeliest cause of poor utilisation while the GPUs worked.

    `together` has the GPUs without the steps and phases in which only some of them worked. `hung_hours` of
    their working time have been put down to a hang.
    """
    if max(gpu_time.working + gpu_time.paused for gpu_time in used) < settings.min_working_seconds:
        return []
    if not hung_hours and (turns := _taking_turns(run, used, settings)):
        return [turns]
    found = _stalls(used, settings)
    if waiting := waiting_finding(used, hung_hours, settings):
        return [*found, waiting]
    if hung_hours:
        return found
    main = _imbalance(together, settings) or _low(run, used, settings) or _shallow(used, settings)
    return [*found, main] if main else found


def _taking_turns(run: Run, used: list[GpuTime], settings: FindingSettings) -> Finding | None:
    utils = [100 * gpu_time.busy / (gpu_time.working + gpu_time.paused or 1) for gpu_time in used]
    if (
        len(used) < 2
        or not _TURNS_LOWEST_SUM <= sum(utils) <= _TURNS_HIGHEST_SUM
        or max(utils) > _TURNS_SPREAD * min(utils)
    ):
        return None
    if any(gpu_time.works_on_video for gpu_time in used) or not _one_at_a_time(run, used):
        return None
    hours = sum(_beyond_healthy(gpu_time, gpu_time.working + gpu_time.paused, settings) for gpu_time in used)
    return Finding("taking_turns", "warning", hours, {"gpus": len(used), "sum_percent": sum(utils)})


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


def _stalls(used: list[GpuTime], settings: FindingSettings) -> list[Finding]:
    stalled = sum(gpu_time.hours(gpu_time.paused + gpu_time.idle.middle) for gpu_time in used)
    span = stalled + sum(gpu_time.hours(gpu_time.working) for gpu_time in used)
    count = sum(gpu_time.number("short_gap_count") for gpu_time in used) / len(used)
    long_gaps = sum(gpu_time.idle.middle for gpu_time in used) / len(used)
    recurring = count >= _FEWEST_STALLS or long_gaps >= settings.min_idle_seconds
    if not recurring or 100 * stalled < settings.stall_percent * span:
        return []
    mean_pause = sum(gpu_time.paused for gpu_time in used) / len(used) / count if count else None
    evidence = {"percent": 100 * stalled / span, "pauses": round(count), "mean_pause_seconds": mean_pause}
    steady = far_below_the_rest(used, lambda gpu_time: gpu_time.paused + gpu_time.idle.middle, 0.25)
    works_on = all(each.working >= max(other.working for other in used) / 1.1 for each in steady)
    odd_one = {"odd_one_out": name} if works_on and len(used) > 2 and (name := name_of(steady, used)) else {}
    return [Finding("stalls", "warning", stalled, evidence | {"long_gap_seconds": long_gaps} | odd_one)]


def _imbalance(used: list[GpuTime], settings: FindingSettings) -> Finding | None:
    """Compares the GPUs that the report's table shows as the busiest and the least busy, so that the two agree."""
    if len(used) < 2:
        return None
    least, *_, most = sorted(used, key=_mean)
    if most.util - least.util < settings.imbalance_points or not _mean(most) > _mean(least):
        return None
    hours = sum(gpu_time.hours(gpu_time.working) * max(0.0, 1 - gpu_time.util / most.util) for gpu_time in used)
    evidence = {"busiest": most.gpu.label, "highest_percent": most.util, "highest_mean_percent": _mean(most)}
    evidence |= {"least_busy": least.gpu.label, "lowest_percent": least.util, "lowest_mean_percent": _mean(least)}
    return Finding("imbalance", "warning", hours, evidence)


def _mean(gpu_time: GpuTime) -> float:
    return max(gpu_time.gpu.figures.mean(UTIL) or 0.0, gpu_time.gpu.figures.video_percent)


def _low(run: Run, used: list[GpuTime], settings: FindingSettings) -> Finding | None:
    """Finds low utilisation, over the whole run (perhaps for want of CPUs) or in long phases of it."""
    busy = [gpu_time.busy for gpu_time in used]
    util = _mean_while_working(used, busy)
    if is_underused(sum(busy), sum(gpu_time.working for gpu_time in used) or 1.0, settings.low_utilization_percent):
        hours = sum(_beyond_healthy(gpu_time, gpu_time.working, settings) for gpu_time in used)
        if busiest := _saturated_host(run, settings):
            return Finding("cpu_bound", "warning", hours, {"util_percent": util, **busiest})
        return Finding("low_utilization", "warning", hours, {"util_percent": util, "phases": []})
    # The timelines do not show the video engines, so a low phase may be one of encoding.
    if any(gpu_time.gpu.figures.video_percent >= 1 for gpu_time in used):
        return None
    phases = low_stretches(run, used, settings)
    if not phases:
        return None
    hours = sum(phase.gpu_hours for phase in phases)
    return Finding("low_utilization", "warning", hours, {"util_percent": util, "phases": [p._asdict() for p in phases]})


def _shallow(used: list[GpuTime], settings: FindingSettings) -> Finding | None:
    """Finds high utilisation with low SM activity: kernels ran, but on little of the chip."""
    means = [gpu_time.sm_activity for gpu_time in used]
    if None in means or any(gpu_time.works_on_video for gpu_time in used):
        return None
    active = [(mean or 0.0) / 100 * gpu_time.measured for gpu_time, mean in zip(used, means, strict=True)]
    util, activity = _mean_while_working(used, [gpu_time.busy for gpu_time in used]), _mean_while_working(used, active)
    if util < settings.healthy_utilization_percent or activity >= settings.shallow_sm_percent:
        return None
    working_hours = sum(gpu_time.hours(gpu_time.working) for gpu_time in used)
    hours = underused_seconds(working_hours * activity / 100, working_hours, settings.healthy_utilization_percent)
    return Finding("busy_but_shallow", "warning", hours, {"util_percent": util, "sm_activity_percent": activity})


def _saturated_host(run: Run, settings: FindingSettings) -> dict[str, float] | None:
    """Returns the evidence from the first node whose cores were nearly all busy, if there is one."""
    for node_run in run.node_runs:
        host = node_run.host
        if host.cores and host.cpu_seconds and host.cpu_measured_seconds:
            percent = 100 * host.cpu_seconds / host.cpu_measured_seconds / host.cores
            if percent >= settings.cpu_bound_percent:
                gpus = sum(gpu.node == node_run.node for gpu in run.gpus)
                return {"cpu_percent": percent, "cores": host.cores, "gpus_on_node": gpus}
    return None


def _mean_while_working(used: list[GpuTime], busy_seconds: list[float]) -> float:
    return min(100.0, 100 * sum(busy_seconds) / (sum(gpu_time.working for gpu_time in used) or 1))


def _beyond_healthy(gpu_time: GpuTime, seconds: float, settings: FindingSettings) -> float:
    """The hours that the same work would not have needed at a healthy utilisation."""
    return gpu_time.hours(max(0.0, underused_seconds(gpu_time.busy, seconds, settings.healthy_utilization_percent)))
