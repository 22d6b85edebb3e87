"""Time-weighted running statistics in constant memory."""

import math
from collections.abc import Mapping

from slurm_gpustats.model.enums import ReadingSource
from slurm_gpustats.model.figures import Gauge


class RunningGauge:
    """One metric's time-weighted mean and last value. Its extremes come only from `note_extreme`."""

    __slots__ = ("_seconds_by_source", "high", "last", "low", "seconds", "sum")

    def __init__(self) -> None:
        self.seconds = 0.0
        self.sum = 0.0
        self.low = math.inf
        self.high = -math.inf
        self.last: float | None = None
        self._seconds_by_source: dict[ReadingSource, float] = {}

    @classmethod
    def resumed(cls, saved: Gauge) -> "RunningGauge":
        gauge = cls()
        gauge.add(saved.mean or 0.0, saved.seconds, saved.source)
        gauge.low, gauge.high, gauge.last = saved.min or 0.0, saved.max or 0.0, saved.last
        return gauge

    def correct(self, difference: float, seconds: float, source: ReadingSource) -> None:
        """Changes the value of seconds that are already counted, and credits them to another source."""
        self.sum += difference * seconds
        by_source = self._seconds_by_source
        former = max(by_source, key=by_source.__getitem__)
        by_source[former] -= seconds
        by_source[source] = by_source.get(source, 0.0) + seconds

    def add(self, value: float, seconds: float, source: ReadingSource) -> None:
        self.seconds += seconds
        self.sum += value * seconds
        self.last = value
        self._seconds_by_source[source] = self._seconds_by_source.get(source, 0.0) + seconds

    def note_extreme(self, value: float) -> None:
        if value < self.low:
            self.low = value
        if value > self.high:
            self.high = value

    def result(self) -> Gauge | None:
        if self.seconds <= 0:
            return None
        mean = round(self.sum / self.seconds, 4)
        source = max(self._seconds_by_source, key=self._seconds_by_source.__getitem__)
        return Gauge(mean, min(self.low, mean), max(self.high, mean), self.seconds, source, last=self.last)


def percentile(histogram: Mapping[str, float], share: float) -> float | None:
    """The lowest value at or below which this share of the time was spent."""
    wanted, reached = share * sum(histogram.values()), 0.0
    for value in sorted(histogram, key=int):
        reached += histogram[value]
        if reached >= wanted - 1e-9:
            return float(value)
    return None


# Start, end, the seconds measured between them, and the mean.
Stretch = tuple[float, float, float, float]


class SecondMeans:
    """Regroups spans of any length into the means of whole seconds, on which idleness is defined."""

    def __init__(self) -> None:
        self._start = self._end = self._seconds = self._sum = 0.0

    def add(self, start: float, end: float, value: float) -> list[Stretch]:
        """The stretches that this span completes. Spans come in order and do not overlap."""
        done: list[Stretch] = []
        if self._seconds and start // 1 != self._start // 1:
            self._finish(done)
        boundary = start // 1 + 1
        self._fill(start, min(end, boundary), value)
        if end >= boundary:
            self._finish(done)
            last_boundary = end // 1
            if last_boundary > boundary:
                done.append((boundary, last_boundary, last_boundary - boundary, value))
            self._fill(last_boundary, end, value)
        return done

    def unfinished(self) -> Stretch | None:
        return (self._start, self._end, self._seconds, self._sum / self._seconds) if self._seconds else None

    def _fill(self, start: float, end: float, value: float) -> None:
        if not self._seconds:
            self._start = start
        self._end = end
        self._seconds += end - start
        self._sum += value * (end - start)

    def _finish(self, done: list[Stretch]) -> None:
        if stretch := self.unfinished():
            done.append(stretch)
        self._seconds = self._sum = 0.0
