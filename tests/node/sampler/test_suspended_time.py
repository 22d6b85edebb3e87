"""The sampler leaves out what a card does while the job is suspended. The simulated driver knows the truth."""

import pytest
from pytest import approx

from slurm_gpustats.model.metrics import ENERGY, MEMORY, POWER, UTIL
from slurm_gpustats.node.sampler.replay import SegmentScript, replay
from support import gpus
from support.measuring import SETTINGS, START, LibraryClock, job_from, step

OWN, STRANGER, REST = (60, 200, 1), (100, 390, 70), (0, 90, 1)  # percent, watts and GiB


def measured(bench, spells, script):
    util, watts, memory = ([(seconds, load[at]) for seconds, load in spells] for at in range(3))
    memory = [(seconds, gib * gpus.GIB) for seconds, gib in memory]
    driver, _ = bench.open([gpus.a100("GPU-a", util=util, watts=watts, memory=memory)])
    seconds = sum(seconds for seconds, _ in spells)
    return replay(driver.card(0), "n1", "0", LibraryClock(bench._library), seconds, SETTINGS, script=script)


@pytest.mark.parametrize("meanwhile", [STRANGER, REST])
def test_a_job_and_its_steps_have_the_figures_of_their_own_time(bench, meanwhile):
    script = SegmentScript([step(0, 100, [0]), step(100, 900, [0])], [(0, "all")], [(300, 800)])
    gpu = measured(bench, [(300.1, OWN), (499.8, meanwhile), (100.1, OWN)], script)
    job = job_from([gpu], 900, suspended_seconds=500)
    figures = job.summary
    assert (figures.numbers[ENERGY], figures.mean(POWER), figures.mean(UTIL)) == approx((80_000, 200, 60), rel=0.005)
    assert (figures.peak(POWER), figures.peak(MEMORY)) == approx((200, gpus.GIB), rel=0.01)
    assert (figures.coverage, figures.idle.total, figures.doubts) == (1, 0, [])
    parts = [*job.steps[1:], *job.phases]
    assert [each.summary.numbers[ENERGY] for each in parts] == approx([20_000, 60_000, 80_000], rel=0.005)
    assert [each.elapsed for each in parts] == approx([100, 300, 400], abs=0.1)
    assert [each.usage.allocated for each in parts] == approx([100, 300, 400], abs=0.1)
    assert gpu.suspended.sums[POWER] == approx((500, 500 * meanwhile[1]), rel=0.005)  # for the card's own hours


def test_gang_scheduling(bench):
    """Slurm counts each suspension from 3 s before the job stops."""
    script = SegmentScript(suspensions=[(start, start + 30) for start in range(30, 1200, 60)])
    job = job_from([measured(bench, [(30, OWN), (30, STRANGER)] * 20, script)], 1200, suspended_seconds=660)
    assert job.summary.numbers[ENERGY] == approx(600 * 200, rel=0.005)


def test_until_slurm_has_told_of_it_the_time_is_unknown(bench):
    job = job_from([measured(bench, [(100, OWN), (300, REST)], SegmentScript(suspensions=[(100, 400)]))], 400)
    assert (job.summary.coverage, job.summary.interruption.code) == (approx(0.25, abs=0.01), "suspended")


def test_a_job_that_is_cancelled_while_suspended_keeps_its_own_idle_time(bench):
    gpu = measured(bench, [(100, OWN), (200, REST), (500, STRANGER)], SegmentScript(suspensions=[(300, 800)]))
    job = job_from([gpu], 800, slurm_start=START, slurm_end=START + 300, state="CANCELLED")
    assert (job.summary.numbers[ENERGY], job.usage.idle) == approx((38_000, 200), rel=0.01)
