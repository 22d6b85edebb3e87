"""Findings about the time before, between and after a GPU's uses."""

from functools import partial

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime, Lost, hours_of
from slurm_gpustats.findings.host_reason import NO_CAUSE, WITH_A_REASON
from slurm_gpustats.findings.loss_segments import hours_by_segment
from slurm_gpustats.findings.waiting import far_below_the_rest, name_of
from slurm_gpustats.findings.witnesses import by_step
from slurm_gpustats.units import duration, percent, plural, some

_MOSTLY_IDLE = Threshold("mostly_idle_percent", 25.0, "Of the job, in long gaps.")
_STALLED = Threshold("stall_percent", 15.0, "Of the time from first to last use, in recurring gaps.")
_FEWEST_STALLS = 5
_SHARE_OUT = "Share the work out evenly, or run it as separate jobs that each end when they are done."


def _mean_seconds(used: list[GpuTime], part: str) -> float:
    """The GPUs' mean time in one part of `Idle`: startup, middle or tail."""
    return sum(float(getattr(each.idle, part)) for each in used) / len(used)


def _percent(used: list[GpuTime], part: str) -> float:
    measured = hours_of(used, lambda each: each.measured)
    return 100 * hours_of(used, lambda each: getattr(each.idle, part)) / measured if measured else 0.0


def _matters(case: Case, part: str, least_percent: float) -> bool:
    is_large = _percent(case.used, part) >= least_percent > 0
    return is_large and _mean_seconds(case.used, part) >= case.settings.min_idle_seconds


def is_mostly_idle(case: Case) -> bool:
    """Whether the long gaps between uses that no finding has claimed are enough for `mostly_idle`."""
    return _matters(case, "middle", _MOSTLY_IDLE.of(case.settings))


def _mostly_idle(case: Case) -> Found | None:
    if not is_mostly_idle(case):
        return None
    shares = {part: _percent(case.used, part) for part in ("startup", "middle", "tail")}
    # If the gaps between uses are the largest part, the start-up and the tail count as two more gaps.
    included = list(shares) if shares["middle"] == max(shares.values()) else ["middle"]

    def lost(each: GpuTime) -> Lost:
        return Lost(**{part: getattr(each.idle, part) for part in included})

    evidence = {"idle_percent": sum(shares[part] for part in included)}
    return Found("warning", evidence, case.used, lost, hours_by_segment(lambda each: each.idle.middle))


def _mostly_idle_words(seen: Evidence) -> Words:
    return Words(
        f"The job was idle for {percent(seen['idle_percent'])} of its time, in long gaps between uses.",
        "Run the GPU parts as batch jobs of their own, and release the GPU in between.",
    )


MOSTLY_IDLE = Definition(
    "mostly_idle", "Mostly idle", _mostly_idle, _mostly_idle_words,
    means="Gaps of a minute or more between uses make up {mostly_idle_percent} of the job.",
    is_not="Raised for short pauses.",
    user_action="Run the GPU parts as batch jobs, and release the GPU in between.",
    loss=LossKind.IDLE, at_stake="The gaps; the start and end too, where the gaps are the largest part",
    thresholds=(_MOSTLY_IDLE,),
)  # fmt: skip


def _idle_end(part: str, case: Case) -> Found | None:
    """Finds a long start-up or tail. It names the GPUs that were idle then, if others worked meanwhile."""
    if not _matters(case, part, case.settings.min_share_percent):
        return None
    used, running = case.used, case.run.end is None
    evidence: Evidence = {"seconds": _mean_seconds(used, part), "percent": _percent(used, part), "running": running}
    longest = max(getattr(each.idle, part) for each in used)
    waited = [each for each in used if getattr(each.idle, part) >= longest / 2]
    if len(waited) < len(used):
        evidence |= {"only": [each.gpu.label for each in waited], "only_seconds": _mean_seconds(waited, part)}
    return Found("warning", evidence, used, lambda each: Lost(**{part: getattr(each.idle, part)}))


def _slow_start_words(seen: Evidence) -> Words:
    if "only" in seen:
        return Words(
            f"{some(seen['only'])} began only after {duration(seen['only_seconds'])}, while others worked.", _SHARE_OUT
        )
    return Words(
        f"Work began only after {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        NO_CAUSE,
    )


SLOW_START = Definition(
    "slow_start", "Slow start", partial(_idle_end, "startup"), _slow_start_words,
    means="Work began only after {min_idle_seconds} and {min_share_percent} of the job.",
    is_not="Time in the queue.",
    user_action=WITH_A_REASON,
    loss=LossKind.IDLE, at_stake="The start-up",
)  # fmt: skip


def _idle_tail_words(seen: Evidence) -> Words:
    if "only" in seen:
        return Words(
            f"{some(seen['only'])} did nothing for the last {duration(seen['only_seconds'])}, while others worked.",
            _SHARE_OUT,
        )
    if seen["running"]:
        return Words(
            f"Nothing has run for the last {duration(seen['seconds'])}.",
            "Check whether the job's output still moves. If it is done or hung, end the job.",
        )
    return Words(
        f"Nothing ran for the last {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        "Make the job exit when its GPU work ends, and move later steps to a job without GPUs.",
    )


IDLE_TAIL = Definition(
    "idle_tail", "Idle at the end", partial(_idle_end, "tail"), _idle_tail_words,
    means="Nothing ran for the last {min_idle_seconds} and {min_share_percent} of the job.",
    is_not="A hang: a job that was killed while it still held GPU memory is a possible hang.",
    user_action="Make the job exit when its GPU work ends, and move later steps to a job without GPUs.",
    loss=LossKind.IDLE, at_stake="The tail",
)  # fmt: skip


def _stalls(case: Case) -> Found | None:
    if not case.worked_enough:
        return None
    used = case.used
    stalled = hours_of(used, lambda each: each.paused + each.idle.middle)
    span = stalled + hours_of(used, lambda each: each.working)
    count, long_gaps = sum(each.number("short_gap_count") for each in used) / len(used), _mean_seconds(used, "middle")
    recurring = count >= _FEWEST_STALLS or long_gaps >= case.settings.min_idle_seconds
    if not recurring or 100 * stalled < _STALLED.of(case.settings) * span:
        return None
    mean_pause = sum(each.paused for each in used) / len(used) / count if count else None
    evidence: Evidence = {"percent": 100 * stalled / span, "pauses": round(count), "mean_pause_seconds": mean_pause}
    evidence["long_gap_seconds"] = long_gaps
    steady = far_below_the_rest(used, lambda each: each.paused + each.idle.middle, 0.25)
    works_on = all(each.working >= max(other.working for other in used) / 1.1 for each in steady)
    if works_on and len(used) > 2 and name_of(steady, used) and len(by_step(case.run, used)) == 1:
        evidence["odd_one_out"] = name_of(steady, used)
    return Found("warning", evidence, used, lambda each: Lost(middle=each.idle.middle, paused=each.paused))


def _stalls_words(seen: Evidence) -> Words:
    if odd_one := seen.get("odd_one_out"):
        return Words(
            f"{odd_one} worked on while the others paused, which cost {percent(seen['percent'])} of the GPUs' time: "
            "they may be waiting for it.",
            "Even out the work, and look for what that rank alone does, such as logging or checkpoints.",
        )
    gaps = (
        [f"{plural(seen['pauses'], 'pause')} of about {duration(seen['mean_pause_seconds'])}"] if seen["pauses"] else []
    )
    gaps += [f"{duration(seen['long_gap_seconds'])} in long gaps"] if seen["long_gap_seconds"] else []
    return Words(
        f"Work stopped for {percent(seen['percent'])} of the time: {', and '.join(gaps)}.",
        NO_CAUSE,
    )


STALLS = Definition(
    "stalls", "Stalls", _stalls, _stalls_words,
    means="Recurring gaps (five pauses, or {min_idle_seconds} of long ones) make up {stall_percent} of the time from "
    "first to last use.",
    is_not="Raised for one pause, or for suspended time.",
    user_action=WITH_A_REASON,
    loss=LossKind.IDLE, at_stake="The gaps", thresholds=(_STALLED,),
    hidden_by=("starved", "mostly_idle", "taking_turns"),
)  # fmt: skip
