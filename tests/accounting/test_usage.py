"""A GPU's time as sums, and the days to which they go."""

import pytest
from pytest import approx

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.accounting.usage import add_usage, gpu_usage, usage_by_day
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import DECODER, ENCODER, ENERGY
from slurm_gpustats.model.node_record import DaySums
from slurm_gpustats.model.runs import Usage
from support.records import DAY, HOUR, START, credited, gauge, gpu, mig_slice, node_run, shard

FIRST, SECOND = "2026-01-01", "2026-01-02"


def days_of(run, zone="UTC"):
    return {(row.day, row.model): (row.usage, row.energy_joules) for row in usage_by_day(run, Calendar(zone))}


def over_midnight(gpus, **node):
    """1000 s on the first day, and 3000 s on the second."""
    return credited(gpus, node_runs=[node_run(start=DAY - 1000, seen=DAY + 3000, **node)])


def test_usages_add_up_field_by_field():
    assert add_usage([Usage(1, 2, 3, 4, 5, 6), Usage(10, 20, 30, 40, 50, 60)]) == Usage(11, 22, 33, 44, 55, 66)
    assert add_usage([]) == Usage()


def test_busy_and_idle_time_are_parts_of_the_measured_time_alone():
    usage = gpu_usage(gpu(25, 800, coverage=0.8, idle=Idle(startup=100, middle=50, tail=10)), 1000)
    assert usage == approx(Usage(allocated=1000, measured=800, busy=200, idle=160, idle_known=800))


def test_a_slice_counts_as_its_share_of_the_card():
    usage = gpu_usage(mig_slice(3 / 7, 50, 700, idle=Idle(tail=70)), 700)
    assert usage == approx(Usage(allocated=300, measured=300, busy=150, idle=30, idle_known=300))


def test_a_mean_alone_says_nothing_of_idle_time():
    assert gpu_usage(gpu(25, 1000), 1000) == Usage(allocated=1000, measured=1000, busy=250)


def test_a_gpu_without_utilisation_is_allocated_and_nothing_else():
    assert gpu_usage(gpu(), 1000) == Usage(allocated=1000)


def test_a_share_of_unknown_size_counts_as_none():
    assert gpu_usage(gpu(50, shared=True), 1000) == Usage()


@pytest.mark.parametrize("idle_seconds", [1002, 1003])
def test_time_measured_beyond_slurms_rounded_allocation_is_scaled_down(idle_seconds):
    assert gpu_usage(gpu(0, 1002, idle=Idle(unused=idle_seconds)), 1000) == Usage(1000, 1000, 0, 1000, 1000)
    assert gpu_usage(shard(idle=Idle(unused=idle_seconds)), 1000) == Usage(250, 250, 0, 250, 250)


@pytest.mark.parametrize(("encoder", "decoder", "video"), [(60, 30, 400), (30, 50, 300), (10, 10, 0)])
def test_video_time_is_what_the_busier_engine_did_beyond_utilisation(encoder, decoder, video):
    assert gpu_usage(gpu(20, 1000, gauges={ENCODER: gauge(encoder), DECODER: gauge(decoder)}), 1000).video == video


def test_a_job_that_worked_on_one_day_and_idled_on_the_next_shows_so():
    days = {FIRST: DaySums(1000, 800, 0, 600), SECOND: DaySums(1000, 0, 1000, 200)}
    card = gpu(40, 2000, gauges={ENCODER: gauge(50)}, idle=Idle(tail=1000), numbers={ENERGY: 800}, days=days)
    assert days_of(over_midnight([card])) == {
        (FIRST, None): (Usage(allocated=1000, measured=1000, busy=800, idle=0, idle_known=1000, video=100), 600),
        (SECOND, None): (Usage(allocated=3000, measured=1000, busy=0, idle=1000, idle_known=1000, video=100), 200),
    }


def test_without_daily_sums_each_day_gets_its_share_of_the_time_held():
    card = gpu(40, 4000, gauges={ENCODER: gauge(50)}, idle=Idle(tail=400), numbers={ENERGY: 800})
    assert days_of(over_midnight([card])) == {
        (FIRST, None): (Usage(1000, 1000, 400, 100, 1000, 100), 200),
        (SECOND, None): (Usage(3000, 3000, 1200, 300, 3000, 300), 600),
    }


def test_a_day_on_which_nothing_was_measured_has_only_allocated_time():
    card = gpu(50, 1000, numbers={ENERGY: 800}, days={FIRST: DaySums(1000, 500, 0, 800)})
    assert days_of(over_midnight([card])) == {
        (FIRST, None): (Usage(1000, 1000, 500), 800),
        (SECOND, None): (Usage(3000), 0),
    }


def test_a_day_without_power_readings_gets_no_energy():
    card = gpu(0, 4000, numbers={ENERGY: 8}, days={FIRST: DaySums(1000), SECOND: DaySums(3000, energy_joules=8)})
    assert [energy for _, energy in days_of(over_midnight([card])).values()] == [0, 8]


def test_a_shared_cards_daily_sums_do_not_place_the_jobs_idle_time():
    part = shard(50, 4000, empty_seconds=4000, days={FIRST: DaySums(1000, 0, 1000), SECOND: DaySums(3000, 2000)})
    assert [usage.idle for usage, _ in days_of(over_midnight([part])).values()] == [250, 750]


def test_sums_dated_outside_slurms_times_go_to_the_days_that_the_job_held():
    card = gpu(50, 100, days={"2025-12-31": DaySums(2, 1), FIRST: DaySums(98, 49)})
    assert days_of(credited([card], 100)) == {(FIRST, None): (Usage(100, 100, 50), None)}


def test_each_model_has_its_own_row_in_which_its_gpus_add_up():
    gpus = [gpu(util, model=model, numbers={ENERGY: util}) for model, util in (("A", 25), ("B", 10), ("A", 75))]
    assert days_of(credited(gpus)) == {
        (FIRST, "A"): (Usage(7200, 7200, 3600), 100),
        (FIRST, "B"): (Usage(3600, 3600, 360), 10),
    }


def test_days_end_at_the_sites_midnight():
    days = days_of(credited([gpu()], 8 * HOUR), "America/New_York")
    assert days == {("2025-12-31", None): (Usage(5 * HOUR), None), (FIRST, None): (Usage(3 * HOUR), None)}


def test_a_running_job_counts_up_to_its_latest_report():
    assert [usage.allocated for usage, _ in days_of(over_midnight([gpu()], ending=None)).values()] == [1000, 3000]


def test_an_epilog_after_midnight_adds_no_day_to_a_job_that_ended_before():
    assert days_of(credited([gpu()], DAY + 5, slurm_end=START + DAY - 5)) == {(FIRST, None): (Usage(DAY - 5), None)}


def test_a_run_of_no_length_keeps_its_energy_on_the_day_it_was_seen():
    run = credited([gpu(numbers={ENERGY: 5})], node_runs=[node_run(start=None, seen=DAY + 1)])
    assert days_of(run) == {(SECOND, None): (Usage(), 5)}


@pytest.mark.parametrize(("busy", "expected"), [(0, True), (349, True), (350, False), (900, False)])
def test_underuse_is_work_below_the_low_percentage(busy, expected):
    assert is_underused(busy, 1000, 35) is expected


@pytest.mark.parametrize(("busy", "healthy", "expected"), [(140, 70, 800), (140, 50, 720), (700, 70, 0)])
def test_underused_time_is_what_the_work_would_not_need_at_a_healthy_utilisation(busy, healthy, expected):
    assert underused_seconds(busy, 1000, healthy) == approx(expected)
