"""The phases that a job has marked. Times are seconds into the run."""

import threading
from collections import deque
from collections.abc import Iterable

from slurm_gpustats.model.segments import MOST_PHASE_NAMES, NOBODY, OTHER_PHASES, TOO_MANY_MARKS, GpuSegment
from slurm_gpustats.stats.segment_sums import Spell

DEEPEST_NESTING = 32
_MOST_CHANGES = 4000  # three minutes' worth at the highest rate of marks


class PhaseLog:
    """A `Division`. One thread tells it of the marks, and others ask."""

    def __init__(self, origin: float, saved: Iterable[GpuSegment] = ()) -> None:
        self._origin, self._lock = origin, threading.Lock()
        self._segments = {each.label: each._replace(is_open=False) for each in saved}
        self._segments.setdefault(NOBODY, GpuSegment(NOBODY, origin, origin))
        current = next((each for each in saved if each.is_open), self._segments[NOBODY])
        self._changes = deque([(current.end - origin, current.label)], maxlen=_MOST_CHANGES)
        self._outer: deque[str] = deque(maxlen=DEEPEST_NESTING)
        self._divided_until = 0.0

    def mark(self, name: str, at: float) -> None:
        with self._lock:
            is_full = len(self._segments.keys() - {NOBODY, OTHER_PHASES, TOO_MANY_MARKS}) >= MOST_PHASE_NAMES
            self._change(name if name in self._segments or not is_full else OTHER_PHASES, at, times=1)

    def lose_track(self, at: float, marks: int) -> None:
        """Counts marks that came too fast. Until the next good one, the phase is not known."""
        with self._lock:
            self._outer.clear()
            self._change(TOO_MANY_MARKS, at, marks)

    def enter(self, name: str, at: float) -> None:
        """Marks a phase, after which `leave` resumes the present one."""
        self._outer.append(self._changes[-1][1])
        self.mark(name, at)

    def leave(self, at: float) -> None:
        with self._lock:
            self._change(self._outer.pop() if self._outer else NOBODY, at, times=0)

    def current(self) -> tuple[str, float]:
        """Returns the present phase, and when it last began."""
        with self._lock:
            since, label = self._changes[-1]
            return label, since

    def is_settled(self, until: float, now: float) -> bool:
        return True

    def spells(self, slot: str, start: float, end: float, before: frozenset[str], after: frozenset[str]) -> list[Spell]:
        spells = []
        with self._lock:
            self._divided_until = max(end, self._divided_until)
            for at, label in reversed(self._changes):
                if at < end:
                    spells.append(Spell(max(at, start), end, label))
                    end = at
                if end <= start:
                    break
        return [*([Spell(start, end, NOBODY)] if start < end else []), *reversed(spells)]

    def segments(self, now: float) -> dict[str, GpuSegment]:
        with self._lock:
            current = self._until(now)._replace(is_open=True)
            return self._segments | {current.label: current}

    def has_no_gpu(self, label: str) -> bool:
        return True  # a phase of no length is listed too

    def _until(self, moment: float) -> GpuSegment:
        """The present phase, extended to this moment."""
        since, label = self._changes[-1]
        segment, moment = self._segments[label], max(moment, since)
        return segment._replace(end=self._origin + moment, seconds=segment.seconds + moment - since)

    def _change(self, label: str, at: float, times: int) -> None:
        # Marks from several processes can come out of order, and none can change time that has been divided.
        at = max(at, self._changes[-1][0], self._divided_until)
        ended = self._until(at)
        self._segments[ended.label] = ended
        segment = self._segments.get(label) or GpuSegment(label, self._origin + at, self._origin + at, times=0)
        self._segments[label] = segment._replace(times=segment.times + times)
        self._changes.append((at, label))
