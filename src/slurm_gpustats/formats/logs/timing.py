"""Gives each row its GPU and its span of time.

A round is one reading of all the GPUs, with a row for each. Where the file does not show the GPU or the time, the error
names the option that does.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from statistics import median
from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.formats.logs.layout import Row, RowReader
from slurm_gpustats.stats.accumulator import GAP_PERIODS, GAP_SECONDS

_SAMPLE_ROWS = 2000
_MOST_GPUS = 64
_MOST_ROWS_PER_STAMP = 10_000
_LONGEST_SECONDS = 5 * 365 * 86400.0
_BURST_SHARE = 0.25  # rows this much closer together than the rounds are one round


class Timed(NamedTuple):
    """A row, with its GPU and the span of time that it stands for."""

    gpu: str
    start: float
    end: float
    """Like `start`, in seconds since the first row."""
    row: Row


class Timing:
    """Iterates over a log's rows as `Timed`. The first rows decide the number of GPUs and the usual period."""

    def __init__(self, reader: RowReader, interval: float | None, gpus: int | None) -> None:
        self._reader, self._interval = reader, interval
        rows = iter(reader)
        sample = list(islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise InputError(reader.why_empty())
        self._rows = chain(sample, rows)
        self._first_time = sample[0].time
        if self._first_time is None and interval is None:
            raise InputError("it has no timestamps; give the seconds between readings, like --interval 1")
        self.notes: list[str] = []
        self._round_gap = 0.0
        self._gpus = gpus or 1
        if sample[0].gpu is None:
            self._count_gpus(sample, gpus)
        self._period = interval or self._usual_period(sample)
        self.origin = self._first_time if reader.stamps.dated else None

    def __iter__(self) -> Iterator[Timed]:
        named = self._named(self._rows)
        return self._by_interval(named, self._interval) if self._interval else self._by_stamps(named)

    def _named(self, rows: Iterator[Row]) -> Iterator[tuple[str, Row]]:
        """Pairs each row with its GPU. Without a column for that, the row's position in its round is used."""
        position, last_time, seen = 0, None, set[str]()
        for row in rows:
            gpu = row.gpu
            if gpu is None:
                # Starting each round afresh keeps a lost line from shifting all that follows.
                paused = self._round_gap and abs((row.time or 0) - (last_time or 0)) > self._round_gap
                position = 0 if row.after_header or paused else position % self._gpus
                gpu, position, last_time = str(position), position + 1, row.time
            if gpu not in seen:
                seen.add(gpu)
                if len(seen) > _MOST_GPUS:
                    raise InputError(
                        f"line {row.line} names more than {_MOST_GPUS} GPUs; check the header, or --columns"
                    )
            yield gpu, row

    def _by_interval(self, rows: Iterator[tuple[str, Row]], interval: float) -> Iterator[Timed]:
        """Gives each round one interval. A round ends when a GPU repeats, so a lost row shifts no GPU's times."""
        rounds, in_round = 0, set[str]()
        for gpu, row in rows:
            if gpu in in_round:
                rounds, in_round = rounds + 1, set()
            in_round.add(gpu)
            yield Timed(gpu, rounds * interval, (rounds + 1) * interval, row)

    def _by_stamps(self, rows: Iterator[tuple[str, Row]]) -> Iterator[Timed]:
        """Each row lasts until its GPU's next row, or for one period if a gap in the log follows it."""
        longest, waiting = max(GAP_SECONDS, GAP_PERIODS * self._period), dict[str, tuple[float, list[Row]]]()
        for gpu, row in rows:
            if row.time is None:
                raise InputError(f"from line {row.line} it has no timestamps; split the file, or give --interval")
            at = row.time - (self._first_time or 0.0)
            since, earlier = waiting.get(gpu) or (at, [])
            if at < since or not -longest < at < _LONGEST_SECONDS:
                cause = f"time runs backwards by {since - at:,.6g} s" if at < since else "time jumps by years"
                raise InputError(
                    f"{cause} at line {row.line}; sort or split the file, or ignore its times with --interval"
                )
            if at > since:
                yield from _spread(gpu, since, at if at - since <= longest else since + self._period, earlier)
                earlier = []
            elif len(earlier) > _MOST_ROWS_PER_STAMP:
                raise InputError(
                    f"time stands still at line {row.line}; give the seconds between readings with --interval"
                )
            earlier.append(row)
            waiting[gpu] = (at, earlier)
        for gpu, (since, earlier) in waiting.items():
            yield from _spread(gpu, since, since + self._period, earlier)

    def _usual_period(self, sample: list[Row]) -> float:
        named = list(self._named(iter(sample)))
        times = [row.time or 0.0 for gpu, row in named if gpu == named[0][0]]
        gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
        if not gaps and len(times) > 1 and times[-1] < times[0]:
            raise InputError(
                f"time runs backwards at line {sample[1].line}; sort the file, or ignore its times with --interval"
            )
        if not gaps or (self._reader.stamps.resolution >= 60 and len(set(times)) < len(times)):
            raise InputError(
                "its timestamps are too few or too coarse; give the seconds between readings with --interval"
            )
        return median(gaps)

    def _count_gpus(self, sample: list[Row], given: int | None) -> None:
        """Works out how many GPUs a log without an index column has, from repeated headers or bursts of rows."""
        gaps = [(later.time or 0) - (earlier.time or 0) for earlier, later in pairwise(sample)]
        widest = sorted(gaps)[len(gaps) - 1 - len(gaps) // _MOST_GPUS] if gaps else 0.0
        between_headers = _usual_run([row.after_header for row in sample[1:]])
        limits = [widest * _BURST_SHARE, median([gap for gap in gaps if gap > 0.05] or [0.0]) * _BURST_SHARE]
        limit = min((limit for limit in limits if limit), default=0.0)
        in_bursts = _usual_run([gap > limit for gap in gaps]) if limit else None
        if in_bursts and in_bursts > 1 and (not given or given == in_bursts):
            self._round_gap = limit
        if given:
            return
        if in_bursts and in_bursts > 1 and limit / _BURST_SHARE <= self._reader.stamps.resolution * 1.001:
            in_bursts, self._round_gap = None, 0.0  # it may as well be one GPU, read faster than the stamps tick
        # Bursts are the better sign: a restarted log also repeats its header, but with many rounds in between.
        count = in_bursts if self._first_time is not None and in_bursts else between_headers
        if count is None and self._first_time is not None and gaps and 10 * gaps.count(0.0) > len(gaps):
            raise InputError("rows share a timestamp and none names its GPU; say how many there are, like --gpus 1")
        if count is None and self._first_time is None:
            self.notes.append(
                "no column names the GPU, so all rows are taken as one GPU's; if there are more, give --gpus"
            )
        self._gpus = count or 1


def _usual_run(breaks: list[bool]) -> int | None:
    """The number of rows from one break to the next, or None unless it is nearly always the same."""
    positions = [-1, *(position for position, is_break in enumerate(breaks) if is_break)]
    lengths = Counter(later - earlier for earlier, later in pairwise(positions))
    if not lengths:
        return None
    length, times = lengths.most_common(1)[0]
    return length if times >= 0.7 * lengths.total() and length <= _MOST_GPUS // 4 else None


def _spread(gpu: str, start: float, end: float, rows: list[Row]) -> Iterator[Timed]:
    """Divides a span evenly among rows that share a timestamp."""
    step = (end - start) / len(rows)
    for position, row in enumerate(rows, 1):
        yield Timed(gpu, start + (position - 1) * step, end if position == len(rows) else start + position * step, row)
