"""Replays a history, advising each run from the like runs that had ended when it was submitted."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from slurm_gpustats.advice import limits
from slurm_gpustats.advice.like_runs import MOST_LIKE_RUNS, has_own_name
from slurm_gpustats.advice.limits import Outcome, next_limit
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.settings.site import FindingSettings

_MARGINS = {"memory": limits.MEMORY, "time": limits.TIME}


class _Past(NamedTuple):
    """The little that is kept of each run, so that a year of them fits in memory."""

    end: float
    submit: float
    array: int | None
    node_hours: float
    outcomes: tuple[Outcome, Outcome]


class _Tally:
    """The sums for one resource, over the runs that did all their work and whose use is known."""

    def __init__(self) -> None:
        self.runs = self.advised = self.would_run_out = 0
        self.held_before = self.held_after = self.slack_before = self.slack_after = 0.0

    def add(self, outcome: Outcome, advised: float | None, weight: float) -> bool:
        """Counts a run, and returns whether the advice would have ended it."""
        if not (outcome.is_whole and outcome.limit and outcome.used is not None):
            return False
        limit, runs_out = advised or outcome.limit, advised is not None and advised < min(outcome.used, outcome.limit)
        self.runs, self.advised = self.runs + 1, self.advised + (advised is not None)
        self.would_run_out += runs_out
        self.held_before += outcome.limit * weight
        self.held_after += limit * weight
        self.slack_before += max(0.0, outcome.limit - outcome.used) * weight
        self.slack_after += max(0.0, limit - outcome.used) * weight
        return runs_out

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
        }


class Backtest(NamedTuple):
    rows: list[dict[str, Any]]
    """One for host memory, and one for time."""
    runs: int
    would_run_out_percent: float | None
    """The share of those runs that would have run out of either."""


def backtest(runs: Iterable[ListedRun], settings: FindingSettings) -> Backtest:
    families: dict[object, list[_Past]] = {}
    for run in runs:
        info = run.info
        if run.start is not None and run.end is not None and info.is_final and not info.is_interactive:
            family = (info.cluster, info.uid, info.name, run.gpu_count) if has_own_name(run) else run.run_id
            outcomes = limits.memory_outcome(run, settings), limits.time_outcome(run, settings)
            node_hours = (info.node_count or 1) * (run.elapsed or 0.0) / 3600
            past = _Past(run.end, info.submit or run.start, info.array_job_id, node_hours, outcomes)
            families.setdefault(family, []).append(past)
    memory, time, counted, ended = _Tally(), _Tally(), 0, 0
    for family_runs in families.values():
        for past, advised in _advised(sorted(family_runs, key=lambda each: each.end)):
            out_of_memory = memory.add(past.outcomes[0], advised[0], past.node_hours / 2**30)
            ended += time.add(past.outcomes[1], advised[1], 1 / 3600) or out_of_memory
            counted += past.outcomes[1].is_whole
    return Backtest([memory.row("memory", "GiB-hours"), time.row("time", "hours")], counted, _percent(ended, counted))


def _advised(family: list[_Past]) -> Iterator[tuple[_Past, list[float | None]]]:
    """Each run of one user and name, with the limits that `sgpu advise --name` would have given it."""
    ends = [past.end for past in family]
    arrays: dict[int | None, list[_Past]] = {}
    for past in family:
        arrays.setdefault(past.array, []).append(past)
    known: dict[int, list[float | None]] = {}
    for past in family:
        ended = bisect_right(ends, past.submit)
        if ended not in known:
            array = family[ended - 1].array if ended else None
            like = arrays[array] if array else family[max(0, ended - MOST_LIKE_RUNS) : ended]
            is_over = bool(like) and like[-1].end <= past.submit
            known[ended] = [_limit(like, bool(array), index) if is_over else None for index in range(len(_MARGINS))]
        yield past, known[ended]


def _limit(like: list[_Past], is_array: bool, index: int) -> float | None:
    outcomes = [past.outcomes[index] for past in like]
    own = max(reversed(outcomes), key=lambda each: (each.ran_out, each.is_whole)) if is_array else outcomes[-1]
    return next_limit(own, outcomes, list(_MARGINS.values())[index])


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
