"""`stats.activity` for many rows at a time. A test holds its results to those of one row at a time."""

from typing import NamedTuple

import numpy as np

from slurm_gpustats.formats.logs.rows import Flags, Floats, Integers, run_starts
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.activity import BUSY_PERCENT, Activity
from slurm_gpustats.stats.idle import BLIP_SECONDS, Pauses


class Spans(NamedTuple):
    """One metric's values, each with its span of time. They are in order and do not overlap."""

    start: Floats
    end: Floats
    value: Floats

    def take(self, chosen: Flags | Integers) -> "Spans":
        if chosen.dtype == bool and chosen.all():
            return self
        return Spans(self.start[chosen], self.end[chosen], self.value[chosen])

    def cut(self, edges: Floats) -> tuple["Spans", Integers]:
        """The pieces that result from cutting at these times, and the position of the span that each is from."""
        edges = edges[edges > self.start[0]]
        # A stable sort is quick on parts that are in order already.
        order = np.argsort(np.append(self.start, edges), kind="stable")
        starts, owner = np.append(self.start, edges)[order], np.cumsum(order < len(self.start)) - 1
        ends = np.minimum(self.end[owner], np.append(starts[1:], np.inf))
        inside = starts < ends
        return Spans(starts, ends, self.value[owner]).take(inside), owner[inside]


def latest(values: Floats, before: float | None) -> Floats:
    """At each position, the last value so far that is not NaN, beginning with `before`."""
    filled = np.append(np.nan if before is None else before, values)
    return filled[np.maximum.accumulate(np.where(np.isnan(filled), 0, np.arange(len(filled))))[1:]]


class BulkActivity(Activity):
    def __init__(self, origin: float, settings: Settings) -> None:
        super().__init__(origin, settings)
        # The last second so far, which later rows may add to: its start, end, seconds measured and sum.
        self._open_second: list[Floats] = [np.empty(0)] * 4

    def add_utilisations(self, spans: Spans, video: Floats) -> Flags:
        """Returns whether the GPU was in use in each span. `video` is the busier video engine's percentage."""
        levels = np.bincount(np.rint(spans.value).astype(int), spans.end - spans.start)
        self.add_levels({int(percent): float(levels[percent]) for percent in np.flatnonzero(levels)})
        self._add_seconds(spans, video)
        return np.maximum(spans.value, video) >= self._threshold

    def close(self) -> None:
        """Counts the last second. No rows may follow."""
        for start, end, measured, total in zip(*(part.tolist() for part in self._open_second), strict=True):
            self._classify((start, end, measured, total / measured), self._tracker, self._days)

    def add_powers(self, power: Spans, limit: Floats, utilisation: Spans) -> None:
        """Counts energy and waiting. Each power reading goes with the utilisation since the one before."""
        group, seconds = np.searchsorted(power.end, utilisation.end), utilisation.end - utilisation.start
        group, groups = np.append(0, group), len(power.end) + 1
        sums = np.bincount(group, np.append(self._recent_sum, utilisation.value * seconds), groups)
        measured = np.bincount(group, np.append(self._recent_seconds, seconds), groups)
        self._recent_sum, self._recent_seconds = float(sums[-1]), float(measured[-1])
        if not len(power.end):
            return
        percent = sums[:-1] / np.where(measured[:-1] > 0, measured[:-1], np.nan)
        if len(known := percent[~np.isnan(percent)]):
            self.recent_percent = float(known[-1])
        self._add_waits(power, (percent >= BUSY_PERCENT) & (power.value < limit * self._low_power))
        for day in self._calendar.days(self._origin + power.start[0], self._origin + power.end[-1]):
            start, end = (np.clip(at, day.start - self._origin, day.end - self._origin) for at in power[:2])
            if (end > start).any():
                self._energy[day.name] = self._energy.get(day.name, 0.0) + float((power.value * (end - start)).sum())

    def _add_waits(self, power: Spans, is_waiting: Flags) -> None:
        seconds = np.where(is_waiting, power.end - power.start, 0.0)
        breaks = ~is_waiting | (power.start > np.append(self._power_until, power.end[:-1]) + 1)
        waits = np.bincount(np.append(0, np.cumsum(breaks)), np.append(self._waiting_now, seconds))
        self.waiting_seconds += float(seconds.sum())
        self.longest_wait = max(self.longest_wait, float(waits.max()))
        self._waiting_now, self._power_until = float(waits[-1]), float(power.end[-1])

    def _add_seconds(self, spans: Spans, video: Floats) -> None:
        """Regroups the spans as `SecondMeans` does: the whole seconds inside a long span stay one stretch."""
        pieces, owner = spans.cut(np.append(np.floor(spans.start) + 1, np.floor(spans.end)))
        lengths = pieces.end - pieces.start
        new = (pieces.start, pieces.end, lengths, pieces.value * lengths)
        owner = np.append(np.full(len(self._open_second[0]), -1), owner)
        start, end, measured, total = map(np.append, self._open_second, new)
        first = run_starts(np.floor(start))
        last = np.append(first[1:], len(start)) - 1
        parts = [start[first], end[last], np.add.reduceat(measured, first), np.add.reduceat(total, first)]
        is_whole = parts[1] >= np.floor(parts[0]) + 1
        done = len(first) if is_whole[-1] else len(first) - 1
        self._open_second = [part[done:] for part in parts]
        start, end, measured, total = (part[:done] for part in parts)
        # A second that a gap cuts short is judged when the next row comes.
        judged_with = (owner[last] + ~is_whole)[:done]
        if done:
            in_use = np.maximum(total / measured, video[judged_with]) >= self._threshold
            self._add_stretches(Spans(start, end, total / measured), measured, in_use)

    def _add_stretches(self, stretches: Spans, measured: Floats, in_use: Flags) -> None:
        start = self._origin + stretches.start
        for day in self._calendar.days(start[0], start[-1] + measured[-1] + 1):
            today = np.clip(np.minimum(day.end - start, measured) - np.maximum(day.start - start, 0), 0, None)
            if today.any():
                sums = self._days.setdefault(day.name, [0.0, 0.0])
                sums[0] += float(today.sum())
                sums[1] += float((today * stretches.value).sum()) / 100
            uses = np.flatnonzero(in_use & (day.start <= start) & (start < day.end))
            quiet_so_far = np.cumsum(np.where(in_use, 0.0, today))
            pauses = np.diff(quiet_so_far[uses], prepend=0.0, append=quiet_so_far[-1])
            self._add_uses(day.name, stretches.take(uses), measured[uses], pauses)

    def _add_uses(self, day: str, uses: Spans, busy: Floats, pauses: Floats) -> None:
        """`pauses` has the quiet time before each use, and after the last.

        Only uses near either end can turn out to be blips, so all between them are added as one.
        """
        tracker, count = self._tracker, len(busy)
        head = int(np.searchsorted(np.cumsum(busy), BLIP_SECONDS)) + 1
        tail = count - int(np.searchsorted(np.cumsum(busy[::-1]), BLIP_SECONDS)) - 1
        position = 0
        while position <= count:
            if position == head < tail:
                inner = pauses[head:tail][pauses[head:tail] > 0]
                short = inner[inner < tracker.shortest_idle]
                between = Pauses(float(inner.sum()), len(short), float(short.sum()))
                tracker.prolong_work(day, float(uses.end[tail - 1]), float(busy[head:tail].sum()), between)
                position = tail
            if pauses[position]:
                tracker.add_quiet(day, float(pauses[position]))
            if position < count:
                tracker.add_use(float(uses.start[position]), float(uses.end[position]), float(busy[position]))
            position += 1
