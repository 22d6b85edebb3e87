"""Divides one GPU's readings among a run's steps, or among its phases, as they come. Times are seconds into the run."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from slurm_gpustats.model.metrics import MEMORY, POWER, PROCESS_MEMORY
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.segments import NOBODY, GpuSegment, SegmentSums
from slurm_gpustats.model.waits import Waits, added_waits
from slurm_gpustats.stats.idle import IdleResult, IdleTracker

BOUNDARY_SECONDS = 1.0
"""How closely a segment's start and end are known."""
_MOST_SPELLS = 1000


class Counted(NamedTuple):
    """What the accumulator has counted since it was last asked."""

    spans: list[tuple[str, float, float, float]]
    """A gauge's key, the start, the end and the mean."""
    corrections: list[tuple[str, float, float, float]]
    """The same, with a difference in place of the mean."""
    stretches: list[tuple[float, float, float, bool, float]]
    """The start, the end, the seconds measured between them, whether the GPU was in use, and its utilisation."""
    low_power: list[tuple[float, float]]
    """When it read busy at low power."""
    waits: list[tuple[float, float, Waits]]
    """The waits that have been given a reason since, each with its start and end. They trail the readings."""
    is_suspended: bool = False


class Spell(NamedTuple):
    """An unbroken time for which a GPU belongs to one segment."""

    start: float
    end: float
    label: str
    overlapping: frozenset[str] = frozenset()
    """The steps on the GPU, if there were several."""


class Division(Protocol):
    """A run's steps, or its phases."""

    def is_settled(self, until: float, now: float) -> bool:
        """Whether nothing more can be learnt of the time before `until`."""

    def spells(self, slot: str, start: float, end: float, before: frozenset[str], after: frozenset[str]) -> list[Spell]:
        """Divides this time. `before` and `after` are the steps with a process on the GPU at its start and its end."""

    def segments(self, now: float) -> dict[str, GpuSegment]:
        """Every segment so far by its label, without sums, and with times since the epoch."""

    def has_no_gpu(self, label: str) -> bool: ...


class _Sums:
    """The SegmentSums of one label, while they grow."""

    __slots__ = ("blurred", "gauges", "held", "lead", "lost", "overlap", "quiet", "suspended", "waits")

    def __init__(self, saved: SegmentSums) -> None:
        self.held, self.lead, self.quiet = saved.held_seconds, saved.lead_seconds, saved.quiet_seconds
        self.blurred, self.overlap, self.lost = saved.blurred_seconds, saved.overlap_seconds, saved.lost_seconds
        self.suspended, self.waits = saved.suspended_seconds, saved.waits
        self.gauges = {key: list(sums) for key, sums in saved.gauges.items()}

    def add(self, key: str, seconds: float, value: float) -> None:
        sums = self.gauges.get(key) or self.gauges.setdefault(key, [0.0, 0.0, value])
        sums[0] += seconds
        sums[1] += seconds * value
        if value > sums[2]:
            sums[2] = value

    def result(self, idle: IdleResult, label: str) -> SegmentSums:
        gauges = {key: (seconds, total, peak) for key, (seconds, total, peak) in self.gauges.items()}
        idle_seconds, paused = idle.by_day.get(label, 0.0), idle.short_by_day.get(label, 0.0)
        others = (self.blurred, self.overlap, paused, self.lost, self.suspended, self.waits)
        return SegmentSums(self.held, gauges, idle_seconds, self.lead, self.quiet, *others)


class SegmentSplitter:
    """Keeps sums for each label. A poll's readings wait until the division has settled for their time."""

    def __init__(self, division: Division, slot: str, idle_min_seconds: float) -> None:
        self._division, self._slot = division, slot
        # It sees what the GPU's own tracker sees, with labels for days. So the labels' idle times add up to the GPU's.
        self._idle = IdleTracker(idle_min_seconds)
        self._sums: dict[str, _Sums] = {}
        self._waiting: deque[tuple[float, Counted, frozenset[str]]] = deque()
        self._until, self._users = 0.0, frozenset[str]()
        self._starts: list[float] = []
        self._labels: list[str] = []

    def resume(self, saved: Gpu, segments: list[GpuSegment]) -> None:
        self._sums = {each.label: _Sums(each.sums) for each in segments}
        self._until = saved.counted_until
        idle_by_label = {each.label: each.sums.idle_seconds for each in segments}
        latest = max(segments, key=lambda each: (each.end, each.start), default=None)
        paused_by_label = {each.label: each.sums.paused_seconds for each in segments}
        self._idle.resume(saved, idle_by_label, latest.label if latest else NOBODY, paused_by_label)

    def add(self, until: float, counted: Counted, users: frozenset[str], now: float) -> None:
        """Takes a poll's readings. `users` are the steps that then had a process on the GPU."""
        self._waiting.append((until, counted, users))
        while self._waiting and self._division.is_settled(self._waiting[0][0], now):
            self._count(*self._waiting.popleft())

    def result(self, now: float) -> list[GpuSegment]:
        """The segments that have had this GPU, and those that have had none at all."""
        idle = self._idle.result()
        return [
            segment._replace(sums=self._sums[label].result(idle, label)) if label in self._sums else segment
            for label, segment in self._division.segments(now).items()
            if label in self._sums or self._division.has_no_gpu(label)
        ]

    def _count(self, until: float, counted: Counted, users: frozenset[str]) -> None:
        if until > self._until:
            for spell in self._division.spells(self._slot, self._until, until, self._users, users):
                if counted.is_suspended:
                    for label in {spell.label, *spell.overlapping}:
                        self._of(label).suspended += spell.end - spell.start
                else:
                    self._hold(spell)
            self._until, self._users = until, users
        for key, start, end, value in counted.spans:
            self._add_span(key, start, end, value)
        for key, start, end, difference in counted.corrections:
            for label, first, last in self._pieces(start, end):
                if sums := self._sums[label].gauges.get(key):
                    sums[1] += difference * (last - first)
                    sums[2] = max(sums[2], sums[1] / sums[0])
        for start, end, measured, in_use, _ in counted.stretches:
            self._add_stretch(start, end, measured, in_use)
        for start, end, waits in counted.waits:
            for label, first, last in self._pieces(start, end):
                self._sums[label].waits = added_waits(self._sums[label].waits, waits, (last - first) / (end - start))
        if len(self._starts) > _MOST_SPELLS:
            del self._starts[: -_MOST_SPELLS // 2], self._labels[: -_MOST_SPELLS // 2]

    def _hold(self, spell: Spell) -> None:
        self._of(spell.label).held += spell.end - spell.start
        for label in spell.overlapping:
            self._of(label).overlap += spell.end - spell.start
            if label != spell.label:
                self._of(label).lost += spell.end - spell.start
        if not self._labels or self._labels[-1] != spell.label:
            self._starts.append(spell.start)
            self._labels.append(spell.label)

    def _of(self, label: str) -> _Sums:
        return self._sums.get(label) or self._sums.setdefault(label, _Sums(SegmentSums()))

    def _add_span(self, key: str, start: float, end: float, value: float) -> None:
        if key in (MEMORY, PROCESS_MEMORY):
            # This is a reading of the moment. One at a boundary may be of the segment on either side.
            spell = bisect_right(self._starts, end) - 1
            if spell >= 0 and end - self._starts[spell] >= BOUNDARY_SECONDS:
                self._sums[self._labels[spell]].add(key, end - max(start, self._starts[spell]), value)
            return
        for label, first, last in self._pieces(start, end):
            sums, others = self._sums[label], end - start - (last - first)
            sums.add(key, last - first, value)
            if key == POWER and others > BOUNDARY_SECONDS:
                sums.blurred += (last - first) * others / (end - start)

    def _add_stretch(self, start: float, end: float, measured: float, in_use: bool) -> None:
        if in_use:
            self._idle.add_use(start, end, measured)
        for label, first, last in self._pieces(start, end):
            sums, seconds = self._sums[label], measured * (last - first) / (end - start)
            if not in_use:
                self._idle.add_quiet(label, seconds)
                sums.quiet += seconds
            elif seconds > end - start - 1e-6 or seconds >= BOUNDARY_SECONDS:  # else the use may be its neighbour's
                sums.lead, sums.quiet = sums.quiet if sums.lead is None else sums.lead, 0.0

    def _pieces(self, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """Cuts an interval at the boundaries. What lies before the spells that are kept goes to the first of them."""
        starts = self._starts
        spell = max(0, bisect_right(starts, start) - 1)
        while start < end and spell < len(starts):
            stop = min(end, starts[spell + 1]) if spell + 1 < len(starts) else end
            yield self._labels[spell], start, stop
            start, spell = stop, spell + 1
