"""Long stretches of low utilisation in a job whose mean is not low. Work at 14% takes a fifth as long at 70%."""

import pytest

from support.judging import HOUR, codes, decided, finding, job, traced


def phases(run):
    found = [each.evidence["phases"] for each in decided(run) if each.code == "low_utilization"]
    return [(phase["from_seconds"], phase["to_seconds"]) for each in found for phase in each]


def test_low_phases_lose_their_own_hours_on_every_gpu_and_the_costliest_comes_first():
    each = traced((180, 28), (180, 90), (360, 14), (240, 90))
    assert decided(job(each, each)) == [
        finding(
            "low_utilization",
            "warning",
            0.22,
            util_percent=(180 * 28 + 420 * 90 + 360 * 14) / 960,
            phases=[
                {"from_seconds": 360, "to_seconds": 720, "util_percent": 14, "gpu_hours": 2 * 0.1 * 0.8},
                {"from_seconds": 0, "to_seconds": 180, "util_percent": 28, "gpu_hours": 2 * 0.05 * 0.6},
            ],
        )
    ]


def test_a_phase_is_low_under_35_percent():
    assert phases(job(traced((300, 34.5), (660, 90)))) == [(0, 300)]
    assert codes(job(traced((300, 35), (660, 90)))) == []


def test_a_phase_under_two_percent_is_idle_rather_than_low():
    assert phases(job(traced((300, 2), (660, 90)))) == [(0, 300)]
    assert phases(job(traced((300, 1.5), (660, 90)))) == []


def test_a_low_phase_counts_from_three_minutes():
    assert phases(job(traced((780, 90), (180, 14)))) == [(780, 960)]
    assert codes(job(traced((810, 90), (150, 14)))) == []


def test_a_low_phase_counts_from_five_percent_of_the_job():
    assert phases(job(traced((240, 14), (4560, 90)))) == [(0, 240)]
    assert codes(job(traced((240, 14), (4590, 90)))) == []


def test_a_long_job_is_looked_at_in_256_parts():
    # Parts of two minutes. The seventeenth is half low and half high.
    assert phases(job(traced((1984, 14), (28736, 90)))) == [(0, 1920)]


def test_a_half_minute_with_a_pause_in_it_is_left_out_of_the_phases_hours():
    paused = [(10, 21), (10, 0), (10, 21)]
    [found] = decided(job(traced(*paused * 4, (120, 14), (720, 90))))
    assert found.evidence["phases"] == [
        {"from_seconds": 0, "to_seconds": 240, "util_percent": 14, "gpu_hours": pytest.approx(120 * 0.8 / HOUR)}
    ]


def test_a_phase_with_pauses_in_over_half_of_it_is_not_one_of_low_utilisation():
    paused = [(10, 21), (10, 0), (10, 21)]
    assert phases(job(traced(*paused * 4, (90, 14), (750, 90)))) == []


def test_time_that_was_not_measured_ends_a_phase():
    assert phases(job(traced((180, 14), (60, None), (120, 14), (600, 90)), seconds=960)) == [(0, 180)]


def test_a_run_whose_start_is_unknown_has_no_phases():
    assert codes(job(traced((300, 14), (660, 90)))._replace(start=None)) == []


def test_a_low_phase_may_be_one_of_encoding_where_a_video_engine_averages_one_percent():
    assert codes(job(traced((300, 14), (660, 90), encoder_util_percent=1))) == []
    assert codes(job(traced((300, 14), (660, 90), encoder_util_percent=0.9))) == ["low_utilization"]
