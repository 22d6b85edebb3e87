"""Idle time at the start, between work and at the end, in constant memory. See `sgpu explain idle_seconds`."""

from functools import reduce
from typing import NamedTuple

from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu

BURST_GAP_SECONDS = 10.0  # uses of the GPU that are closer together than this are one burst
BLIP_SECONDS = 10.0  # bursts at either end of a run that add up to less than this are blips, and not its work
_ROUNDING = 1e-6

ByDay = dict[str, float]


class IdleResult(NamedTuple):
    idle: Idle
    by_day: ByDay
    short_gap_count: int
    short_gap_seconds: float
    quiet_seconds: float
    """The time since the GPU was last used."""
    short_by_day: ByDay = {}


class Pauses(NamedTuple):
    """The quiet time among some uses, and the part of it that is too short to count as idle."""

    seconds: float
    short_count: int
    short_seconds: float


class _Burst(NamedTuple):
    """Uses of the GPU that belong together, with the quiet time before them and between them."""

    end: float
    busy: float
    lead: ByDay
    """The quiet time before it."""
    middle: float = 0.0
    """The time in pauses that are long enough to count as idle. `short` has the other pauses."""
    short_count: int = 0
    short: ByDay = {}

    @property
    def quiet(self) -> float:
        return sum(self.lead.values()) + self.middle + sum(self.short.values())


class IdleTracker:
    """Divides a GPU's quiet time into start-up, middle and tail. Pauses under `min_seconds` are counted apart."""

    def __init__(self, min_seconds: float) -> None:
        self._min_seconds, self.shortest_idle = min_seconds, min_seconds - _ROUNDING
        self._bursts: list[_Burst] = []
        self._gap: ByDay = {}
        self._quiet: ByDay = {}

    def copy(self) -> "IdleTracker":
        twin = IdleTracker(self._min_seconds)
        twin._bursts, twin._gap, twin._quiet = self._bursts.copy(), self._gap.copy(), self._quiet.copy()
        return twin

    def resume(self, saved: Gpu, idle_by_day: ByDay, day: str, short_by_day: ByDay | None = None) -> None:
        """Carries on from a GPU's figures. All its work becomes one burst. Pauses of no known day go on `day`."""
        idle, numbers = saved.figures.idle, saved.figures.numbers
        if idle is None:
            return
        short = short_by_day or {day: numbers["short_gap_seconds"]}
        busy_seconds = saved.figures.seconds(UTIL) - idle.total - sum(short.values())
        if idle.unused:
            self._quiet, self._gap = idle_by_day.copy(), idle_by_day.copy()
        elif busy_seconds > 0:
            last_use, pauses = saved.counted_until - numbers["quiet_seconds"], round(numbers["short_gap_count"])
            self._bursts = [_Burst(last_use, busy_seconds, {day: idle.startup}, idle.middle, pauses, short)]
            self._quiet, self._gap = _plus(idle_by_day, short), {day: idle.tail} if idle.tail else {}

    def add_quiet(self, day: str, seconds: float) -> None:
        self._gap[day] = self._gap.get(day, 0.0) + seconds
        self._quiet[day] = self._quiet.get(day, 0.0) + seconds

    def add_use(self, start: float, end: float, seconds: float) -> None:
        use, self._gap = _Burst(end, seconds, self._gap), {}
        if self._bursts and start - self._bursts[-1].end < BURST_GAP_SECONDS:
            self._bursts[-1] = self._join(self._bursts[-1], use)
            return
        # Bursts that can no longer turn out to be blips at either end need not be kept apart.
        if work := self._work():
            self._bursts[work] = [reduce(self._join, self._bursts[work])]
        self._bursts.append(use)

    def prolong_work(self, day: str, end: float, busy: float, pauses: Pauses) -> None:
        """Adds many uses at once. The last thing added must be a use, and more than blips must lie on either side."""
        short = {day: pauses.short_seconds} if pauses.short_count else {}
        uses = _Burst(end, busy, {}, pauses.seconds - pauses.short_seconds, pauses.short_count, short)
        self._bursts[-1] = self._join(self._bursts[-1], uses)
        self._quiet = _plus(self._quiet, {day: pauses.seconds})

    def result(self) -> IdleResult:
        since_last_use = sum(self._gap.values())
        if not self._bursts:
            return IdleResult(Idle(unused=since_last_use), self._quiet.copy(), 0, 0.0, since_last_use)
        span = self._work() or slice(0, len(self._bursts))
        work = reduce(self._join, self._bursts[span])
        idle = Idle(
            startup=sum(burst.quiet for burst in self._bursts[: span.start]) + sum(work.lead.values()),
            middle=work.middle,
            tail=sum(burst.quiet for burst in self._bursts[span.stop :]) + since_last_use,
        )
        by_day = {day: max(0.0, quiet - work.short.get(day, 0.0)) for day, quiet in self._quiet.items()}
        return IdleResult(idle, by_day, work.short_count, sum(work.short.values()), since_last_use, work.short)

    def _work(self) -> slice | None:
        """The range of bursts that is left without the blips at either end, or None if none is left."""
        first = _count_blips(self._bursts)
        stop = len(self._bursts) - _count_blips(self._bursts[::-1])
        return slice(first, stop) if first < stop else None

    def _join(self, earlier: _Burst, later: _Burst) -> _Burst:
        middle, count = earlier.middle + later.middle, earlier.short_count + later.short_count
        short = _plus(earlier.short, later.short)
        gap = sum(later.lead.values())
        if gap >= self.shortest_idle:
            middle += gap
        elif gap:
            count, short = count + 1, _plus(short, later.lead)
        return _Burst(later.end, earlier.busy + later.busy, earlier.lead, middle, count, short)


def _count_blips(bursts: list[_Burst]) -> int:
    busy = 0.0
    for count, burst in enumerate(bursts):
        busy += burst.busy
        if busy >= BLIP_SECONDS - _ROUNDING:
            return count
    return len(bursts)


def _plus(first: ByDay, second: ByDay) -> ByDay:
    if not second:
        return first
    return first | {day: first.get(day, 0.0) + seconds for day, seconds in second.items()}
