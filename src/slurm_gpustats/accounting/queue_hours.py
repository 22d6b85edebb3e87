"""Works out, for each day, how long jobs waited for GPUs, and how long other jobs held GPUs idle meanwhile."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from slurm_gpustats.model.calendar import Day
from slurm_gpustats.model.queue import DemandRow, rounded_wait
from slurm_gpustats.slurm import hostlist

Span = tuple[float, float]
Kind = tuple[str | None, str | None, str | None, int]
"""A cluster, a partition, a model and a size class."""


class Holding(NamedTuple):
    """One run's GPU-seconds on one day, with the run's times, which place them within the day."""

    day: str
    kind: Kind
    held: float
    idle: float
    idle_known: float
    start: float | None
    """None if the run has been pruned."""
    end: float
    startup: float
    """The idle seconds of the run's average GPU before its first use."""
    tail: float
    """The same, after its last use."""
    between: float
    """Its other idle seconds, whose times are not known."""
    nodes: str | None


class Waiting(NamedTuple):
    """One job's wait in the queue."""

    kind: Kind
    gpus: float
    start: float
    end: float
    outcome: str
    """started, cancelled or waiting."""


class _QueueTimes:
    """The times at which any job waited: a union of spans."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        for start, end in sorted(spans):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(end, self._ends[-1])
            else:
                self._starts.append(start)
                self._ends.append(end)
        self._before = [0.0, *accumulate(end - start for start, end in zip(self._starts, self._ends, strict=True))]

    def until(self, moment: float) -> float:
        """Returns how many of their seconds lie before this moment."""
        count = bisect_right(self._starts, moment)
        return self._before[count] - max(0.0, self._ends[count - 1] - moment) if count else 0.0


def demand_rows(days: list[Day], holdings: Iterable[Holding], waits: list[Waiting]) -> list[DemandRow]:
    """Returns a row for each day and kind of job. `days` must be in order.

    Idle time counts as `idle_while_waiting` while any job waits in the idle job's own partition.
    """
    sums: dict[tuple[str, Kind], dict[str, Any]] = {}

    def row(day: str, kind: Kind) -> dict[str, Any]:
        if (day, kind) not in sums:
            amounts = dict.fromkeys(("held", "idle", "idle_known", "waited_for", "idle_while_waiting"), 0.0)
            sums[day, kind] = amounts | {"cancelled": 0, "waits": {}, "nodes": set()}
        return sums[day, kind]

    spans: dict[object, list[Span]] = {}
    starts = [day.window[0] for day in days]
    for wait in waits:
        spans.setdefault(wait.kind[:2], []).append((wait.start, wait.end))
        for day in days[max(0, bisect_right(starts, wait.start) - 1) : bisect_right(starts, wait.end)]:
            _add_wait(row(day.name, wait.kind), wait, day.window)
    queues, by_name = {key: _QueueTimes(each) for key, each in spans.items()}, {day.name: day for day in days}
    for holding in holdings:
        if holding.day in by_name:
            _add_holding(row(holding.day, holding.kind), holding, by_name[holding.day], queues.get(holding.kind[:2]))
    for each in sums.values():
        each["nodes"] = hostlist.compress(hostlist.expand(",".join(each["nodes"])))
    return [
        DemandRow(day, *kind, **each)
        for (day, kind), each in sums.items()
        if each["held"] or each["waited_for"] or each["waits"]
    ]


def _add_wait(row: dict[str, Any], wait: Waiting, window: Span) -> None:
    row["waited_for"] += wait.gpus * max(0.0, min(wait.end, window[1]) - max(wait.start, window[0]))
    if window[0] <= wait.end < window[1]:
        if wait.outcome == "started":
            seconds = str(rounded_wait(round(wait.end - wait.start)))
            row["waits"][seconds] = row["waits"].get(seconds, 0) + 1
        row["cancelled"] += wait.outcome == "cancelled"


def _add_holding(row: dict[str, Any], holding: Holding, day: Day, queue: _QueueTimes | None) -> None:
    """Adds the part of the holding that lies in the day's window, which a report's start or end may cut."""
    start, end = day.start, day.end  # a pruned run is spread over the whole day
    if holding.start is not None:
        start, end = holding.start, max(holding.end, holding.start + 1e-3)
    first, last = max(start, day.start), min(end, day.end)
    in_window = max(0.0, min(last, day.window[1]) - max(first, day.window[0]))
    share = in_window / (last - first) if last > first else float(day.is_whole)
    row["held"] += holding.held * share
    row["idle_known"] += holding.idle_known * share
    row["nodes"].add(holding.nodes or "")
    if not holding.idle:
        return
    # Only the day's total of idle time is known. It is dealt out over the run's start-up, its tail and its whole
    # length. Each part is a start, an end and the share of that time that was idle.
    parts = [
        (first, min(last, start + holding.startup), 1.0),
        (max(first, end - holding.tail), last, 1.0),
        (first, last, holding.between / (end - start)),
    ]
    parts = [part for part in parts if part[1] > part[0] and part[2]] or [(day.start, day.end, 1.0)]
    scale = holding.idle / sum((stop - begin) * density for begin, stop, density in parts)
    for begin, stop, density in parts:
        begin, stop = max(begin, day.window[0]), min(stop, day.window[1])
        if stop > begin:
            row["idle"] += scale * density * (stop - begin)
            row["idle_while_waiting"] += scale * density * (queue.until(stop) - queue.until(begin)) if queue else 0.0
