"""What holds of the findings' hours in any job."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.findings.definition import Definition, Found, LossKind, Words
from slurm_gpustats.findings.gpu_time import Lost
from slurm_gpustats.findings.losses import losses_of
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.settings.site import FindingSettings
from support.judging import HOUR, START, gpu, job, traced, unmeasured, unused

LENGTHS = st.sampled_from([HOUR, 300, 10 * HOUR])


@st.composite
def gpus(draw, seconds):
    kind = draw(st.sampled_from(["used"] * 6 + ["unused", "unmeasured"]))
    if kind != "used":
        return unused(seconds) if kind == "unused" else unmeasured()
    gaps = {
        name: seconds * draw(st.sampled_from([0, 0, 0.1, most]))
        for name, most in {"startup": 0.2, "middle": 0.3, "tail": 0.2, "paused": 0.2}.items()
    }
    util = draw(st.sampled_from([50, 3, 30, 75, 100]))
    waiting = (seconds - sum(gaps.values())) * util / 100 * draw(st.sampled_from([0, 0, 0.5, 0.9]))
    return gpu(
        util,
        seconds,
        **gaps,
        p95=util,
        short_gap_count=gaps["paused"] // 5,
        sm_activity_percent=draw(st.sampled_from([1, 60])),
        low_power_busy_seconds=waiting,
        longest_low_power_busy_seconds=waiting * draw(st.sampled_from([0.1, 1])),
    )


@st.composite
def jobs_gpus(draw, most):
    seconds = draw(LENGTHS)
    return [draw(gpus(seconds)) for _ in range(draw(st.integers(1, most)))]


@st.composite
def arrays_runs(draw):
    return [
        job(*draw(jobs_gpus(2)), job_id=number, restart_count=attempt, start=START + attempt * 100 * HOUR)
        for number in range(draw(st.integers(1, 4)))
        for attempt in range(draw(st.integers(1, 2)))
    ]


def in_two_orders(lists):
    return lists.flatmap(lambda items: st.tuples(st.just(items), st.permutations(items)))


def checked_hours(findings, usage):
    hours = {each.code: each.gpu_hours for each in findings}
    assert len(hours) == len(findings) and all(each >= 0 for each in hours.values())
    assert sum(hours.values()) <= usage.allocated / HOUR + 1e-6
    return hours


@settings(max_examples=60)
@given(in_two_orders(jobs_gpus(5)))
def test_a_jobs_hours_fit_its_allocation_and_do_not_depend_on_the_order_of_its_gpus(orders):
    runs = [job(*order) for order in orders]
    first, second = (checked_hours(findings_for(run, FindingSettings(), list), run.usage) for run in runs)
    assert first == pytest.approx(second)


@settings(max_examples=60)
@given(jobs_gpus(3), st.integers(0, len(DEFINITIONS)), st.sampled_from(Lost._fields))
def test_a_new_finding_gets_no_second_that_another_has_however_much_it_claims(gpus, place, part):
    def rule(case):
        return Found("note", {}, case.gpu_times, lambda _: Lost(**{part: 1e9}))

    run, listed = job(*gpus), list(DEFINITIONS.items())
    listed.insert(place, ("greedy", Definition("greedy", "", rule, lambda _: Words("", ""), "", "", "", LossKind.IDLE)))
    with mock.patch.dict(DEFINITIONS, listed, clear=True):
        hours = checked_hours(findings_for(run, FindingSettings(), list), run.usage)
        lost, suspected = losses_of(run, FindingSettings())
    losses = lost | suspected
    assert sum(each.idle for each in losses.values()) == pytest.approx(run.usage.idle)
    assert {code: sum(losses.get(code, ())) / HOUR for code in hours} == pytest.approx(hours)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1800, 3360]), st.sampled_from([10, 40, 68, 100])), min_size=2, max_size=3)
)
def test_hours_from_timelines_fit_the_allocation_too(loads):
    run = job(*(traced(*([(wait, 0)] if wait else []), (3840 - wait, util)) for wait, util in loads))
    checked_hours(findings_for(run, FindingSettings(), list), run.usage)


def test_one_gpus_slow_start_is_not_a_low_phase_of_the_job():
    run = job(traced((3840, 40)), traced((3360, 0), (480, 68)))
    assert [finding.code for finding in findings_for(run, FindingSettings(), list)] == ["slow_start"]


def test_equal_waits_give_one_verdict_in_any_order():
    def codes(*gpus):
        return [finding.code for finding in findings_for(job(*gpus), FindingSettings(), list)]

    stuck = gpu(100, low_power_busy_seconds=1800, longest_low_power_busy_seconds=1800)
    assert codes(stuck, stuck, gpu(90), gpu(20)) == codes(stuck, stuck, gpu(20), gpu(90)) == ["waiting_on_peers"]


@settings(max_examples=30)
@given(in_two_orders(arrays_runs()))
def test_an_arrays_hours_fit_its_allocation_and_do_not_depend_on_the_order_of_its_tasks(orders):
    groups = [judge_group("7", "array", order, FindingSettings(), list) for order in orders]
    first, second = (checked_hours(group.findings, group.usage) for group in groups)
    assert first == pytest.approx(second)
