"""What follows from utilisation over time: its distribution, idle time, daily sums and waiting.

A GPU counts as waiting while its utilisation is high but its power is low.
"""

from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import LONGEST_WAIT, WAITING, WAITING_NOW
from slurm_gpustats.model.node_record import DaySums, Gpu
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.idle import IdleResult, IdleTracker
from slurm_gpustats.stats.running import SecondMeans, Stretch
from slurm_gpustats.stats.segment_sums import Counted

BUSY_PERCENT = 90.0
_ROUNDING = 1e-9


class Activity:
    def __init__(self, origin: float, settings: Settings) -> None:
        self._origin = origin
        self._threshold = settings.idle.threshold_percent - _ROUNDING
        self._low_power = settings.findings.low_power_percent / 100
        self._calendar = Calendar(settings.timezone)
        self._second_means = SecondMeans()
        self._tracker = IdleTracker(settings.idle.min_seconds)
        self._histogram: dict[int, float] = {}
        self._days: dict[str, list[float]] = {}
        self._energy: dict[str, float] = {}
        self._recent_sum = self._recent_seconds = self._waiting_now = self._power_until = 0.0
        self.recent_percent: float | None = None
        self.video_percent: dict[str, float] = {}
        """The latest reading of each video engine. A second in which one works is not idle."""
        self.last_use: float | None = None
        self.counted: Counted | None = None
        self.waiting_seconds = self.longest_wait = 0.0

    def resume(self, saved: Gpu, at: float) -> None:
        numbers = saved.figures.numbers
        self._histogram = {int(percent): seconds for percent, seconds in saved.histogram.items()}
        self._days = {day: [sums.measured_seconds, sums.busy_seconds] for day, sums in saved.days.items()}
        self._energy = {day: sums.energy_joules for day, sums in saved.days.items() if sums.energy_joules is not None}
        self.waiting_seconds = numbers.get(WAITING, 0.0)
        self.longest_wait = numbers.get(LONGEST_WAIT, 0.0)
        idle_by_day = {day: sums.idle_seconds for day, sums in saved.days.items()}
        self._tracker.resume(saved, idle_by_day, self._calendar.day(self._origin + at))

    def add_levels(self, seconds_by_percent: dict[int, float]) -> None:
        """Adds to the histogram of utilisation."""
        histogram = self._histogram
        for percent, seconds in seconds_by_percent.items():
            histogram[percent] = histogram.get(percent, 0.0) + seconds

    def add_utilisation(self, start: float, end: float, percent: float) -> None:
        self._recent_sum += percent * (end - start)
        self._recent_seconds += end - start
        if self._is_in_use(percent):
            self.last_use = end
        for stretch in self._second_means.add(start, end, percent):
            self._classify(stretch, self._tracker, self._days)
            self._pass_on(stretch)

    def finish(self) -> None:
        """Passes on the last part of a second, which `result` counts too."""
        if stretch := self._second_means.unfinished():
            self._pass_on(stretch)

    def add_energy(self, start: float, end: float, watts: float) -> None:
        for day, seconds in self._calendar.split(self._origin + start, self._origin + end):
            self._energy[day] = self._energy.get(day, 0.0) + watts * seconds

    def add_power(self, start: float, end: float, watts: float, limit: float | None) -> None:
        """Counts the energy, and counts the span as waiting if the GPU was busy at low power."""
        self.add_energy(start, end, watts)
        if self._recent_seconds:
            self.recent_percent = self._recent_sum / self._recent_seconds
        busy = bool(self._recent_seconds) and (self.recent_percent or 0) >= BUSY_PERCENT
        self._recent_sum = self._recent_seconds = 0.0
        if start > self._power_until + 1:
            self._waiting_now = 0.0
        self._power_until = end
        if busy and limit and watts < limit * self._low_power:
            self.waiting_seconds += end - start
            if self.counted:
                self.counted.low_power.append((start, end))
            self._waiting_now += end - start
            self.longest_wait = max(self.longest_wait, self._waiting_now)
        else:
            self._waiting_now = 0.0

    def waiting(self) -> dict[str, float]:
        return {WAITING: self.waiting_seconds, LONGEST_WAIT: self.longest_wait, WAITING_NOW: self._waiting_now}

    def histogram(self) -> dict[str, float]:
        return {str(percent): round(seconds, 3) for percent, seconds in self._histogram.items()}

    def result(self) -> tuple[IdleResult, dict[str, DaySums]]:
        """The idle time and each day's sums so far. It works on copies, so more readings can follow."""
        tracker, days = self._tracker.copy(), {day: sums.copy() for day, sums in self._days.items()}
        if stretch := self._second_means.unfinished():
            self._classify(stretch, tracker, days)
        idle, sums = tracker.result(), {}
        for day in sorted(days.keys() | self._energy.keys()):
            measured, busy = days.get(day, (0.0, 0.0))
            sums[day] = DaySums(measured, busy, idle.by_day.get(day, 0.0), self._energy.get(day))
        return idle, sums

    def _pass_on(self, stretch: Stretch) -> None:
        if self.counted:
            start, end, measured, percent = stretch
            highest = max([percent, *self.video_percent.values()])
            self.counted.stretches.append((start, end, measured, self._is_in_use(percent), highest))

    def _is_in_use(self, percent: float) -> bool:
        return percent >= self._threshold or max(self.video_percent.values(), default=0.0) >= self._threshold

    def _classify(self, stretch: Stretch, tracker: IdleTracker, days: dict[str, list[float]]) -> None:
        start, end, measured, percent = stretch
        in_use = self._is_in_use(percent)
        if in_use:
            tracker.add_use(start, end, measured)
        for day, seconds in self._calendar.split(self._origin + start, self._origin + start + measured):
            sums = days.get(day) or days.setdefault(day, [0.0, 0.0])
            sums[0] += seconds
            sums[1] += seconds * percent / 100
            if not in_use:
                tracker.add_quiet(day, seconds)
