"""The finding about GPUs that shared their work badly."""

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.division import working_together
from slurm_gpustats.findings.gpu_time import GpuTime, Lost
from slurm_gpustats.findings.waiting import name_of
from slurm_gpustats.findings.witnesses import by_step
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.stats.activity import BUSY_PERCENT
from slurm_gpustats.units import percent

_APART = Threshold("imbalance_points", 30.0, "Between the busiest GPU and the least busy.")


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
    slow = [each for each in used if each.util < BUSY_PERCENT]
    if not any(least in group and most in group for group in by_step(case.run, used)):
        evidence["separate_steps"] = True
    elif len(used) > 2 and name_of(slow, used):
        evidence["odd_one_out"] = name_of(slow, used)
    return Found("warning", evidence, used, lambda each: Lost(working=each.working * (1 - each.util / most.util)))


def _mean(gpu_time: GpuTime) -> float:
    return max(gpu_time.gpu.figures.mean(UTIL) or 0.0, gpu_time.gpu.figures.video_percent)


def _imbalance_words(seen: Evidence) -> Words:
    if odd_one := seen.get("odd_one_out"):
        return Words(
            f"{odd_one} worked at {percent(seen['lowest_percent'])} while the others read as busy, as GPUs do that "
            "spin in a collective: it may hold up the rest.",
            "Find what that rank waits for, or does alone.",
        )
    return Words(
        f"The work was uneven: {seen['busiest']} averaged {percent(seen['highest_mean_percent'])} and "
        f"{seen['least_busy']} {percent(seen['lowest_mean_percent'])}.",
        f"They ran separate steps, so look at the one on {seen['least_busy']}."
        if seen.get("separate_steps")
        else "Split data and layers evenly, and use one process for each GPU.",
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
