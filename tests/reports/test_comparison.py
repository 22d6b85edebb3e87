"""The differences between two runs, and the conditions of `sgpu compare --fail-if`."""

import pytest

from slurm_gpustats.errors import InputError
from slurm_gpustats.job_views.compare.rows import Difference, _check, differences, side_of_run
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import ENERGY, POWER
from support.records import HOUR, credited, gauge, gpu


def compared(a, b):
    return {row.key: row for row in differences(side_of_run(a), side_of_run(b))}


def checked(condition, a, b, key="util.mean"):
    return _check(condition, [Difference("other", "", "", 1, 1), Difference(key, "", "", a, b)])


def test_the_runs_sizes_stand_side_by_side():
    assert list(compared(credited([gpu(50)] * 2), credited([gpu(50)] * 3, 2 * HOUR)).values())[:4] == [
        ("elapsed_seconds", "Elapsed", "s", 3600, 7200),
        ("gpu_count", "GPUs", "", 2, 3),
        ("gpu_hours", "GPU-hours", "h", 2, 6),
        ("coverage", "Coverage", "ratio", 1, 0.5),
    ]


def test_a_run_that_never_started_has_unknown_hours():
    assert compared(credited([]), credited([gpu()]))["gpu_hours"][-2:] == (None, 1)


def test_idle_time_is_compared_in_total_and_by_phase():
    rows = compared(credited([gpu(50, idle=Idle(1, 2, 3, 4))]), credited([gpu(50)]))
    assert rows["idle_seconds.total"] == ("idle_seconds.total", "Idle time, total", "s", 10, None)
    assert [rows[f"idle_seconds.{phase}"].a for phase in ("unused", "startup", "middle", "tail")] == [1, 2, 3, 4]


def test_a_gauge_is_compared_by_mean_and_extremes_and_only_utilisation_by_percentiles():
    card = gpu(46, gauges={POWER: gauge(300, min=90, max=650)}, histogram={"10": 60, "100": 40})
    rows = compared(credited([gpu()]), credited([card]))
    assert [row for key, row in rows.items() if key.startswith(POWER)] == [
        ("power_watts.mean", "Power, mean", "W", None, 300),
        ("power_watts.min", "Power, min", "W", None, 90),
        ("power_watts.max", "Power, max", "W", None, 650),
    ]
    assert [rows[f"gpu_util_percent.{part}"].b for part in ("mean", "p50", "p95")] == [46, 10, 100]


def test_a_counter_is_compared_as_one_number():
    rows = compared(credited([gpu(numbers={ENERGY: 5})]), credited([gpu(numbers={ENERGY: 4})] * 2))
    assert rows[ENERGY] == (ENERGY, "Energy", "J", 5, 8)


@pytest.mark.parametrize(
    ("a", "b", "change", "percent"),
    [(80, 60, -20, -25), (40, 60, 20, 50), (5, 5, 0, 0), (0, 5, 5, None), (None, 5, None, None), (5, None, None, None)],
)
def test_a_change_is_from_a_to_b_and_its_percentage_is_of_a(a, b, change, percent):
    row = Difference("key", "", "", a, b)
    assert (row.change, row.change_percent) == (change, percent)


@pytest.mark.parametrize(
    ("condition", "holds_at", "not_at"),
    [
        ("util.mean<-10%", 44, 45),
        ("util.mean<=-10%", 45, 46),
        ("util.mean<-10", 39, 40),
        ("util.mean<60", 59, 60),
        ("util.mean>+10%", 56, 55),
        ("util.mean>10%", 56, 55),
        ("util.mean>=+10", 60, 59),
        (" util.mean > 1.25e1 ", 13, 12.5),
    ],
)
def test_a_condition_is_on_the_relative_change_the_change_or_b_itself(condition, holds_at, not_at):
    assert checked(condition, 50, holds_at)[:2] == (condition, True)
    assert checked(condition, 50, not_at)[:2] == (condition, False)


@pytest.mark.parametrize(
    ("condition", "detail"),
    [("util<-10%", "it changed by +50%"), ("util<-10", "it changed by +20"), ("util<10", "it is 60")],
)
def test_a_check_tells_the_value_that_it_tested(condition, detail):
    assert checked(condition, 40, 60).detail == detail


def test_any_rise_from_zero_is_more_than_every_percentage_and_staying_there_is_none():
    assert checked("util>+1000%", 0, 0.1).failed
    assert not checked("util<-1%", 0, 0.1).failed
    assert checked("util>=+0%", 0, 0).failed
    assert not checked("util>+0%", 0, 0).failed


@pytest.mark.parametrize(("condition", "a", "b"), [("util<-10%", None, 5), ("util<-10", 5, None), ("util<1", 5, None)])
def test_a_condition_on_an_unknown_figure_fails(condition, a, b):
    assert checked(condition, a, b) == (condition, True, "util.mean is not known for both runs")


def test_a_condition_on_b_itself_needs_no_a():
    assert not checked("util<1", None, 5).failed


@pytest.mark.parametrize("key", ["idle", "idle.mean", "idle.total"])
def test_a_bare_key_means_the_mean_or_the_total(key):
    assert checked("idle>4", 0, 5, key).failed


@pytest.mark.parametrize("condition", ["util", "util=5", "util<", "util<5 or more"])
def test_a_malformed_condition_is_refused(condition):
    with pytest.raises(InputError, match="is not a condition"):
        checked(condition, 1, 2)


def test_an_unknown_figure_is_refused_with_the_nearest_known_one():
    with pytest.raises(InputError, match=r"util\.mena; did you mean util\.mean"):
        checked("util.mena<5", 1, 2)
