"""Suspended time is neither allocated, measured nor idle."""

import pytest
from pytest import approx

from slurm_gpustats.accounting.attribution import apply_suspension
from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import ENCODER, ENERGY, IDLE, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import DaySums
from slurm_gpustats.model.runs import Usage
from support.records import credited, gauge, gpu, mig_slice, shard

SHORT = "short_gap_seconds"


def test_a_suspended_job_has_the_figures_of_the_time_in_which_it_ran():
    run = credited([gpu(40, 1000, idle=Idle(startup=100, middle=500))], 1000, suspended_seconds=500)
    assert run.usage == approx(Usage(allocated=500, measured=500, busy=400, idle=100, idle_known=500))
    assert (run.summary.mean(UTIL), run.summary.coverage, run.summary.idle) == (80, 1, Idle(startup=100))


def test_a_gap_in_a_suspended_job_is_held_against_the_time_in_which_it_ran():
    run = credited([gpu(20, 900, idle=Idle(middle=500))], 1000, suspended_seconds=500)
    assert (run.summary.coverage, run.summary.interruption.code) == (0.8, "no_data")


def test_a_jobstats_mean_is_not_corrected_for_suspension():
    run = credited([gpu(40, 1000, idle=Idle(middle=500))], 1000, suspended_seconds=500, source=RunSource.JOBSTATS)
    assert run.summary.mean(UTIL) == 40


@pytest.mark.parametrize(
    ("suspended", "idle", "short", "measured"),
    [
        (30, Idle(startup=100, middle=70, tail=100), 100, 970),
        (130, Idle(startup=100, tail=100), 70, 870),
        (230, Idle(startup=100, tail=70), 0, 770),
        (330, Idle(startup=70), 0, 670),
        (402, Idle(), 0, 600),
    ],
)
def test_suspension_comes_out_of_gaps_then_pauses_then_the_ends_and_never_out_of_work(suspended, idle, short, measured):
    before = gpu(30, 1000, idle=Idle(startup=100, middle=100, tail=100), numbers={SHORT: 100})
    figures = apply_suspension(before, suspended).figures
    assert (figures.idle, figures.numbers[SHORT], figures.seconds(UTIL)) == (idle, short, measured)
    assert figures.mean(UTIL) * measured == approx(30 * 1000)


@pytest.mark.parametrize("suspended", [400, 1000])
def test_an_unused_gpu_is_unused_for_the_time_in_which_the_job_ran(suspended):
    before = gpu(gauges={UTIL: gauge(0, 1000, max=0)}, idle=Idle(unused=1000))
    figures = apply_suspension(before, suspended).figures
    assert (figures.idle, figures.mean(UTIL)) == (Idle(unused=1000 - suspended), 0)
    assert figures.seconds(UTIL) == approx(1000 - suspended, abs=1e-6)


def test_a_gpu_that_never_worked_gains_no_utilisation():
    assert apply_suspension(gpu(0, 1000, idle=Idle(unused=1000)), 500).figures.mean(UTIL) == 0


def test_the_corrected_mean_never_passes_the_highest_reading():
    before = gpu(gauges={UTIL: gauge(31, 1000, max=60)}, idle=Idle(middle=500))
    assert apply_suspension(before, 500).figures.mean(UTIL) == 60


def drawing(rest, **fields):
    """1,000 s, of which `rest` were at 50 W and the others at 300 W."""
    joules = 50 * rest + 300 * (1000 - rest)
    power = {POWER: gauge(joules / 1000, 1000, min=50, max=300)}
    return gpu(100 - rest / 10, 1000, gauges=power, numbers={ENERGY: joules}, idle=Idle(middle=rest), **fields)


def test_a_suspension_that_the_node_did_not_see_is_taken_out_at_the_lowest_power():
    figures = credited([drawing(400)], 1000, suspended_seconds=400).summary
    assert (figures.mean(POWER), figures.numbers[ENERGY]) == approx((300, 180_000))
    assert [(doubt.code, doubt.seconds) for doubt in figures.doubts] == [("suspended", 400)]
    assert health_of(figures)[1] == []


def test_that_energy_comes_out_of_the_days_that_had_the_rest():
    days = {"mon": DaySums(500, 500, 0, 150_000), "tue": DaySums(500, 100, 400, 50_000)}
    after = apply_suspension(drawing(400, days=days), 400)
    assert [sums.energy_joules for sums in after.days.values()] == approx([150_000, 30_000])


@pytest.mark.parametrize("rest", [0, 300])
def test_use_is_unknown_if_the_card_worked_during_a_suspension_that_the_node_did_not_see(rest):
    run = credited([drawing(rest, days={"mon": DaySums(1000, 1000 - rest, rest)})], 1000, suspended_seconds=400)
    assert [run.summary.unavailable[key].code for key in (ENERGY, POWER, UTIL, IDLE)] == ["suspended"] * 4
    assert run.usage == Usage(allocated=600)


def test_that_holds_for_a_card_that_reports_no_power():
    run = credited([gpu(90, 1000, idle=Idle(middle=100))], 1000, suspended_seconds=400)
    assert run.summary.unavailable[UTIL].code == "suspended"


def test_slurms_rounding_does_not_make_energy_unknown():
    figures = credited([drawing(0)], 1000, suspended_seconds=2).summary
    assert (figures.numbers[ENERGY], figures.doubts) == (300_000, [])


@pytest.mark.parametrize("part", [shard(80, 1000, empty_seconds=1000), mig_slice(0.25, empty_seconds=1000)])
def test_an_empty_part_of_a_card_is_not_idle_while_suspended(part):
    assert credited([part], 1000, suspended_seconds=600).summary.idle == Idle(unused=400)


@pytest.mark.parametrize(("suspended", "left"), [(100, 200), (400, 0)])
@pytest.mark.parametrize("util", [None, 0])
def test_empty_time_shrinks_by_the_suspension_but_not_below_zero(util, suspended, left):
    assert apply_suspension(gpu(util, idle=Idle(unused=300), empty_seconds=300), suspended).empty_seconds == left


def test_days_lose_suspended_time_in_proportion_to_their_idle_time():
    days = {"mon": DaySums(1000, 500, 300, 7), "tue": DaySums(1000, 100, 100, 8), "wed": DaySums(1000, 600, 0, 9)}
    after = apply_suspension(gpu(40, 3000, idle=Idle(middle=400), days=days), 200)
    assert after.days == {"mon": (850, 500, 150, 7), "tue": (950, 100, 50, 8), "wed": (1000, 600, 0, 9)}


def test_days_lose_a_short_suspension_in_proportion_to_their_time_without_work():
    days = {"mon": DaySums(1000, 700), "tue": DaySums(1000, 900), "wed": DaySums(1000, 1000)}
    after = apply_suspension(gpu(86, 3000, idle=Idle(), numbers={SHORT: 50}, days=days), 40)
    assert after.days == {"mon": DaySums(970, 700), "tue": DaySums(990, 900), "wed": DaySums(1000, 1000)}


def test_a_day_loses_both_the_gaps_and_the_pauses_that_were_suspension():
    before = gpu(50, 1000, idle=Idle(middle=100, tail=200), numbers={SHORT: 50}, days={"mon": DaySums(1000, 500, 300)})
    assert apply_suspension(before, 130).days == {"mon": DaySums(870, 500, 200)}


def test_a_day_that_was_all_suspension_is_left_empty():
    days = {"mon": DaySums(1000, 1000), "tue": DaySums(500, 0, 500)}
    assert apply_suspension(gpu(66, 1500, idle=Idle(middle=500), days=days), 500).days["tue"] == DaySums()


def test_days_that_were_all_work_lose_nothing():
    days = {"mon": DaySums(1000, 1000)}
    assert apply_suspension(gpu(100, 1000, idle=Idle(), days=days), 2).days == days


@pytest.mark.parametrize("key", [SM_ACTIVITY, ENCODER])
def test_the_other_kinds_of_activity_leave_it_out_too(key):
    hour_of_three = gpu(30, 10800, gauges={key: gauge(20, 10800)}, idle=Idle(middle=7200))
    figures = apply_suspension(hour_of_three, 7200).figures
    assert (figures.mean(UTIL), figures.mean(key), figures.seconds(key)) == approx((90, 60, 3600))


def test_it_is_taken_from_the_lowest_levels_of_utilisation():
    histogram = {"90": 3600, "1": 200, "0": 7100}
    run = credited([gpu(30, 10900, idle=Idle(middle=7300), histogram=histogram)], 10900, suspended_seconds=7200)
    assert run.gpus[0].histogram == {"0": 0, "1": 100, "90": 3600}
    assert (run.gpus[0].figures.gauges[UTIL].p50, run.summary.gauges[UTIL].p50) == (90, 90)
