"""When a run was suspended. Times are seconds into the run."""

import math

from slurm_gpustats.stats.intervals import Intervals, uncovered

_MOST_SPELLS = 64  # readings are counted within a minute, so older ones are not asked for


class Suspensions:
    def __init__(self) -> None:
        self._spells: Intervals = []  # replaced whole, since other threads read it

    @property
    def is_open(self) -> bool:
        return bool(self._spells) and self._spells[-1][1] == math.inf

    def begin(self, at: float) -> None:
        self._spells = [*self._spells[1 - _MOST_SPELLS :], (at, math.inf)]

    def end(self, at: float) -> None:
        self._spells = [*self._spells[:-1], (self._spells[-1][0], at)]

    def outside(self, start: float, end: float) -> Intervals:
        """The parts of this time in which the run was not suspended."""
        return uncovered(self._spells, start, end)

    def seconds_within(self, start: float, end: float) -> float:
        return end - start - sum(last - first for first, last in self.outside(start, end))
