"""The next limit for one resource, from what like runs used of it. `advise` and its back-test share this."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_gpustats.accounting.efficiency import memory_use, time_use
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.settings.site import FindingSettings

WORTH_LOWERING = 0.75
"""A request is changed only if it can shrink to this share."""
_AFTER_RUNNING_OUT = 2.0
_AFTER_RUNNING_OUT_IF_KNOWN = 1.25  # where a run with a higher limit has shown what is needed


class Outcome(NamedTuple):
    """How one run fared with one resource."""

    limit: float | None
    used: float | None
    is_whole: bool
    """Whether `used` is all that the work needs. Otherwise it needs at least that."""
    ran_out: bool = False


class Margin(NamedTuple):
    """The most that was used is multiplied by `factor + caution / runs`, and then `extra` is added."""

    factor: float
    caution: float
    extra: float
    rounded_up: Callable[[float], float]


def _up(amount: float, step: float) -> float:
    return math.ceil(amount / step) * step


MEMORY = Margin(1.15, 0.85, 2**28, lambda size: _up(size, 2**28 if size < 2**32 else 2**30))
TIME = Margin(1.2, 1.8, 300, lambda seconds: _up(seconds, 300 if seconds < 3600 else 900 if seconds < 36000 else 3600))
CORES = Margin(1.25, 0.5, 0.5, math.ceil)


def shows_its_needs(run: ListedRun, settings: FindingSettings) -> bool:
    """A job that was over in moments may have been a trial, and its peak can have fallen between two readings."""
    return run.info.ran_whole and (run.elapsed or 0.0) >= settings.min_working_seconds


def memory_outcome(run: ListedRun, settings: FindingSettings) -> Outcome:
    return Outcome(*memory_use(run), shows_its_needs(run, settings), run.info.ran_out_of_memory)


def time_outcome(run: ListedRun, settings: FindingSettings) -> Outcome:
    return Outcome(*time_use(run), shows_its_needs(run, settings), run.info.state == "TIMEOUT")


def next_limit(own: Outcome, like: Sequence[Outcome], margin: Margin) -> float | None:
    """The limit for the next run, or None to leave it. `own` is the outcome of the run in hand, and is among `like`."""
    if own.ran_out:
        return _needed(like, margin) if own.limit else None
    if not own.is_whole or own.used is None or not own.limit:
        return None
    needed = _needed(like, margin)
    return needed if needed <= WORTH_LOWERING * own.limit else None


def _needed(like: Sequence[Outcome], margin: Margin) -> float:
    whole = sorted(each.used for each in like if each.is_whole and each.used is not None)
    needs = []
    if whole:
        most = max(each.used or 0.0 for each in like)
        # Runs that differ much from each other will also differ much from the next.
        spread = (whole[-1] + margin.extra) / (whole[(len(whole) - 1) // 2] + margin.extra)
        needs.append(max(most, whole[-1] * (margin.factor + margin.caution / len(whole)) * spread**0.5) + margin.extra)
    if exhausted := max((each.limit or 0.0 for each in like if each.ran_out), default=0.0):
        is_known = any(each.is_whole and (each.used or 0.0) > exhausted for each in like)
        needs.append(exhausted * (_AFTER_RUNNING_OUT_IF_KNOWN if is_known else _AFTER_RUNNING_OUT))
    return margin.rounded_up(max(needs))
