"""The next limit for one resource, from what like runs used of it. `advise` and its back-test share this."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_gpustats.accounting.efficiency import memory_use, time_use
from slurm_gpustats.findings.request import is_waiting_for_work
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.settings.site import FindingSettings

WORTH_LOWERING = 0.75
"""A request is changed only if it can shrink to this share."""
# A request says what its owner expects, which past runs cannot: the next may be the real thing after a trial.
_SHARE_OF_HIGHEST_REQUEST = 0.5
_AFTER_RUNNING_OUT = 2.0
RUNS_TO_UNDO_A_RAISE = 3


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
    least: float
    """No request is lowered below this."""
    rounded_up: Callable[[float], float]


def _up(amount: float, step: float) -> float:
    return math.ceil(amount / step) * step


MEMORY = Margin(1.5, 3.0, 2**28, 2**30, lambda size: _up(size, 2**28 if size < 2**32 else 2**30))
TIME = Margin(
    2.0, 30.0, 300, 7200, lambda seconds: _up(seconds, 300 if seconds < 3600 else 900 if seconds < 36000 else 3600)
)
CORES = Margin(1.25, 0.5, 0.5, 1, math.ceil)


def shows_its_needs(run: ListedRun, settings: FindingSettings) -> bool:
    """A job that was over in moments may have been a trial, and its peak can have fallen between two readings."""
    return run.info.ran_whole and (run.elapsed or 0.0) >= settings.min_working_seconds


def memory_outcome(run: ListedRun, settings: FindingSettings) -> Outcome:
    """Returns the run's use of one node's memory. File cache that it read again counts, since it is slow without."""
    limit, used = memory_use(run)
    if used is not None and run.host.cache_reread_bytes:
        used = max(used, min(used + run.host.cache_reread_bytes, run.host.memory_peak_bytes or math.inf))
    return Outcome(limit, used, shows_its_needs(run, settings), run.info.ran_out_of_memory)


def time_outcome(run: ListedRun, settings: FindingSettings) -> Outcome:
    """Returns the run's use of its time. A server or a notebook fills any limit, so it has not run out."""
    ran_out = run.info.state == "TIMEOUT" and not is_waiting_for_work(run)
    return Outcome(*time_use(run), shows_its_needs(run, settings), ran_out)


def together(tasks: Sequence[Outcome]) -> Outcome:
    """Returns the outcome of an array, whose tasks share one request and so must all fit it."""
    used = [each.used for each in tasks if each.used is not None]
    return Outcome(
        max(each.limit or 0.0 for each in tasks) or None,
        max(used) if len(used) == len(tasks) else None,
        all(each.is_whole for each in tasks),
        any(each.ran_out for each in tasks),
    )


def next_limit(own: Outcome, like: Sequence[Outcome], margin: Margin) -> float | None:
    """Returns the limit for the next run, or None to leave it. `own` is the run in hand, and is among `like`."""
    if not own.limit:
        return None
    highest = max(own.limit, *(each.limit or 0.0 for each in like))
    if own.ran_out:
        return margin.rounded_up(max(_AFTER_RUNNING_OUT * own.limit, highest))
    if not own.is_whole or own.used is None:
        return None
    # Memory is left raised, since the peak that killed a job can fall between two readings of the others.
    if margin is TIME and (earlier := _before_needless_raise(own.limit, like)):
        return earlier
    need = needed(like, margin)
    if own.used * margin.factor > own.limit:
        return min(need, highest) if _may_have_been_lowered(own.limit, like, margin) else None
    lowered = margin.rounded_up(max(need, _SHARE_OF_HIGHEST_REQUEST * highest))
    return lowered if lowered <= WORTH_LOWERING * own.limit else None


def _may_have_been_lowered(limit: float, like: Sequence[Outcome], margin: Margin) -> bool:
    """Whether advice can have led to this limit from a higher one. If not, the user chose it for a smaller task."""
    higher = [each.used or 0.0 for each in like if (each.limit or 0.0) > limit]
    return bool(higher) and max(higher) * margin.factor <= limit


def _before_needless_raise(limit: float, like: Sequence[Outcome]) -> float | None:
    """Returns the time that a run ran out of, if that was doubled and no other run has come near it."""
    earlier = max((each.limit or 0.0 for each in like if each.ran_out), default=0.0)
    was_doubled = earlier < limit <= TIME.rounded_up(_AFTER_RUNNING_OUT * earlier)
    runs_since = sum(each.is_whole and (each.limit or 0.0) > earlier for each in like)
    longest = max(each.used or 0.0 for each in like if not each.ran_out)
    is_needless = was_doubled and runs_since >= RUNS_TO_UNDO_A_RAISE and longest <= WORTH_LOWERING * earlier
    return earlier if is_needless else None


def needed(like: Sequence[Outcome], margin: Margin) -> float:
    """Returns what the next run is unlikely to pass. One of `like` must be whole, with a known use."""
    used = sorted(each.used for each in like if each.used is not None)
    whole = sum(each.is_whole and each.used is not None for each in like)
    # Runs that differ much from each other will also differ much from the next.
    spread = (used[-1] + margin.extra) / (used[(len(used) - 1) // 2] + margin.extra)
    with_room = used[-1] * (margin.factor + margin.caution / whole) * spread**0.5 + margin.extra
    exhausted = max((each.limit or 0.0 for each in like if each.ran_out), default=0.0)
    return margin.rounded_up(max(with_room, _AFTER_RUNNING_OUT * exhausted, margin.least))
