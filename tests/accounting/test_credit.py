"""A run's times, its GPUs, and how much of it was seen."""

import pytest
from pytest import approx

from slurm_gpustats.accounting.credit import credit, credit_record, with_times
from slurm_gpustats.model.enums import ReasonCode, RunSource
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.metrics import ALL_KEYS, UTIL
from slurm_gpustats.model.node_record import Host, NodeRecord
from slurm_gpustats.model.runs import Usage
from support.records import DIED, HOUR, START, credited, gpu, node_run, recorded


def times(node_runs, **info):
    run = with_times(recorded([], node_runs=node_runs, **info))
    return tuple(moment and moment - START for moment in (run.start, run.end, run.seen))


def coverages(run):
    return [(each.figures.coverage, each.figures.interruption and each.figures.interruption.code) for each in run.gpus]


def test_a_run_lasts_from_the_first_prolog_to_the_last_epilog():
    assert times([node_run("n1", 20, 500), node_run("n2", 10, 400), node_run("n3", None, 450)]) == (10, 500, 500)


def test_a_run_has_no_end_while_one_node_still_runs():
    assert times([node_run("n1", 10, 500), node_run("n2", 10, 400, ending=None)]) == (10, None, 500)


def test_a_run_with_only_an_epilog_has_no_start():
    assert times([node_run("n1", None, 500)]) == (None, 500, 500)


def test_slurms_times_replace_the_hooks():
    assert times([node_run("n1", 10, 500)], slurm_start=START + 5, slurm_end=START + 490) == (5, 490, 500)


def test_a_run_counts_as_seen_at_the_latest_time_that_slurm_gives():
    assert times([], slurm_start=START + 5, slurm_end=START + 600) == (5, 600, 600)
    assert times([], slurm_start=START + 5) == (5, None, 5)
    assert times([]) == (None, None, 0)


def test_a_run_without_node_records_keeps_its_own_times():
    run = recorded([])._replace(start=START, end=START + 50, seen=START + 60)
    assert with_times(run) == run


def test_a_credited_run_keeps_its_identity_times_and_nodes():
    node_runs = [node_run("n1", host=Host(cores=4)), node_run("n2", host=Host(cores=8))]
    before = recorded([gpu(50), gpu(50, node="n2")], node_runs=node_runs)
    run = credit(before)
    assert (run.run_id, run.source, run.info, run.node_runs) == ("r1", RunSource.HOOK, before.info, node_runs)
    assert (run.start, run.end, run.seen) == (START, START + HOUR, START + HOUR)
    assert (run.nodes, run.gpu_count, run.host.cores) == ("n[1-2]", 2, 12)


def test_slurms_node_list_replaces_the_nodes_that_reported():
    assert credited([gpu(50)], node_list="n[1-4]").nodes == "n[1-4]"
    assert credited([]).nodes is None


def test_a_runs_model_is_that_of_most_of_its_gpus():
    assert credited([gpu(model=model) for model in ("L4", None, None, None, "H100", "H100")]).model == "H100"
    assert credited([gpu()]).model is None


def test_a_runs_hours_and_mean_are_over_all_its_gpus():
    run = credited([gpu(75, idle=Idle(startup=360)), gpu(25, idle=Idle(tail=1800))])
    assert run.usage == approx(Usage(allocated=7200, measured=7200, busy=3600, idle=2160, idle_known=7200))
    assert run.summary.mean(UTIL) == 50


def test_a_run_without_a_start_has_no_hours():
    assert credited([gpu(50)], node_runs=[node_run(start=None)]).usage == Usage()


@pytest.mark.parametrize(("run_id", "expected"), [("own", "own"), (None, "record")])
def test_a_lone_record_is_a_whole_run(run_id, expected):
    run = credit_record(NodeRecord("record", 1, RunSource.RUN, JobInfo(user="u"), node_run(), [gpu(50)], run_id))
    assert (run.run_id, run.source, run.info.user) == (expected, RunSource.RUN, "u")
    assert run.usage == Usage(allocated=3600, measured=3600, busy=1800)


def test_gpus_that_no_node_reported_are_allocated_but_unmeasured():
    run = credit(recorded([gpu(50)], alloc_tres="gres/gpu:a100=4"), DIED)
    assert [(each.node, each.slot, each.model) for each in run.gpus[1:]] == [(None, slot, "a100") for slot in "123"]
    assert run.gpus[1].figures.unavailable == dict.fromkeys(ALL_KEYS, DIED)
    assert run.usage == Usage(allocated=4 * 3600, measured=3600, busy=1800)
    assert (run.gpu_count, run.summary.coverage, run.summary.mean(UTIL)) == (4, 0.25, 50)


def test_unreported_shards_are_one_shared_gpu_of_unknown_size():
    run = credit(recorded([], alloc_tres="gres/shard:a100=3", slurm_start=START, slurm_end=START + HOUR), DIED)
    assert [(each.slot, each.model, each.shared) for each in run.gpus] == [("0", "a100", True)]
    assert run.gpus[0].figures.unavailable[UTIL] == DIED
    assert run.usage == Usage()


def test_coverage_is_measured_time_over_allocated_time():
    assert coverages(credited([gpu(50, 900)])) == [(0.25, ReasonCode.NO_DATA)]


def test_a_gpu_without_utilisation_has_no_coverage_and_no_interruption():
    assert coverages(credited([gpu(coverage=1.0, interruption=DIED)])) == [(0, None)]


def test_the_last_half_second_may_be_missing_from_full_coverage():
    run = credited([gpu(50, 99.5, coverage=0.9, interruption=DIED), gpu(50, 99.25)], 100)
    assert coverages(run) == [(1, None), (0.9925, ReasonCode.NO_DATA)]


@pytest.mark.parametrize(
    ("watched", "measured", "expected"),
    [
        (97.5, 97.5, (1, None)),
        (98, 49, (0.5, ReasonCode.NO_DATA)),
        (102, 51, (0.5, ReasonCode.NO_DATA)),
        (97, 97, (0.97, ReasonCode.NODE_SILENT)),
    ],
)
def test_slurms_rounding_of_its_times_is_no_gap(watched, measured, expected):
    assert coverages(credited([gpu(50, measured)], watched, slurm_start=START, slurm_end=START + 100)) == [expected]


@pytest.mark.parametrize(
    ("start", "seen", "code"),
    [
        (40, 100, ReasonCode.LATE_PROLOG),
        (30, 90, ReasonCode.LATE_PROLOG),
        (20, 80, ReasonCode.NODE_SILENT),
        (0, 60, ReasonCode.NODE_SILENT),
    ],
)
def test_a_node_that_missed_time_is_blamed_for_the_end_at_which_it_missed_more(start, seen, code):
    run = credited([gpu(50, 60)], node_runs=[node_run("n1", start, seen)], slurm_start=START, slurm_end=START + 100)
    assert coverages(run) == [(0.6, code)]


def test_the_samplers_own_reason_for_a_gap_comes_first():
    run = credited([gpu(50, 60, interruption=DIED)], 60, slurm_end=START + 100)
    assert coverages(run) == [(0.6, ReasonCode.SAMPLER_DIED)]


def test_each_node_of_a_running_job_is_held_against_its_own_latest_report():
    node_runs = [node_run("n1", seen=100, ending=None), node_run("n2", seen=60, ending=None)]
    assert coverages(credited([gpu(50, 100), gpu(50, 60, node="n2")], node_runs=node_runs)) == [(1, None), (1, None)]


def test_a_node_that_has_left_a_running_job_is_held_against_the_whole_job():
    node_runs = [node_run("n1", seen=100, ending=None), node_run("n2", seen=60)]
    run = credited([gpu(50, 100), gpu(50, 60, node="n2")], node_runs=node_runs)
    assert coverages(run) == [(1, None), (0.6, ReasonCode.NODE_SILENT)]


def test_a_node_that_never_reported_the_end_is_held_against_slurms():
    run = credited([gpu(50, 60)], node_runs=[node_run(seen=60, ending=None)], slurm_end=START + 100)
    assert coverages(run) == [(0.6, ReasonCode.NODE_SILENT)]


@pytest.mark.parametrize("node_runs", [[], [node_run(start=None, seen=100)]])
def test_a_gpu_whose_node_gave_no_start_is_held_against_the_whole_run(node_runs):
    run = credited([gpu(50, 25)], node_runs=node_runs, slurm_start=START, slurm_end=START + 100)
    assert coverages(run) == [(0.25, ReasonCode.NO_DATA)]


def test_a_run_of_unknown_length_is_covered_by_what_was_measured():
    assert coverages(credited([gpu(50, 25)], node_runs=[node_run(start=None)])) == [(1, None)]
