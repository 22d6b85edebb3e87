"""Findings name the step or the phase, and know GPUs that sat idle in one while others worked."""

import random

import pytest
from pytest import approx

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.findings import findings_for
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.runs import RecordedRun
from support.judging import site_rules
from support.measuring import accounted, segmented_record, step

ALL = range(4)
TRAIN, EVALUATE = Load(600, 92, 60), Load(900, 40, 10)
LOADS = [[TRAIN, EVALUATE], *[[TRAIN, Load(900)]] * 3]


def run_of(*records):
    node_runs, gpus = [each.node_run for each in records], [gpu for each in records for gpu in each.gpus]
    info = accounted(gpus=len(gpus), seconds=node_runs[0].seen - node_runs[0].start)
    return credit(RecordedRun("r", "hook", info, node_runs=node_runs, gpus=gpus))


def judge(loads, steps=(), marks=(), more_nodes=(), **settings):
    seconds = sum(each.seconds for each in loads[0])
    run = run_of(segmented_record(loads, seconds, steps, marks), *more_nodes)
    return {each.code: each for each in findings_for(run, site_rules(**settings), list)}


def hours(findings):
    return {code: each.gpu_hours * 3600 for code, each in findings.items()}


def test_without_steps_the_same_readings_look_like_a_tail():
    assert judge(LOADS).keys() == {"idle_tail"}


@pytest.mark.parametrize(
    ("division", "place"),
    [
        ({"steps": [step(0, 600, ALL, "fit"), step(600, 1500, ALL, "evaluate")]}, "step 7.1 (evaluate)"),
        ({"steps": [step(0, 600, ALL, "fit"), step(600, 1500, [0], "evaluate")]}, "step 7.1 (evaluate)"),
        ({"steps": [step(600, 1500, [0], "evaluate")]}, "step 7.0 (evaluate)"),
        ({"steps": [step(0, 600, ALL, "fit")]}, "the time outside any srun step (7.batch)"),
        ({"steps": [step(0, 1500, [], "top"), step(0, 600, ALL), step(600, 1500, [0], "test")]}, "step 7.2 (test)"),
        ({"marks": [(0, "fit"), (600, "evaluate")]}, 'the phase "evaluate"'),
        ({"steps": [step(1, 1500, ALL)], "marks": [(600, "evaluate")]}, 'the phase "evaluate"'),
        ({"steps": [step(0, 1, []), step(1, 1500, ALL)], "marks": [(600, "test")]}, 'the phase "test"'),
    ],
)
def test_training_on_four_and_evaluating_on_one(division, place):
    findings = judge(LOADS, **division)
    assert hours(findings) == {"spare_gpus": approx(3 * 900, abs=5)}
    assert findings["spare_gpus"].message == f"In {place}, 3 of 4 GPUs sat idle for 15 min: n1:1, n1:2, n1:3."


@pytest.mark.parametrize("on_second_node", [[], [step(600, 1500, ALL, "evaluate")]])
def test_on_two_nodes(on_second_node):
    fit = step(0, 600, ALL, "fit")
    second = segmented_record([LOADS[1]] * 4, 1500, [fit, *on_second_node], node="n2")
    findings = judge(LOADS, [fit, step(600, 1500, [0], "evaluate")], more_nodes=[second])
    assert hours(findings) == {"spare_gpus": approx(7 * 900, abs=10)}
    assert {"step": "7.1", "step_name": "evaluate", "gpus": 8}.items() <= findings["spare_gpus"].evidence.items()


def test_each_idle_stretch_has_one_finding_that_names_its_step():
    loads = [[Load(300), *load, Load(200)] for load in LOADS]
    findings = judge(loads, [step(0, 300, [], "prepare"), step(300, 900, ALL), step(900, 1800, [0], "evaluate")])
    assert hours(findings) == approx({"slow_start": 4 * 300, "spare_gpus": 3 * 900, "idle_tail": 4 * 200}, abs=5)
    assert {code: each.evidence["step"] for code, each in findings.items()} == {
        "slow_start": "7.0",
        "spare_gpus": "7.2",
        "idle_tail": "7.batch",
    }
    assert findings["slow_start"].message.endswith("15% of the time. That was in step 7.0 (prepare).")


def test_the_time_in_which_the_worker_waits_too_is_not_spare():
    findings = judge([[Load(300), *load] for load in LOADS], [step(300, 900, ALL)])
    assert hours(findings) == approx({"slow_start": 4 * 300, "spare_gpus": 3 * 900}, abs=5)


def test_a_step_between_two_spells_of_the_scripts_own_work():
    loads = [[*load, TRAIN] for load in LOADS]
    assert hours(judge(loads, [step(600, 1500, [0], "evaluate")])) == {"spare_gpus": approx(3 * 900, rel=0.02)}


@pytest.mark.parametrize("by", ["marks", "steps"])
def test_a_short_evaluation_after_each_epoch(by):
    fit = Load(40, 92, 60)
    loads = [[fit, Load(20, 60, 60)] * 70, *[[fit, Load(20, 0, 60)] * 70] * 3]
    spells = [(60 * epoch + at, length) for epoch in range(70) for at, length in ((0, 40), (40, 20))]
    divisions = {
        "marks": [(at, "fit" if length == 40 else "test") for at, length in spells],
        "steps": [step(at, at + length, *((ALL, "fit") if length == 40 else ([0], "test"))) for at, length in spells],
    }
    assert hours(judge(loads, **{by: divisions[by]})) == {"spare_gpus": approx(3 * 1400, rel=0.02)}


def test_a_brief_evaluation_is_no_finding():
    loads = [[TRAIN, Load(170, 40, 10)], *[[TRAIN, Load(170)]] * 3]
    assert judge(loads, [step(0, 600, ALL), step(600, 770, [0])]) == {}


def test_steps_side_by_side_do_not_keep_each_others_gpus_waiting():
    loads = [[Load(600, 90, 8), Load(900)], [Load(1500, 90, 8)], [Load(1500, 90, 8)]]
    findings = judge(loads, [step(0, 600, [0]), step(0, 1500, [1]), step(0, 1500, [2])])
    assert hours(findings) == {"idle_tail": approx(900, abs=5)}
    assert findings["idle_tail"].evidence["step"] == "7.batch"


def test_a_gpu_that_the_script_uses_beside_a_step_is_not_spare():
    assert judge([[Load(1500, 90, 8)]] * 2, [step(600, 1500, [0])]) == {}


def test_a_gpu_that_was_never_used_stays_with_unused_gpus():
    findings = judge([*LOADS[:3], [Load(1500)]], [step(0, 600, ALL), step(600, 1500, ALL)])
    assert hours(findings) == approx({"unused_gpus": 1500, "spare_gpus": 2 * 900}, abs=5)


@pytest.mark.parametrize(
    ("code", "bad"),
    [
        ("low_utilization", [[Load(900, 15, 8)]] * 2),
        ("stalls", [[Load(15, 90, 8), Load(15, 0, 8)] * 30] * 2),
        ("imbalance", [[Load(900, 95, 8)], [Load(900, 20, 8)]]),
        ("busy_but_shallow", [[Load(3000, 95, 8, sm_activity=5)]] * 2),
        ("waiting_on_peers", [[Load(500, 100, 8, watts=80)]] * 2),
        ("possible_hang", [[Load(900, 100, 8, watts=80)]] * 2),
        ("mostly_idle", [[Load(900, 0, 8)]] * 2),
    ],
)
def test_other_findings_name_their_step_or_phase(code, bad):
    good, end = Load(300, 92, 60), 300 + sum(each.seconds for each in bad[0])
    loads = [[good, *load, good] for load in bad]
    steps = [step(0, 300, [0, 1]), step(300, end, [0, 1], "bad"), step(end, end + 300, [0, 1])]
    assert judge(loads, steps)[code].message.endswith(" That was in step 7.1 (bad).")
    assert judge(loads, marks=[(0, "good"), (300, "bad"), (end, "good")])[code].evidence["phase"] == "bad"


def test_a_lone_srun_is_not_named():
    assert "step" not in judge([[Load(900, 15, 8)]], [step(2, 899, [0])])["low_utilization"].evidence


@pytest.mark.parametrize("seed", range(6))
def test_each_idle_hour_is_counted_once(seed):
    """No gap is short enough to be a pause, and the thresholds are so low that every one is reported."""
    chance = random.Random(seed)
    loads, steps, at = [[] for _ in ALL], [], 0
    for _ in range(6):
        seconds, working = chance.choice([70, 200, 500]), chance.sample(ALL, chance.choice([0, 1, 2, 4]))
        for slot, load in enumerate(loads):
            load.append(Load(seconds, 90 * (slot in working), 8))
        steps += [step(at, at + seconds, chance.choice([ALL, working]))] * chance.choice([0, 1, 1, 1, 2])
        at += seconds
    findings = judge(loads, steps, min_idle_seconds=5, min_share_percent=0.01, stall_percent=0)
    quiet = sum(each.seconds for load in loads for each in load if not each.util)
    assert sum(hours(findings).values()) == approx(quiet, abs=5)
