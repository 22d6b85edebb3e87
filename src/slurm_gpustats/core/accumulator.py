"""Turns one GPU's readings into its figures, in constant memory. The sampler and log imports share it."""

from collections.abc import Iterable

from slurm_gpustats.core import readings
from slurm_gpustats.core.activity import Activity
from slurm_gpustats.core.idle import IdleResult
from slurm_gpustats.core.metrics import (
    ALL_KEYS,
    BANDWIDTH,
    DRAM_ACTIVITY,
    ENERGY,
    IDLE,
    MEMORY,
    MEMORY_TOTAL,
    METRICS,
    POWER,
    PROCESS_MEMORY,
    UTIL,
    XIDS,
)
from slurm_gpustats.core.processes import ProcessLog
from slurm_gpustats.core.records import Figures, Gauge, Gpu, Reason, XidCount
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.core.statistics import RunningGauge, percentile
from slurm_gpustats.core.timeline import TIMELINE_KEYS, TimelineBuilder

NO_READING = Reason("no_data", "no reading was taken")
IMPOSSIBLE = Reason("invalid_value", "the readings were impossible, and were dropped")
# A reading stands for the time since the one before, unless that is both this long and this many periods.
GAP_SECONDS = 10.0
GAP_PERIODS = 5
_MAX_XID_CODES = 64
_AT_WORK_SECONDS = 5.0
_WAITING = ("low_power_busy_seconds", "longest_low_power_busy_seconds")
# Where a derived figure is missing, the reason is that of the first of its inputs that is.
_INPUTS = {
    **dict.fromkeys((IDLE, "short_gap_count", "short_gap_seconds", "quiet_seconds"), (UTIL,)),
    **dict.fromkeys(_WAITING, (UTIL, POWER, "power_limit_watts")),
    "memory_peak_percent": (MEMORY, MEMORY_TOTAL),
    "memory_working_peak_bytes": (UTIL, MEMORY),
    "process_count": (PROCESS_MEMORY,),
    BANDWIDTH: (DRAM_ACTIVITY, "memory_clock_mhz", "memory_bandwidth_peak_bytes_per_second"),
}


class Accumulator:
    def __init__(self, origin: float, settings: Settings, default_reason: Reason = NO_READING) -> None:
        self._origin = origin
        self._default_reason = default_reason
        self._activity = Activity(origin, settings)
        self._timeline = TimelineBuilder()
        self._processes = ProcessLog()
        self._gauges: dict[str, RunningGauge] = {}
        self._numbers: dict[str, float] = {}
        self._totals: dict[str, tuple[float, float]] = {}
        self._reasons: dict[str, Reason] = {}
        self._xids: dict[str, XidCount] | None = None
        self._bytes_per_memory_mhz: float | None = None
        # How far each metric has been accounted for. Nothing before it is counted again.
        self._until: dict[str, float] = {}

    def add(self, batch: Iterable[readings.Reading], at: float, period: float) -> None:
        """Takes what was read at this time, by something that reads about once a period."""
        for reading in batch:
            match reading:
                case readings.Span():
                    self._add_span(*reading)
                case readings.Point():
                    self._add_point(*reading, at, period)
                case readings.Levels():
                    self._add_levels(*reading)
                case readings.Total():
                    self._add_total(*reading, at)
                case readings.Fact():
                    self._add_fact(*reading)
                case readings.Missing():
                    self._skip(reading.key, reading.reason, at if reading.until is None else reading.until)
                case readings.Processes():
                    self._add_processes(reading, at, period)
                case readings.XidEvents():
                    self._add_xids(reading.counts, self._origin + at)

    def note(self, keys: Iterable[str], reason: Reason) -> None:
        """Says why readings are late, without giving up the time that they may still cover."""
        self._reasons |= dict.fromkeys(keys, reason)

    def integral(self, key: str) -> tuple[float, float]:
        """The seconds for which a gauge is known, and its sum over them."""
        gauge = self._gauges.get(key)
        return (gauge.seconds, gauge.sum) if gauge else (0.0, 0.0)

    def result(self, gpu: Gpu) -> Gpu:
        """The GPU with its figures so far. Coverage is left to the job, which knows the allocation's length."""
        gauges, numbers = self._gauge_results()
        idle, days = self._activity.result()
        histogram = self._activity.histogram()
        if UTIL in gauges:
            p50, p95 = percentile(histogram, 0.5), percentile(histogram, 0.95)
            recent = self._activity.recent_percent
            gauges[UTIL] = gauges[UTIL]._replace(p50=p50, p95=p95, last=gauges[UTIL].last if recent is None else recent)
        numbers |= self._derived(gauges, numbers, idle)
        known = {*gauges, *numbers, *([IDLE] if UTIL in gauges else []), *([] if self._xids is None else [XIDS])}
        unavailable = {key: self._why_missing(key, known) for key in ALL_KEYS if key not in known}
        figures = Figures(
            gauges,
            numbers,
            idle.idle if UTIL in gauges else None,
            None if self._xids is None else self._xids.copy(),
            unavailable,
            interruption=self._reasons.get(UTIL) if UTIL in gauges else None,
        )
        return gpu._replace(
            figures=figures,
            histogram=histogram,
            days=days,
            processes=self._processes.largest(),
            empty_seconds=self._processes.empty_seconds,
            timeline=self._timeline.encode(self._origin),
        )

    def _add_span(self, key: str, start: float, end: float, value: float, source: str, is_sample: bool = True) -> None:
        if not 0 <= value <= METRICS[key].highest:
            self._skip(key, IMPOSSIBLE, end)
            return
        start = max(start, self._until.get(key, 0.0))
        if end <= start:
            return
        self._until[key] = end
        gauge = self._gauges.get(key) or self._gauges.setdefault(key, RunningGauge())
        gauge.add(value, end - start, source)
        if is_sample:
            gauge.note_extreme(value)
            if key == UTIL:
                self._activity.add_levels({round(value): end - start})
        if key in TIMELINE_KEYS:
            self._timeline.add(key, start, end, value)
        if key == UTIL:
            self._activity.add_utilisation(start, end, value)
        elif key == POWER:
            self._activity.add_power(start, end, value, self._numbers.get("power_limit_watts"))
        elif key == MEMORY:
            self._note_working_memory(end, value)
        elif key == DRAM_ACTIVITY:
            self._estimate_bandwidth(start, end, value)

    def _add_levels(self, key: str, seconds: dict[int, float]) -> None:
        if seconds and key in self._gauges:
            self._gauges[key].note_extreme(min(seconds))
            self._gauges[key].note_extreme(max(seconds))
            if key == UTIL:
                self._activity.add_levels(seconds)

    def _add_point(self, key: str, value: float, source: str, at: float, period: float) -> None:
        since = self._held_since(key, at, period)
        if key == POWER and ENERGY in self._totals and key in self._gauges and at - since < 0.1:
            # The energy counter has just covered this interval; the reading only adds to the extremes.
            if 0 <= value <= METRICS[key].highest:
                self._gauges[key].note_extreme(value)
            return
        self._add_span(key, since, at, value, source)

    def _held_since(self, key: str, at: float, period: float) -> float:
        since = self._until.get(key, 0.0)
        return at - period if at - since > max(GAP_SECONDS, GAP_PERIODS * period) else since

    def _add_total(self, key: str, value: float, at: float) -> None:
        if not 0 <= value < 2.0**53 or value == 2**32 - 1:
            self._reasons[key] = IMPOSSIBLE
            return
        before, self._totals[key] = self._totals.get(key), (at, value)
        if key != ENERGY:
            self._numbers.setdefault(key, 0.0)
        if before is None or at <= before[0]:
            return
        rise, seconds = value - before[1], at - before[0]
        # A fall is a restart. A still energy counter is a dead one, or one between two of its steps.
        if not 0 < rise <= METRICS[key].highest * seconds:
            if rise == 0:
                self._totals[key] = before
        elif key == ENERGY:
            self._add_span(POWER, before[0], at, rise / seconds, "counter", is_sample=False)
        else:
            self._numbers[key] += rise

    def _add_fact(self, key: str, value: float) -> None:
        if key == readings.BYTES_PER_MEMORY_MHZ:
            self._bytes_per_memory_mhz = value
        elif 0 < value <= METRICS[key].highest:
            self._numbers[key] = value
        else:
            self._reasons[key] = IMPOSSIBLE

    def _skip(self, key: str, reason: Reason, at: float) -> None:
        self._reasons[key] = reason
        self._until[key] = max(at, self._until.get(key, 0.0))

    def _add_processes(self, reading: readings.Processes, at: float, period: float) -> None:
        self._processes.add(reading, self._origin + at, max(0.0, at - self._held_since(PROCESS_MEMORY, at, period)))
        sizes = [process.memory_bytes for process in reading.running]
        if None in sizes or (reading.doubtful and not sizes):
            self._skip(PROCESS_MEMORY, Reason("not_supported", "the job's share of the memory cannot be told"), at)
        else:
            self._add_point(PROCESS_MEMORY, sum(size or 0 for size in sizes), "processes", at, period)

    def _add_xids(self, counts: dict[int, int], moment: float) -> None:
        xids = self._xids = self._xids or {}
        for code, times in counts.items():
            key = str(code) if str(code) in xids or len(xids) < _MAX_XID_CODES else "999"  # NVML's "unknown"
            new = XidCount(times, moment, moment)
            xids[key] = xids[key].plus(new) if key in xids else new

    def _note_working_memory(self, at: float, used: float) -> None:
        last_use = self._activity.last_use
        if last_use is not None and at - last_use <= _AT_WORK_SECONDS:
            self._numbers["memory_working_peak_bytes"] = max(used, self._numbers.get("memory_working_peak_bytes", 0))

    def _estimate_bandwidth(self, start: float, end: float, percent: float) -> None:
        clock = self._gauges.get("memory_clock_mhz")
        if clock and clock.last and self._bytes_per_memory_mhz:
            self._add_span(BANDWIDTH, start, end, percent / 100 * clock.last * self._bytes_per_memory_mhz, "estimate")

    def _gauge_results(self) -> tuple[dict[str, Gauge], dict[str, float]]:
        gauges, numbers = {}, self._numbers.copy()
        for key, running in self._gauges.items():
            gauge = running.result()
            if gauge and METRICS[key].kind == "gauge":
                gauges[key] = gauge
            elif gauge and gauge.mean is not None:
                numbers[key] = gauge.mean
        return gauges, numbers

    def _derived(self, gauges: dict[str, Gauge], numbers: dict[str, float], idle: IdleResult) -> dict[str, float]:
        derived = memory_share(gauges, numbers)
        if POWER in gauges:
            derived[ENERGY] = self._gauges[POWER].sum
        if self._processes.count is not None:
            derived["process_count"] = self._processes.count
        if UTIL in gauges:
            derived["short_gap_count"] = idle.short_gap_count
            derived["short_gap_seconds"] = idle.short_gap_seconds
            derived["quiet_seconds"] = idle.quiet_seconds
            if POWER in gauges and "power_limit_watts" in numbers:
                derived |= zip(_WAITING, (self._activity.waiting_seconds, self._activity.longest_wait), strict=True)
        return derived

    def _why_missing(self, key: str, known: set[str]) -> Reason:
        if key in self._reasons:
            return self._reasons[key]
        for source in (POWER,) if key == ENERGY else _INPUTS.get(key, ()):
            if source not in known:
                return self._reasons.get(source, self._default_reason)
        if key == "memory_working_peak_bytes":
            return Reason("never_worked", "the GPU was not seen at work")
        return self._default_reason


def memory_share(gauges: dict[str, Gauge], numbers: dict[str, float]) -> dict[str, float]:
    peak, total = gauges[MEMORY].max if MEMORY in gauges else None, numbers.get(MEMORY_TOTAL)
    return {"memory_peak_percent": 100 * peak / total} if peak is not None and total and peak <= total else {}
