"""Checks the card's energy counter against its power readings. Some counters rise at only 57% of the true rate.

One poll's power reading can differ widely from the counter's mean since the poll before, so no single poll decides.
But polls come at random times, so on an honest card the ratio of the two is 1 on average, whatever the load. The check
keeps a running sum of the ratio's logarithm that never falls below 0 (a CUSUM test). On an honest card, the chance
that one climb of that sum reaches h is at most exp(-h), or about exp(-h / 2) under a load whose period is the polls',
since neighbouring polls then see the same. A changing load makes thousands of climbs, so h grows with their number.
"""

import math

from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import ENERGY, POWER, POWER_LIMIT
from slurm_gpustats.model.readings import Correction, Total
from slurm_gpustats.node.sampler.cross_checks.poll import Poll

COUNTER_WRONG = Reason(ReasonCode.ENERGY_COUNTER, "the energy counter contradicts the power readings, which were used")

_EVIDENCE_TO_CONFIRM = 12.0
_EVIDENCE_PER_LOG_OF_CLIMBS = 4.0  # the chance of a false alarm falls as the square of the climbs, so its sum is small
_MOST_EVIDENCE_PER_POLL = 1.0
_SECONDS_TO_CONFIRM = 5.0  # a power reading is a mean over up to a second, so it lags behind a change
_TOLERATED_RATIO = 1.15
_HIGHEST_DRAW = 1.25  # of the power limit


class _Climb:
    """The evidence that the counter is off in one direction, and the energy that it has missed meanwhile."""

    def __init__(self) -> None:
        self.evidence = self.start = self.missed_joules = 0.0
        self._ended_climbs = 0

    @property
    def is_convincing(self) -> bool:
        return self.evidence >= _EVIDENCE_TO_CONFIRM + _EVIDENCE_PER_LOG_OF_CLIMBS * math.log1p(self._ended_climbs)

    def add(self, ratio: float, start: float, missed_joules: float) -> None:
        if not self.evidence:
            self.start, self.missed_joules = start, 0.0
        step = min(_MOST_EVIDENCE_PER_POLL, math.log(max(ratio, 1e-9) / _TOLERATED_RATIO))
        if 0 < self.evidence <= -step:
            self._ended_climbs += 1
        self.evidence = max(0.0, self.evidence + step)
        self.missed_joules += missed_joules


class EnergyCheck:
    def __init__(self) -> None:
        self._too_low, self._too_high = _Climb(), _Climb()
        self._before: tuple[float, float] | None = None
        self._ceiling: float | None = None
        self._is_confirmed = False

    def check(self, poll: Poll) -> None:
        if self._is_confirmed:
            poll.drop(ENERGY, Total)
            poll.doubt(COUNTER_WRONG)
            return
        if (limit := poll.fact(POWER_LIMIT)) is not None:
            self._ceiling = _HIGHEST_DRAW * limit
        interval, watts = self._counted_interval(poll), poll.points(POWER)
        if not (interval and watts):
            return
        (start, end, counted), polled = interval, watts[-1]
        missed = (polled - counted) * (end - start)
        self._too_low.add(polled / counted, start, missed)
        if self._ceiling:  # a counter that is too high leaves too little headroom, so test that the same way
            self._too_high.add((self._ceiling - polled) / max(1.0, self._ceiling - counted), start, missed)
        for climb in (self._too_low, self._too_high):
            if climb.is_convincing and end - climb.start >= _SECONDS_TO_CONFIRM:
                self._is_confirmed = True
                difference = climb.missed_joules / (end - climb.start)
                poll.readings[POWER].append(Correction(POWER, climb.start, end, difference, ReadingSource.POLL))
                poll.doubt(COUNTER_WRONG)
                return

    def _counted_interval(self, poll: Poll) -> tuple[float, float, float] | None:
        """The start, end and mean watts of the counter's latest rise. None if it stood still or started again."""
        total = next((each for each in poll.readings.get(ENERGY, ()) if type(each) is Total), None)
        before = self._before
        if total is None or (before and total.value == before[1]):
            return None
        at = total.at or poll.end
        self._before = (at, total.value)
        if before is None or at <= before[0] or total.value < before[1]:
            return None
        return before[0], at, (total.value - before[1]) / (at - before[0])
