import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import ENERGY, MEMORY, POWER, SM_ACTIVITY, TEMPERATURE, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.readings import Point, Span, Total
from slurm_gpustats.stats.accumulator import Accumulator
from slurm_gpustats.stats.timeline import MAX_BUCKETS, TIMELINE_KEYS, TimelineBuilder, decode_timeline
from support.measuring import SETTINGS, START

STEPS = st.lists(st.tuples(st.floats(0.01, 5000), st.integers(0, 100)), min_size=1, max_size=60)


def spans(steps):
    at = 0.0
    for seconds, value in steps:
        yield at, at + seconds, value
        at += seconds


def measured(steps, origin=START):
    accumulator = Accumulator(origin, SETTINGS)
    for start, end, value in spans(steps):
        accumulator.add([Span(UTIL, start, end, value, "ring")], end, 1)
    return accumulator.result(Gpu("n1", "0"))


def figures_after(*batches):
    accumulator = Accumulator(START, SETTINGS)
    for at, *readings in batches:
        accumulator.add(readings, at, 1)
    return accumulator.result(Gpu("n1", "0")).figures


@given(STEPS)
def test_the_mean_is_weighted_by_time(steps):
    gauge, length = measured(steps).figures.gauges[UTIL], sum(seconds for seconds, _ in steps)
    assert gauge.mean == pytest.approx(sum(seconds * value for seconds, value in steps) / length, abs=1e-3)
    assert (gauge.min, gauge.max) == (min(value for _, value in steps), max(value for _, value in steps))
    assert gauge.seconds == pytest.approx(length)


@given(STEPS)
def test_percentiles_split_the_time(steps):
    gauge = measured(steps).figures.gauges[UTIL]
    for level, share in ((gauge.p50, 0.5), (gauge.p95, 0.95)):
        assert sum(seconds for seconds, value in steps if value <= level) >= share * gauge.seconds - 0.1
        assert sum(seconds for seconds, value in steps if value < level) <= share * gauge.seconds + 0.1


@given(STEPS)
def test_the_days_add_up_to_the_whole(steps):
    gpu = measured(steps)
    gauge, days = gpu.figures.gauges[UTIL], gpu.days.values()
    assert sum(day.measured_seconds for day in days) == pytest.approx(gauge.seconds, abs=0.01)
    assert sum(day.busy_seconds for day in days) == pytest.approx(gauge.seconds * gauge.mean / 100, abs=0.5)
    assert sum(day.idle_seconds for day in days) == pytest.approx(gpu.figures.idle.total, abs=0.01)


@given(STEPS)
def test_a_checkpoint_changes_nothing(steps):
    accumulator = Accumulator(START, SETTINGS)
    for start, end, value in spans(steps):
        accumulator.add([Span(UTIL, start, end, value, "ring")], end, 1)
        last = accumulator.result(Gpu("n1", "0"))
    assert last == measured(steps)


@given(STEPS)
def test_a_timeline_keeps_the_area_and_the_extremes(steps):
    timeline, length = decode_timeline(measured(steps).timeline), sum(seconds for seconds, _ in steps)
    means = timeline.row(UTIL)
    assert len(means) <= MAX_BUCKETS
    widths = [min(timeline.width, length - index * timeline.width) for index in range(len(means))]
    area = sum(mean * width for mean, width in zip(means, widths, strict=True))
    assert area / length == pytest.approx(sum(seconds * value for seconds, value in steps) / length, abs=0.26)
    assert min(timeline.row(UTIL, "min")) == min(value for _, value in steps)
    assert max(timeline.row(UTIL, "max")) == max(value for _, value in steps)


@pytest.mark.parametrize("seconds", [3, 512, 513, 512 * 4096, 365 * 86400])
def test_a_timeline_with_every_series_fits_8_kib(seconds):
    builder = TimelineBuilder()
    for key in TIMELINE_KEYS:
        builder.add(key, 0, seconds, 50)
    assert len(builder.encode(START)) <= 8192


def test_a_gap_is_unknown_in_the_timeline():
    builder = TimelineBuilder()
    builder.add(UTIL, 0, 2, 0)
    builder.add(UTIL, 4, 5, 80)
    assert decode_timeline(builder.encode(START)).row(UTIL) == [0, 0, None, None, 80]


def test_a_reading_does_not_stand_for_a_gap():
    figures = figures_after((1, Point(TEMPERATURE, 40)), (8, Point(TEMPERATURE, 40)), (100, Point(TEMPERATURE, 80)))
    assert figures.seconds(TEMPERATURE) == 9


@pytest.mark.parametrize("value", [-1, 100.5, 2e9, 140737488355328.0, float("nan"), float("inf")])
def test_an_impossible_value_is_dropped_not_clamped(value):
    figures = figures_after(*((at, Point(SM_ACTIVITY, each)) for at, each in enumerate((50, value, 70), 1)))
    assert figures.gauges[SM_ACTIVITY][:4] == (60, 50, 70, 2)


def test_only_impossible_values_leave_a_reason():
    figures = figures_after((1, Point(MEMORY, 2.0**64)))
    assert MEMORY not in figures.gauges
    assert figures.unavailable[MEMORY].code == "invalid_value"


def test_energy_is_the_sum_of_the_rises():
    figures = figures_after(*((at, Total(ENERGY, joules)) for at, joules in enumerate((9000, 9100, 9300, 50, 350))))
    assert figures.numbers[ENERGY] == 600


def test_a_dead_energy_counter_gives_way_to_power():
    figures = figures_after(*((at, Total(ENERGY, 5), Point(POWER, 100)) for at in range(11)))
    assert figures.numbers[ENERGY] == 1000


def test_days_are_the_sites_even_when_the_clocks_change():
    oslo = Calendar("Europe/Oslo")
    days = dict(oslo.split(oslo.midnight("2026-10-24") + 3600, oslo.midnight("2026-10-26") + 60))
    assert days == {"2026-10-24": 23 * 3600, "2026-10-25": 25 * 3600, "2026-10-26": 60}
