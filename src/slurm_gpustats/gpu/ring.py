"""Drains the driver's ring of samples into spans of job time.

The ring's timestamps have no dependable origin, so they serve only as a cursor and for spacing. The newest sample
cannot lie in the future, which ties them to our clock.
"""

from collections.abc import Callable

from slurm_gpustats.core.readings import Point, Reading, Span
from slurm_gpustats.gpu.device import GpuError

Samples = list[tuple[int, int]]  # microseconds, value
_USUAL_SPACING = 0.2
_SILENCE_SECONDS = 2.0


class Ring:
    def __init__(self, key: str, fetch: Callable[[int], Samples], read_point: Callable[[], float]) -> None:
        self._key, self._fetch, self._read_point = key, fetch, read_point
        self._cursor = 0
        self._offset: float | None = None
        self._spacing = _USUAL_SPACING
        self._until = 0.0

    def read(self, now: float) -> list[Reading]:
        try:
            samples = self._new_samples(now)
        except GpuError:
            samples = []
        readings = self._spans(samples, now) if samples else []
        # An idle card's ring can stay silent for minutes.
        if now - self._until > max(_SILENCE_SECONDS, 2 * self._spacing) or (not self._until and not samples):
            readings.append(Point(self._key, self._read_point()))
            self._until = now
        return readings

    def _new_samples(self, now: float) -> Samples:
        samples = sorted(sample for sample in self._fetch(self._cursor) if sample[0] > self._cursor)
        if not samples and self._cursor and now - self._until > _SILENCE_SECONDS:
            whole = sorted(self._fetch(0))
            if whole and whole[-1][0] < self._cursor:  # the ring's clock was set back
                self._cursor, self._offset = 0, None
                return whole
        return samples

    def _spans(self, samples: Samples, now: float) -> list[Reading]:
        if len(samples) > 2:
            middle = len(samples) // 2
            self._spacing = (samples[middle][0] - samples[middle - 1][0]) / 1e6 or self._spacing
        latest_offset = now - samples[-1][0] / 1e6
        if self._offset is None or not 0 <= latest_offset - self._offset <= _SILENCE_SECONDS + self._spacing:
            self._offset = latest_offset
        offset, longest = self._offset, max(1.5, 3 * self._spacing)
        self._cursor = samples[-1][0]

        spans: list[Reading] = []
        start = end = self._until
        held: int | None = None
        for stamp, value in samples:
            at = stamp / 1e6 + offset
            # The first mapping is good to one spacing, so an earlier sample may show the previous job.
            if at <= end or at < 2 * self._spacing:
                continue
            begins = end if at - end <= longest else at - self._spacing
            if value != held or begins != end:
                if held is not None:
                    spans.append(Span(self._key, start, end, held, "ring"))
                start, held = begins, value
            end = at
        if held is not None:
            spans.append(Span(self._key, start, end, held, "ring"))
            self._until = end
        return spans
