"""The rate, the cost of a unit and the time left, from what the nodes counted."""

import pytest

from slurm_gpustats.accounting.progress import rate_curve
from slurm_gpustats.model.metrics import ENERGY, POWER
from slurm_gpustats.model.progress import NodeProgress
from slurm_gpustats.model.segments import GpuSegment, SegmentSums
from support.records import HOUR, START, credited, gauge, gpu, node_run


def counting(rate=2.0, first=600, last=HOUR, lead=1, **more):
    """A node that counted at this rate after ten minutes of start-up."""
    done = lead + rate * (last - first)
    history = [(first, 0), (last, done - lead)]
    return NodeProgress("steps", done, None, first, last, HOUR, lead, 1.0, history=history)._replace(**more)


def running(*nodes, limit=2 * HOUR, **info):
    node_runs = [node_run(f"n{at}", seen=each.until, ending=None, progress=[each]) for at, each in enumerate(nodes, 1)]
    gpus = [gpu(90, node=each.node) for each in node_runs]
    return credited(gpus, node_runs=node_runs, time_limit_seconds=limit, **info)


def ended(counted, gpus=None, **info):
    return credited(gpus or [gpu(90)], node_runs=[node_run(progress=[counted])], **info)


def test_the_rate_leaves_out_the_start_up_and_the_cost_of_a_unit_does_not():
    card = gpu(90, gauges={POWER: gauge(100)}, numbers={ENERGY: 360_000})
    [progress] = ended(counting(lead=0), [card]).progress
    assert progress[:6] == ("steps", 6000, 2.0, 6000 / HOUR, 60.0, 1 / 6000)


def test_energy_that_covers_part_of_the_gpus_gives_no_cost():
    card = gpu(90, gauges={POWER: gauge(100)}, numbers={ENERGY: 360_000})
    assert ended(counting(), [card, gpu(90, slot="1")]).progress[0].joules_each is None


@pytest.mark.parametrize(("limit", "in_time"), [(HOUR + 1001, True), (HOUR + 999, False), (None, None)])
def test_counts_are_summed_over_nodes_and_their_one_total_is_not(limit, in_time):
    [progress] = running(*[counting(total=16_002)] * 2, limit=limit).progress
    assert (progress.done, progress.total, progress.per_second) == (12_002, 16_002, 4.0)
    assert (progress.seconds_left, progress.finishes_in_time) == (1000, in_time)


def test_a_node_whose_report_is_older_does_not_lower_the_rate():
    assert running(counting(), counting(last=HOUR - 60, until=HOUR - 60)).progress[0].per_second == pytest.approx(4)


def test_nodes_that_count_one_after_the_other_do_not_double_the_rate():
    assert running(counting(last=2100), counting(first=2100)).progress[0].per_second == 2


def test_a_resumed_job_may_begin_by_counting_what_it_had_done():
    [progress] = running(counting(lead=50_000, total=57_000), restart_count=1).progress
    assert (progress.per_second, progress.seconds_left) == (2, 500)


@pytest.mark.parametrize("counted", [counting(total=1500), NodeProgress("steps", total=10**9, until=HOUR)])
def test_no_estimate_once_the_total_is_passed_or_before_the_first_count(counted):
    [progress] = running(counted).progress
    assert (progress.seconds_left, progress.finishes_in_time) == (None, None)


def test_the_first_slow_steps_give_an_estimate_but_no_verdict():
    [progress] = running(counting(0.1, first=HOUR - 100, total=10**6)).progress
    assert (progress.seconds_left > 2 * HOUR, progress.finishes_in_time) == (True, None)


@pytest.mark.parametrize(("state", "left"), [("TIMEOUT", 500), ("FAILED", None), ("COMPLETED", None)])
def test_a_run_that_timed_out_says_how_much_more_it_needed(state, left):
    [progress] = ended(counting(total=7001), state=state).progress
    assert (progress.seconds_left, progress.finishes_in_time) == (left, None)


def test_one_count_at_the_end_gives_the_rate_over_the_whole_run():
    assert ended(counting(first=HOUR, lead=7200)).progress[0].per_second == 2


def test_a_suspension_that_the_node_missed_is_no_silence():
    stopped = counting(last=1600, awaited=(1600, HOUR))
    assert running(stopped).progress[0].overdue_seconds == 2000
    assert running(stopped, suspended_seconds=1990).progress[0].overdue_seconds == 10


def test_steps_and_phases_have_their_own_counts_and_rates():
    def segment(label, seconds, **more):
        return GpuSegment(label, START, START + seconds, seconds, sums=SegmentSums(seconds), **more)

    summed = segment("+\nwork", 500, program="work", numbers=(100, 120))
    card = gpu(90, steps=[segment("0", 1000), summed], phases=[segment("fit", 2000), segment("save", 100)])
    run = ended(counting(steps={"0": 5000, summed.label: 1000}, phases={"fit": 6000}), [card])
    rates = {each.name: [unit.per_second for unit in each.progress] for each in (*run.steps, *run.phases)}
    assert rates == {"batch": [], "step 0": [5], "work": [2], "fit": [3], "save": []}


def test_the_curve_sums_the_nodes_and_is_unknown_before_the_first_count():
    run = running(counting(), counting(last=1800))
    assert rate_curve(run, "steps", START, START + HOUR, 6) == pytest.approx([None, 4, 4, 2, 2, 2])
