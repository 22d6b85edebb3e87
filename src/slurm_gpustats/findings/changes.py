"""Findings about a job that changed as it ran."""

from itertools import accumulate, pairwise

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.units import duration, percent, size

_DROP = Threshold("drop_points", 30.0, "By which utilisation falls and stays down.")
_DROP_PARTS = 64
_FEWEST_DROP_PARTS = 7  # on either side: a tenth of the work
_LEAST_LOW_SHARE = 0.03  # a tenth of the work at 70% has at least this share of readings under that
_LASTING_SHARE = 0.85
_GROWTH = Threshold("memory_growth_percent", 10.0, "Of a GPU's memory, gained at a steady pace.")
_GROWTH_PARTS = 8
_SHORTEST_GROWTH_SECONDS = 600.0
_LAST_SHARES = (1.0, 0.5, 0.25)  # of the work, since growth can begin late
_MOST_UNEVEN = 3.0
_LEAST_WORK_PERCENT = 5.0
_LOOK = "Read the job's output at that time: a new stage, a cache that ran out, or a slower disk."
_FREE = "Look for tensors that are kept from step to step, such as losses in a list. Save a checkpoint in time."


def _working_span(run: Run, used: list[GpuTime]) -> tuple[float, float]:
    """The time from when all these GPUs had begun to when the first of them stopped."""
    start = (run.start or run.seen) + max(each.idle.startup for each in used)
    return start, max(start, run.seen - max(each.idle.tail for each in used))


def _is_high_throughout(gpu_time: GpuTime, settings: FindingSettings) -> bool:
    """Whether it has too few low readings for a fall. This spares most healthy jobs a look at their timelines."""
    levels, healthy = gpu_time.gpu.histogram, settings.healthy_utilization_percent
    low = sum(seconds for level, seconds in levels.items() if int(level) < healthy) - gpu_time.idle.total
    return bool(levels) and low < _LEAST_LOW_SHARE * gpu_time.working


def _utilization_drop(case: Case) -> Found | None:
    used, settings, least = case.used, case.settings, _DROP.of(case.settings)
    if not case.has_unexplained_work or any(each.gpu.figures.video_percent >= 1 for each in used):
        return None
    start, end = _working_span(case.run, used)
    if end - start < 2 * case.unpooled.min_idle_seconds or all(_is_high_throughout(each, settings) for each in used):
        return None
    curves = [[util or 0.0 for util in mean_curve([each.gpu], UTIL, start, end, _DROP_PARTS)] for each in used]
    # Parts in which any GPU rests are left to the findings on idle time.
    parts = enumerate(zip(*curves, strict=True))
    known = [(part, sum(utils) / len(utils)) for part, utils in parts if min(utils) >= _LEAST_WORK_PERCENT]
    utils, count = [util for _, util in known], len(known)
    sums, splits = list(accumulate(utils, initial=0.0)), range(_FEWEST_DROP_PARTS, count - _FEWEST_DROP_PARTS + 1)
    if not splits:
        return None
    split = max(splits, key=lambda at: sums[at] - at * sums[-1] / count)  # where the surplus over the mean peaks
    before, after = sums[split] / split, (sums[-1] - sums[split]) / (count - split)
    middle = (before + after) / 2
    sides = ([util > middle for util in utils[:split]], [util < middle for util in utils[split:]])
    if before - after < least or after >= settings.healthy_utilization_percent:
        return None
    width = (end - start) / _DROP_PARTS
    if min(split, count - split) * width < case.unpooled.min_idle_seconds:
        return None
    if any(sum(side) < _LASTING_SHARE * len(side) for side in sides):
        return None
    seconds = start + known[split][0] * width - (case.run.start or start)
    return Found("note", {"at_seconds": seconds, "before_percent": before, "after_percent": after})


def _utilization_drop_words(seen: Evidence) -> Words:
    before, after = percent(seen["before_percent"]), percent(seen["after_percent"])
    return Words(f"After {duration(seen['at_seconds'])}, utilisation fell from {before} to {after}.", _LOOK)


UTILIZATION_DROP = Definition(
    "utilization_drop", "Utilisation fell", _utilization_drop, _utilization_drop_words,
    means="Utilisation fell by {drop_points} points, to under {healthy_utilization_percent}, and stayed there for the "
    "last tenth of the work or more.",
    is_not="A fault, if the program went on to a lighter stage.", user_action=_LOOK,
    thresholds=(_DROP,), hidden_by=("mostly_idle", "taking_turns", "stalls"),
)  # fmt: skip


def _memory_growth(case: Case) -> Found | None:
    run, limit = case.run, case.run.info.time_limit_seconds
    growths = [growth for each in case.used if (growth := _growth(case, each))]
    if not growths:
        return None
    evidence = min(growths, key=lambda each: each["full_in_seconds"])
    seconds, elapsed = evidence["full_in_seconds"], run.elapsed or 0.0
    is_due = run.end is None and (not limit or elapsed + seconds < limit)
    if not is_due and seconds > elapsed:
        return None
    evidence |= {"running": run.end is None, "full_at": run.seen + seconds if is_due else None}
    return Found("warning" if is_due else "note", evidence)


def _growth(case: Case, gpu_time: GpuTime) -> Evidence | None:
    """Finds memory that rose in each of the last parts of the work. The pace is that of their later half."""
    gpu, total = gpu_time.gpu, gpu_time.number(MEMORY_TOTAL)
    least, gauge = _GROWTH.of(case.settings) / 100 * total, gpu.figures.gauges.get(MEMORY)
    if not (total and gauge) or (gauge.max or 0.0) - (gauge.mean or 0.0) < least / 4:
        return None
    if case.run.end is None and gpu_time.number("quiet_seconds") >= case.unpooled.min_idle_seconds:
        return None
    start, end = _working_span(case.run, [gpu_time])
    for seconds in (share * (end - start) for share in _LAST_SHARES):
        if seconds < _SHORTEST_GROWTH_SECONDS:
            break
        sizes = [each or 0.0 for each in mean_curve([gpu], MEMORY, end - seconds, end, _GROWTH_PARTS)]
        rises = [later - earlier for earlier, later in pairwise(sizes)]
        usual = sum(rises) / len(rises)
        is_steady = all(0 < usual / _MOST_UNEVEN <= rise <= usual * _MOST_UNEVEN for rise in rises)
        if not is_steady or usual * _GROWTH_PARTS < least:
            continue
        utils = mean_curve([gpu], UTIL, end - seconds, end, _GROWTH_PARTS)
        if any((each or 0.0) < _LEAST_WORK_PERCENT for each in utils):  # memory grows while a model is loaded, too
            continue
        rise = sum(rises[-_GROWTH_PARTS // 2 :]) / (_GROWTH_PARTS // 2)
        last, pace = min(gauge.max or total, sizes[-1] + rise / 2), rise * _GROWTH_PARTS / seconds
        first = max(0.0, sizes[0] - rises[0] / 2)
        evidence = {"gpu": gpu.label, "from_bytes": first, "to_bytes": last, "total_bytes": total, "seconds": seconds}
        return evidence | {"full_in_seconds": max(0.0, total - last) / pace}
    return None


def _memory_growth_words(seen: Evidence) -> Words:
    left = duration(seen["full_in_seconds"])
    when = f"will be full in about {left}" if seen["running"] else f"would have been full after another {left}"
    limit = ", which is after the job's time limit" if seen["running"] and not seen["full_at"] else ""
    return Words(
        f"The memory of {seen['gpu']} grew steadily from {size(seen['from_bytes'])} to {size(seen['to_bytes'])} in "
        f"{duration(seen['seconds'])}. At that pace its {size(seen['total_bytes'])} {when}{limit}.",
        _FREE,
    )


MEMORY_GROWTH = Definition(
    "memory_growth", "GPU memory keeps growing", _memory_growth, _memory_growth_words,
    means="Up to the end of its work, a GPU's memory grew steadily for 10 min or more, by {memory_growth_percent} of "
    "its size. At that pace it is full before the time limit, or in as long again as the job has run.",
    is_not="Certain: a cache can stop growing by itself.", user_action=_FREE, thresholds=(_GROWTH,),
)  # fmt: skip
