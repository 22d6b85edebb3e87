"""`stats.accumulator` for many rows at a time. A test holds its results to those of one row at a time."""

import numpy as np

from slurm_gpustats.formats.logs.rows import Flags, Floats, run_starts
from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import (
    ENERGY,
    HIGHEST_FULL_LOAD,
    MEMORY,
    METRICS,
    POWER,
    POWER_LIMIT,
    UTIL,
    VIDEO_KEYS,
    WORKING_PEAK,
)
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.standalone.bulk_activity import BulkActivity, Spans, latest
from slurm_gpustats.stats.accumulator import AT_WORK_SECONDS, Accumulator
from slurm_gpustats.stats.derived import IMPOSSIBLE
from slurm_gpustats.stats.running import RunningGauge
from slurm_gpustats.stats.timeline import TIMELINE_KEYS

NOT_IN_LOG = Reason(ReasonCode.NOT_RECORDED, "the log has no such column")
BLANK = Reason(ReasonCode.NO_DATA, "the log has no value for it")
_SHORTEST_REST_SECONDS = 2.0


class BulkAccumulator(Accumulator):
    """Takes its readings through `add_rows` alone."""

    _activity: BulkActivity

    def __init__(self, origin: float, settings: Settings) -> None:
        super().__init__(origin, settings, NOT_IN_LOG)
        self._activity = BulkActivity(origin, settings)
        self._zeros_until = 0.0

    def add_rows(self, start: Floats, end: Floats, columns: dict[str, Floats], source: ReadingSource) -> None:
        """Counts rows that are in order and do not overlap. A blank cell is NaN."""
        unknown = np.full(len(start), np.nan)
        values = {key: self._possible(key, column, source) for key, column in columns.items()}
        limit = latest(values.get(POWER_LIMIT, unknown), self._numbers.get(POWER_LIMIT))
        power = Spans(start, end, values.get(POWER, unknown))
        for key, column in values.items():
            spans, kind = Spans(start, end, column).take(~np.isnan(column)), METRICS[key].kind
            if key == POWER or not len(spans.value):
                continue
            if kind == "fact":
                self._numbers[key] = float(spans.value[-1])
            elif kind != "counter":
                self._add_to_gauge(key, spans, source)
                self._add_to_timeline(key, spans)
            elif key != ENERGY:
                rises = self._rises(key, spans)
                self._numbers[key] = self._numbers.get(key, 0.0) + float(rises.value.sum())
        power = self._add_power(power, values.get(ENERGY, unknown), POWER in values, source)

        video = np.nan_to_num(np.fmax(*(values.get(key, unknown) for key in VIDEO_KEYS)))
        has_utilisation = ~np.isnan(values.get(UTIL, unknown))
        utilisation, in_use = Spans(start, end, values.get(UTIL, unknown)).take(has_utilisation), has_utilisation.copy()
        if has_utilisation.any():
            in_use[has_utilisation] = self._activity.add_utilisations(utilisation, video[has_utilisation])
            self._add_zeros(utilisation)
        self._activity.video_percent = {VIDEO_KEYS[0]: float(video[-1])}
        has_power = ~np.isnan(power.value)
        self._activity.add_powers(power.take(has_power), limit[has_power], utilisation)
        self._note_working_peak(end, values.get(MEMORY, unknown), in_use)
        self._counted_until = float(end[-1])

    def close(self, gpu: Gpu) -> Gpu:
        """The GPU with its figures."""
        self._activity.close()
        return self.result(gpu)

    def _add_zeros(self, utilisation: Spans) -> None:
        """Keeps the spells at zero, by which starved work is told from none. For speed, short ones count as work."""
        work = utilisation.take(utilisation.value > 0)
        begins = np.flatnonzero(work.start - np.append(-np.inf, work.end[:-1]) >= _SHORTEST_REST_SECONDS)
        ends = work.end[np.append(begins, len(work.end))[1:] - 1]
        for start, end in zip(work.start[begins].tolist(), ends.tolist(), strict=True):
            self._zeros.add(UTIL, self._zeros_until, start, 0.0)
            self._zeros.add(UTIL, start, end, 1.0)
            self._zeros_until = end
        self._zeros.add(UTIL, self._zeros_until, float(utilisation.end[-1]), 0.0)
        self._zeros_until = float(utilisation.end[-1])

    def _possible(self, key: str, column: Floats, source: ReadingSource) -> Floats:
        """The column with NaN for impossible values. It notes the reason for the last value that is missing."""
        metric = METRICS[key]
        if metric.kind == "counter":
            is_possible = (column >= 0) & (column < 2.0**53) & (column != 2**32 - 1)
        elif metric.kind == "fact":
            is_possible = (column > 0) & (column <= metric.highest)
        else:
            if source == ReadingSource.DCGM and metric.highest == 100:
                column = np.where((column > 100) & (column <= HIGHEST_FULL_LOAD), 100.0, column)
            is_possible = (column >= 0) & (column <= metric.highest)
        if len(missing := column[~is_possible]):
            self._reasons[key] = BLANK if np.isnan(missing[-1]) else IMPOSSIBLE
        return np.where(is_possible, column, np.nan)

    def _rises(self, key: str, totals: Spans) -> Spans:
        """Each believable rise of a counter, over the time since it last changed."""
        at, value = self._totals.get(key, (totals.end[0], totals.value[0]))
        times, values = np.append(at, totals.end), np.append(value, totals.value)
        changes = run_starts(values)
        self._totals[key] = float(times[changes[-1]]), float(values[changes[-1]])
        rises = Spans(times[changes[:-1]], times[changes[1:]], np.diff(values[changes]))
        return rises.take((rises.value > 0) & (rises.value <= METRICS[key].highest * (rises.end - rises.start)))

    def _add_power(self, read: Spans, energy: Floats, has_column: bool, source: ReadingSource) -> Spans:
        """Returns each row's power: from the energy counter where that rose, else as it was read."""
        start, value, is_read = read.start.copy(), read.value.copy(), np.full(len(energy), True)
        if not np.isnan(energy).all():
            rises = self._rises(ENERGY, read._replace(value=energy).take(~np.isnan(energy)))
            rows = np.searchsorted(read.end, rises.end)
            start[rows] = np.append(self._counted_until, read.end)[rows] if has_column else rises.start
            value[rows], is_read[rows] = rises.value / (rises.end - rises.start), False
        power = Spans(start, read.end, value)
        # The one that has the last value goes last.
        for chosen in sorted((is_read & ~np.isnan(value), ~is_read), key=lambda rows: read.end[rows].max(initial=0)):
            if chosen.any():
                self._add_to_gauge(POWER, power.take(chosen), source if is_read[chosen][0] else ReadingSource.COUNTER)
        self._add_to_timeline(POWER, power.take(~np.isnan(value)))
        return power

    def _add_to_gauge(self, key: str, spans: Spans, source: ReadingSource) -> None:
        gauge, seconds = self._gauges.setdefault(key, RunningGauge()), spans.end - spans.start
        gauge.add(float((spans.value * seconds).sum() / seconds.sum()), float(seconds.sum()), source)
        gauge.last = float(spans.value[-1])
        if source != ReadingSource.COUNTER:
            gauge.note_extreme(float(spans.value.min()))
            gauge.note_extreme(float(spans.value.max()))

    def _add_to_timeline(self, key: str, spans: Spans) -> None:
        if key not in TIMELINE_KEYS or not len(spans.value):
            return
        series, width = self._timeline.series_until(key, float(spans.end[-1]))
        while (above := spans.value > series.scale).any():
            series.rescale(float(spans.value[above.argmax()]))
        pieces, _ = spans.cut(np.arange(spans.start[0] // width, spans.end[-1] // width + 1) * width)
        index, lengths = (pieces.start / width).astype(int), pieces.end - pieces.start
        first = run_starts(index)
        seconds = np.add.reduceat(lengths, first)
        low, high = np.minimum.reduceat(pieces.value, first), np.maximum.reduceat(pieces.value, first)
        mean = np.clip(np.add.reduceat(pieces.value * lengths, first) / seconds, low, high)
        buckets = zip(*(each.tolist() for each in (index[first], mean, seconds, low, high)), strict=True)
        for bucket, value, measured, *extremes in buckets:
            series.add(bucket, value, measured)
            for extreme in extremes:
                series.add(bucket, extreme, 0.0)

    def _note_working_peak(self, end: Floats, memory: Floats, in_use: Flags) -> None:
        last_use = latest(np.where(in_use, end, np.nan), self._activity.last_use)
        self._activity.last_use = float(last_use[-1])
        if len(at_work := memory[(end - last_use <= AT_WORK_SECONDS) & ~np.isnan(memory)]):
            self._numbers[WORKING_PEAK] = max(float(at_work.max()), self._numbers.get(WORKING_PEAK, 0.0))
