"""Replays a history in which every user takes the advice, run after run."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from slurm_gpustats.advice import limits
from slurm_gpustats.advice.like_runs import REMEMBERED_RUNS, kind_of_work
from slurm_gpustats.advice.limits import Margin, Outcome
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.settings.site import FindingSettings


class _Past(NamedTuple):
    """The little that is kept of each run, so that a year of them fits in memory."""

    submit: float
    end: float
    array: int | None
    node_hours: float
    completed: bool
    memory: Outcome
    time: Outcome


class _Follower:
    """A user who pastes the advice for one resource into a script after each run.

    After a run that really ran out, or when they really changed the limit, the history shows their own choice. They
    then have the lower of that and the advice, so their choice never saves a run from the advice.
    """

    def __init__(self, margin: Margin, most: float) -> None:
        self._margin, self._most = margin, most
        self._like: deque[Outcome] = deque(maxlen=REMEMBERED_RUNS)
        self._tasks: dict[int | None, list[tuple[Outcome, Outcome]]] = {}
        self._in_hand: list[Outcome] = []
        self._pasted: float | None = None
        self._own_limit: float | None = None
        self._really_ran_out = False

    def learn(self, real: Outcome, outcome: Outcome, array: int | None, is_last_task: bool) -> None:
        """Takes note of a run that has ended with this `outcome`. An array is advised on once its last task has."""
        self._like.append(outcome)
        self._tasks.setdefault(array, []).append((real, outcome))
        if array is None or is_last_task:
            tasks = self._tasks.pop(array)
            self._in_hand = [each for _, each in tasks]
            self._really_ran_out = any(each.ran_out for each, _ in tasks)
            self._pasted = outcome.limit if outcome.limit != real.limit else None
            self._own_limit = real.limit

    def limit_for(self, real: Outcome) -> float | None:
        """Returns the limit that the run would have had. One that really had none keeps none."""
        if self._in_hand:
            like = max(self._in_hand, list(self._like), key=len)
            self._pasted = limits.next_limit(limits.together(self._in_hand), like, self._margin) or self._pasted
            self._in_hand = []
        if not (real.limit and self._pasted):
            return real.limit
        is_own_choice = self._really_ran_out or real.limit != self._own_limit
        return min(self._pasted, real.limit if is_own_choice else self._most)


class _Tally:
    """The sums for one resource, over the runs that did all their work, had a limit, and whose use is known."""

    def __init__(self) -> None:
        self.runs = self.advised = self.would_run_out = 0
        self.held_before = self.held_after = self.slack_before = self.slack_after = 0.0

    def add(self, real: Outcome, limit: float | None, completed: bool, weight: float) -> bool:
        """Counts a run, and returns whether it did. One that was too short to count does so if it would run out."""
        runs_out = completed and _is_cut(real, limit)
        if not ((real.is_whole or runs_out) and real.limit and limit and real.used is not None):
            return False
        self.runs += 1
        self.advised += limit != real.limit
        self.would_run_out += runs_out
        self.held_before += real.limit * weight
        self.held_after += limit * weight
        self.slack_before += max(0.0, real.limit - real.used) * weight
        self.slack_after += max(0.0, limit - real.used) * weight
        return True

    def row(self, resource: str, unit: str) -> dict[str, Any]:
        return {
            "resource": resource,
            "runs": self.runs,
            "advised_runs": self.advised,
            "slack_unit": unit,
            "slack_before": self.slack_before if self.runs else None,
            "slack_after": self.slack_after if self.runs else None,
            "slack_before_percent": _percent(self.slack_before, self.held_before),
            "slack_after_percent": _percent(self.slack_after, self.held_after),
            "would_run_out_percent": _percent(self.would_run_out, self.runs),
            "advised_would_run_out_percent": _percent(self.would_run_out, self.advised),
        }


class Backtest(NamedTuple):
    rows: list[dict[str, Any]]
    """One for host memory, and one for time."""
    runs: int
    """How many count for either."""
    would_run_out_percent: float | None
    """The share of those runs that would have run out of either."""
    span: tuple[float, float] | None
    """From the first submission to the last end, or None if no run had ended."""


def backtest(runs: Iterable[ListedRun], settings: FindingSettings) -> Backtest:
    """Returns how the advice would have done on the runs with GPUs, or on all runs if none is known to have had any."""
    with_gpus: dict[object, list[_Past]] = {}
    without_gpus: dict[object, list[_Past]] = {}
    for run in runs:
        info = run.info
        if run.start is not None and run.end is not None and info.is_final and not info.is_interactive:
            family = (info.cluster, info.user or info.uid, kind_of_work(info) or (run.run_id,), run.gpu_count)
            outcomes = limits.memory_outcome(run, settings), limits.time_outcome(run, settings)
            node_hours = (info.node_count or 1) * (run.elapsed or 0.0) / 3600
            past = _Past(info.submit or run.start, run.end, info.array_job_id, node_hours, info.ran_whole, *outcomes)
            (with_gpus if run.gpu_count else without_gpus).setdefault(family, []).append(past)
    families = (with_gpus or without_gpus).values()
    pasts = [past for family in families for past in family]
    # Live advice stops at Slurm's limits. The highest that any job had stand in for those.
    most = [
        max((each(past).limit or 0.0 for past in pasts), default=0.0) for each in map(attrgetter, ("memory", "time"))
    ]
    memory, time, counted, ended = _Tally(), _Tally(), 0, 0
    for past, memory_limit, time_limit in (each for family in families for each in _replayed(family, *most)):
        counts = memory.add(past.memory, memory_limit, past.completed, past.node_hours / 2**30)
        counts |= time.add(past.time, time_limit, past.completed, 1 / 3600)
        counted += counts
        ended += counts and (_is_cut(past.memory, memory_limit) or _is_cut(past.time, time_limit))
    moments = [moment for past in pasts for moment in (past.submit, past.end)]
    rows = [memory.row("memory", "GiB-hours"), time.row("time", "hours")]
    return Backtest(rows, counted, _percent(ended, counted), (min(moments), max(moments)) if moments else None)


def _replayed(
    family: list[_Past], most_memory: float, most_time: float
) -> Iterator[tuple[_Past, float | None, float | None]]:
    """Yields each run of one user and kind of work, with the memory and the time that it would have had."""
    memory, time = _Follower(limits.MEMORY, most_memory), _Follower(limits.TIME, most_time)
    tasks_left = Counter(past.array for past in family)
    running: list[tuple[float, int, _Past, float | None, float | None]] = []
    for position, past in enumerate(sorted(family, key=lambda each: (each.submit, each.end))):
        while running and running[0][0] <= past.submit:
            _, _, over, memory_limit, time_limit = heapq.heappop(running)
            tasks_left[over.array] -= 1
            was_cut = _is_cut(over.memory, memory_limit) or _is_cut(over.time, time_limit)
            for follower, real, limit in ((memory, over.memory, memory_limit), (time, over.time, time_limit)):
                follower.learn(real, _under(real, limit, was_cut), over.array, not tasks_left[over.array])
        memory_limit, time_limit = memory.limit_for(past.memory), time.limit_for(past.time)
        heapq.heappush(running, (past.end, position, past, memory_limit, time_limit))
        yield past, memory_limit, time_limit


def _is_cut(real: Outcome, limit: float | None) -> bool:
    """Whether this limit would have ended the run sooner than its own did."""
    return limit is not None and limit < min(real.used or 0.0, real.limit or 0.0)


def _under(real: Outcome, limit: float | None, was_cut: bool) -> Outcome:
    """Returns what the run would have shown under this limit. One that is cut short does not show what it needs."""
    if _is_cut(real, limit):
        return Outcome(limit, limit, is_whole=False, ran_out=True)
    return Outcome(limit, real.used, real.is_whole and not was_cut, real.ran_out and (limit or 0) <= (real.limit or 0))


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
