"""Drains the driver's ring of samples into spans of job time.

The ring's timestamps have no dependable origin, so they serve only as a cursor and for spacing. They are tied to our
clock by taking the newest sample to be from the moment that it was fetched.
"""

from collections.abc import Callable

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.model.enums import ReadingSource
from slurm_gpustats.model.readings import Levels, Reading, RingGap, Span

Samples = list[tuple[int, int]]  # microseconds, value
_USUAL_SPACING = 0.2
_SILENCE_SECONDS = 2.0
_PROMISED_SECONDS = 10.0  # by nvml.h


def longest_period(samples: Samples) -> float:
    """The most seconds between reads that lose none of a ring's samples, with room for jitter and delays."""
    return max(_PROMISED_SECONDS, len(samples) * (_spacing_of(samples) or 0.0)) * 2 / 3


def _spacing_of(samples: Samples) -> float | None:
    """The seconds between samples: the shorter of the two middle gaps, since the ring may have paused in one."""
    middle = len(samples) // 2
    if len(samples) < 3:
        return None
    return min(samples[middle][0] - samples[middle - 1][0], samples[middle + 1][0] - samples[middle][0]) / 1e6


class Ring:
    """Reads one metric's ring. `fetch` returns the samples that are newer than a timestamp."""

    def __init__(self, key: str, fetch: Callable[[int], Samples], since: float = 0.0) -> None:
        self._key, self._fetch = key, fetch
        self._cursor = 0
        self._offset: float | None = None
        self._spacing = _USUAL_SPACING
        self._until = since

    def read(self, now: float) -> list[Reading]:
        try:
            samples = self._new_samples(now)
        except GpuError:
            samples = []
        readings = self._spans(samples, now) if samples else []
        # An idle card's ring can stay silent for minutes.
        if now - self._until > max(_SILENCE_SECONDS, 2 * self._spacing) or (not self._until and not samples):
            readings.append(RingGap(self._key))
            self._until = now
        return readings

    def _new_samples(self, now: float) -> Samples:
        samples = sorted([sample for sample in self._fetch(self._cursor) if sample[0] > self._cursor])
        if not samples and self._cursor and now - self._until > _SILENCE_SECONDS:
            whole = sorted(self._fetch(0))
            if whole and whole[-1][0] < self._cursor:  # the ring's clock was set back
                self._cursor, self._offset = 0, None
                return whole
        return samples

    def _spans(self, samples: Samples, now: float) -> list[Reading]:
        self._spacing = _spacing_of(samples) or self._spacing
        latest_offset = now - samples[-1][0] / 1e6
        if self._offset is None or not 0 <= latest_offset - self._offset <= _SILENCE_SECONDS + self._spacing:
            self._offset = latest_offset
        self._cursor = samples[-1][0]
        return self._second_means(samples, self._offset)

    def _second_means(self, samples: Samples, offset: float) -> list[Reading]:
        """Averages the samples into a span for each second.

        A span for each sample would be most of a sampler's work.
        """
        spans: list[Reading] = []
        levels: dict[int, float] = {}
        start = end = self._until
        area, longest = 0.0, max(1.5, 3 * self._spacing)
        # The offset to our clock may be out by one spacing, so the very first samples may show the previous job.
        earliest = 2 * self._spacing

        def close(until: float, its_area: float) -> None:
            if until > start:
                spans.append(
                    Span(self._key, start, until, round(its_area / (until - start), 3), ReadingSource.RING, False)
                )

        for stamp, value in samples:
            at = stamp / 1e6 + offset
            if at <= end or at < earliest:
                continue
            if value > 100:
                close(end, area)
                spans.append(Span(self._key, end, at, value, ReadingSource.RING))  # the accumulator drops it
                start, end, area = at, at, 0.0
                continue
            if at - end > longest:
                close(end, area)
                spans.append(RingGap(self._key))
                start, end, area = at - self._spacing, at - self._spacing, 0.0
            levels[value] = levels.get(value, 0.0) + at - end
            while at // 1 > start // 1:
                whole = start // 1 + 1 if start % 1 or end > start else at // 1
                close(whole, area + value * (whole - end))
                start, end, area = whole, whole, 0.0
            area, end = area + value * (at - end), at
        close(end, area)
        self._until = end
        return [*spans, Levels(self._key, levels)]
