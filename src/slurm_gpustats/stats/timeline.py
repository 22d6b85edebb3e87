"""A GPU's or a host's history in at most 512 buckets, which widen as the run grows, and its stored form.

The stored form is a header and, for each series, its name, its scale and rows of one byte per bucket: the means and,
for some, the minima and maxima. A byte counts 250ths of the scale; 255 is unknown. That is under 8 KiB.
"""

import math
import struct
from array import array
from typing import Final, NamedTuple

from slurm_gpustats.model.metrics import BANDWIDTH, MEMORY, POWER, SM_ACTIVITY, TEMPERATURE, UTIL

MAX_BUCKETS = 512
WITH_EXTREMES = (UTIL, MEMORY, POWER)
TIMELINE_KEYS = frozenset(
    {*WITH_EXTREMES, "memory_activity_percent", TEMPERATURE, SM_ACTIVITY, "tensor_activity_percent", BANDWIDTH}
)
_STEPS = 250
_UNKNOWN = 255
_FORMAT = 1
_LONGEST_SECONDS = 1e11  # some 3,000 years
_SINGLE: Final = "f"  # precise enough for 250ths, in half the memory
_HEADER = struct.Struct("<BddH")  # format, start, bucket width, buckets
_SERIES = struct.Struct("<BBd")  # length of the name, rows, scale

Row = list[float | None]


class Timeline(NamedTuple):
    """A stored timeline after decoding. `width` is the seconds in each bucket."""

    start: float
    width: float
    series: dict[str, tuple[float, list[bytes]]]
    """Each series' scale and rows, as stored."""

    @property
    def buckets(self) -> int:
        return max((len(rows[0]) for _, rows in self.series.values()), default=0)

    def row(self, key: str, statistic: str = "mean") -> Row:
        """Each bucket's mean, min or max, with None where it is unknown. Empty if that row was not kept."""
        scale, rows = self.series.get(key, (1.0, []))
        position = ("mean", "min", "max").index(statistic)
        steps = rows[position] if position < len(rows) else b""
        return [None if step == _UNKNOWN else step * scale / _STEPS for step in steps]


def decode_timeline(stored: bytes) -> Timeline:
    _, start, width, buckets = _HEADER.unpack_from(stored)
    offset, series = _HEADER.size, {}
    while offset < len(stored):
        name_length, row_count, scale = _SERIES.unpack_from(stored, offset)
        first = offset + _SERIES.size + name_length
        offset = first + row_count * buckets
        rows = [stored[row : row + buckets] for row in range(first, offset, buckets)]
        series[stored[first - name_length : first].decode()] = (scale, rows)
    return Timeline(start, width, series)


def is_sound(stored: bytes) -> bool:
    """Whether bytes from a file are a whole timeline, which every reader can then take on trust."""
    try:
        timeline, buckets = decode_timeline(stored), _HEADER.unpack_from(stored)[-1]
    except (struct.error, ValueError):
        return False
    return (
        abs(timeline.start) < _LONGEST_SECONDS
        and 1 <= timeline.width < _LONGEST_SECONDS
        and all(math.isfinite(scale) and set(map(len, rows)) == {buckets} for scale, rows in timeline.series.values())
    )


def shifted(stored: bytes, seconds: float) -> bytes:
    """The stored timeline, this much later."""
    version, start, *rest = _HEADER.unpack_from(stored)
    return _HEADER.pack(version, start + seconds, *rest) + stored[_HEADER.size :]


class _Buckets:
    """One series while it is built. Only the buckets that changed are encoded again at a checkpoint."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.seconds, self.sums = array(_SINGLE), array(_SINGLE)
        self.extremes = (array(_SINGLE), array(_SINGLE)) if key in WITH_EXTREMES else None
        # With a scale of 125, each step is half a percent, so whole and half percents are stored exactly.
        self.scale = 125.0 if key.endswith("_percent") else 1.0
        self.rows = [bytearray() for _ in range(3 if self.extremes else 1)]
        self.clean = 0  # how many of the first buckets are up to date in `rows`

    def add(self, index: int, value: float, seconds: float) -> None:
        while len(self.seconds) <= index:
            self.seconds.append(0.0)
            self.sums.append(0.0)
            if self.extremes:
                self.extremes[0].append(math.inf)
                self.extremes[1].append(-math.inf)
        self.seconds[index] += seconds
        self.sums[index] += value * seconds
        if self.extremes:
            lows, highs = self.extremes
            if value < lows[index]:
                lows[index] = value
            if value > highs[index]:
                highs[index] = value
        if value > self.scale:
            self.rescale(value)
        elif index < self.clean:
            self.clean = index

    def rescale(self, highest: float) -> None:
        self.scale, self.clean = highest * 1.25, 0

    def correct(self, index: int, difference: float, seconds: float) -> None:
        if index < len(self.seconds) and self.seconds[index]:
            self.sums[index] = max(0.0, self.sums[index] + difference * min(seconds, self.seconds[index]))
            self.add(index, self.sums[index] / self.seconds[index], 0.0)  # widens the extremes and the scale

    def widen(self) -> None:
        """Merges each pair of buckets into one."""
        pairs = [slice(index, index + 2) for index in range(0, len(self.seconds), 2)]
        self.seconds = array(_SINGLE, (sum(self.seconds[pair]) for pair in pairs))
        self.sums = array(_SINGLE, (sum(self.sums[pair]) for pair in pairs))
        if self.extremes:
            lows, highs = self.extremes
            self.extremes = (
                array(_SINGLE, (min(lows[p]) for p in pairs)),
                array(_SINGLE, (max(highs[p]) for p in pairs)),
            )
        self.clean = 0

    def encode(self, buckets: int) -> bytes:
        first = self.clean
        for row in self.rows:
            del row[first:]
        factor = _STEPS / self.scale
        for index in range(first, len(self.seconds)):
            seconds = self.seconds[index]
            self.rows[0].append(round(self.sums[index] / seconds * factor) if seconds else _UNKNOWN)
            if self.extremes:
                for row, values in zip(self.rows[1:], self.extremes, strict=True):
                    row.append(round(values[index] * factor) if seconds else _UNKNOWN)
        self.clean = len(self.seconds)
        padded = b"".join(row.ljust(buckets, bytes([_UNKNOWN])) for row in self.rows)
        return _SERIES.pack(len(self.key), len(self.rows), self.scale) + self.key.encode() + padded


class TimelineBuilder:
    def __init__(self) -> None:
        self._width = 1.0
        self._series: dict[str, _Buckets] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._series

    def series_until(self, key: str, end: float) -> tuple[_Buckets, float]:
        """A series and the width of its buckets, after widening them to reach `end`."""
        series = self._series.get(key) or self._series.setdefault(key, _Buckets(key))
        while end > self._width * MAX_BUCKETS:
            self._width *= 2
            for each in self._series.values():
                each.widen()
        return series, self._width

    def add(self, key: str, start: float, end: float, value: float) -> None:
        series, width = self.series_until(key, end)
        while start < end:
            index = int(start // width)
            stop = min(end, (index + 1) * width)
            series.add(index, value, stop - start)
            start = stop

    def correct(self, key: str, start: float, end: float, difference: float) -> None:
        """Adds `difference` to the values that have been counted from `start` to `end`."""
        for index in range(int(start // self._width), int(end // self._width) + 1):
            seconds = min(end, (index + 1) * self._width) - max(start, index * self._width)
            self._series[key].correct(index, difference, seconds)

    def resume(self, stored: bytes, at: float) -> None:
        saved = decode_timeline(stored)
        self._width = saved.width
        for key in saved.series:
            series = self._series[key] = _Buckets(key)
            for statistic in ("mean", "min", "max"):
                for index, value in enumerate(saved.row(key, statistic)):
                    if value is not None:
                        seconds = min(saved.width, at - index * saved.width) if statistic == "mean" else 0.0
                        series.add(index, value, max(0.0, seconds))

    def encode(self, start: float) -> bytes | None:
        buckets = max((len(series.seconds) for series in self._series.values()), default=0)
        if not buckets:
            return None
        header = _HEADER.pack(_FORMAT, start, self._width, buckets)
        return header + b"".join(series.encode(buckets) for series in self._series.values())
