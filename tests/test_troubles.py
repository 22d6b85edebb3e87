"""What is trouble and what is not, on simulated cards that the real meter has measured."""

import pytest

from slurm_gpustats.accounting.progress import progress_of
from slurm_gpustats.findings import findings_for
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.model.progress import NodeProgress
from slurm_gpustats.stats.host_timeline import HostTimeline
from slurm_gpustats.troubles import troubles_of
from support.gpus import GIB
from support.judging import doubting
from support.measuring import SETTINGS, START, job_from, simulated

WORK, REST, SPIN = Load(9999, 90, 20), Load(9999, 0, 20), Load(9999, 100, 20, watts=90, sm_activity=3)


def run_of(seconds, *loads, ending=None, **info):
    gpus = [simulated(each, seconds, slot=slot, interval=30) for slot, each in enumerate(loads)]
    return job_from(gpus, seconds, ending=ending, **{"state": None if ending else "RUNNING"} | info)


def troubles(run, age=0, settings=SETTINGS):
    return troubles_of(run, findings_for(run, settings.findings, list), settings, run.seen + age)


def kinds(run, **more):
    return [each.kind for each in troubles(run, **more)]


@pytest.mark.parametrize(
    ("seconds", "loads", "expected"),
    [
        (3000, [[WORK]], []),
        (1700, [[REST]], []),
        (1900, [[REST]], ["idle"]),
        (1700, [[Load(30, 90, 20), REST]], []),  # it has loaded its model, and compiles
        (1400, [[Load(600, 90, 20), REST]], []),
        (1600, [[Load(600, 90, 20), REST]], ["idle"]),
        (3000, [[Load(600, 90, 20), Load(1500, 0, 20), WORK]], []),
        (1700, [[Load(1500), WORK], [REST]], []),  # the first GPU has only just begun
        (1000, [[WORK], [REST]], ["unused_gpus"]),
        (2000, [[WORK], [Load(600, 90, 20), REST]], ["unused_gpus"]),
        (2000, [[Load(1200, 90, 20), REST], [Load(1000, 90, 20), REST]], []),  # both are about to be idle
        (2000, [[Load(600, 90, 20), SPIN]], ["hang"]),
        (3000, [[Load(600, 90, 20), SPIN._replace(seconds=1500), WORK]], []),
        (100, [[Load(50, 90, 20), Load(9999, 0, 1, xid=31)]], ["fault"]),
        (3000, [[Load(60, 90, gib) for gib in range(20, 70)]], ["gpu_memory"]),
        (3000, [[Load(60, 90, 40), Load(60, 90, 70), Load(9999, 90, 79.9)]], []),  # an allocator's cache
    ],
)
def test_a_running_job(seconds, loads, expected):
    assert kinds(run_of(seconds, *loads)) == expected


@pytest.mark.parametrize(
    ("seconds", "loads", "state", "expected"),
    [
        (3000, [[Load(1200), WORK]], "FAILED", []),
        (60, [[REST]], "COMPLETED", []),
        (300, [[REST]], "COMPLETED", ["idle"]),
        (300, [[WORK], [REST]], "COMPLETED", ["unused_gpus"]),
        (3000, [[Load(600, 90, 20), Load(1500, 0, 20), WORK]], "COMPLETED", ["idle"]),
        (300, [[WORK]], "TIMEOUT", ["time_limit"]),
        (300, [[WORK]], "OUT_OF_MEMORY", ["host_memory"]),
        (100, [[Load(50, 90, 20), Load(9999, 0, 1, xid=79)]], "FAILED", ["fault"]),
    ],
)
def test_a_job_that_has_ended(seconds, loads, state, expected):
    assert kinds(run_of(seconds, *loads, ending="epilog", state=state), age=86400) == expected


@pytest.mark.parametrize("how", [{}, {"ending": "epilog", "state": "TIMEOUT"}])
def test_a_hang_with_one_witness_is_a_finding_and_no_trouble(how):
    run = run_of(2000, [SPIN], **how)
    found = {each.code: each.suspected for each in findings_for(run, SETTINGS.findings, list)}
    assert (found["possible_hang"], "hang" in kinds(run)) == (True, False)


def test_progress_that_has_stopped_is_a_hang_whatever_the_power():
    run = run_of(3000, [Load(9999, 100, 20)])
    counted = [NodeProgress("steps", 1000, 5000, last=1000, until=3000, longest_gap=1, awaited=(1000, 3000))]
    run = run._replace(node_runs=[run.node_runs[0]._replace(progress=counted)])
    assert [each.kind for each in troubles(run._replace(progress=progress_of(run)))] == ["hang"]


def test_doubt_and_old_readings_are_no_trouble():
    run = run_of(1900, [REST])
    [gpu], [node_run] = run.gpus, run.node_runs
    doubted = gpu._replace(figures=gpu.figures._replace(doubts=doubting("gpu_util_percent")))
    shared = simulated([REST], 1900, interval=30)._replace(shared=True, shards=4)
    assert kinds(run) == ["idle"]
    assert kinds(run, age=400) == []
    assert kinds(run._replace(gpus=[doubted])) == []
    assert kinds(run._replace(info=run.info._replace(state="SUSPENDED"))) == []
    assert kinds(run._replace(node_runs=[node_run._replace(stray_gpus=["GPU-x"])])) == []
    assert kinds(run_of(1900, [REST], alloc_tres="gres/gpu=2")) == []  # the other has not reported
    assert kinds(job_from([shared], 1900, ending=None, alloc_tres="gres/shard=1")) == []


@pytest.mark.parametrize(
    ("total", "restarts", "expected"),
    [(5000, 0, []), (7000, 0, ["time_limit"]), (None, 0, []), (7000, 1, [])],  # the last may have resumed halfway
)
def test_a_job_that_counts_one_step_a_second(total, restarts, expected):
    run = run_of(3000, [WORK], time_limit_seconds=6000, restart_count=restarts)
    counted = [NodeProgress("steps", 3000, total, last=3000, until=3000, longest_gap=1)]
    run = run._replace(node_runs=[run.node_runs[0]._replace(progress=counted)])
    assert kinds(run._replace(progress=progress_of(run))) == expected


def with_host_memory(run, needed_at):
    """The limit is 100 GiB, and the file cache takes up all that the job leaves."""
    timeline, times = HostTimeline(), range(0, round(run.elapsed) + 1, 5)
    for now in times:
        timeline.add(now, 0, 100 * GIB, needed_at(now) * GIB)
    host = Host(8, 0, 0, 100 * GIB, 100 * GIB, memory_needed_bytes=max(map(needed_at, times)) * GIB)
    return run._replace(node_runs=[run.node_runs[0]._replace(host=host, host_timeline=timeline.encode(START))])


@pytest.mark.parametrize(
    ("needed_at", "limit", "expected"),
    [
        (lambda now: 20 + now / 40, 9000, ["host_memory"]),
        (lambda now: max(60, 95 - (3000 - now) / 12), 9000, ["host_memory"]),
        (lambda now: 20 + now / 40, 3060, []),  # its time is up first
        (lambda now: 20 + now / 80, 9000, []),
        (lambda now: 20, 9000, []),
        (lambda now: min(96, now / 10), 9000, []),
        (lambda now: 70 + (now - 1) % 600 / 23, 9000, []),  # it fills and empties in each epoch
    ],
)
def test_host_memory_is_trouble_only_while_it_grows(needed_at, limit, expected):
    assert kinds(with_host_memory(run_of(3000, [WORK], time_limit_seconds=limit), needed_at)) == expected


def test_data_that_is_loaded_at_the_start_is_no_trouble():
    assert kinds(with_host_memory(run_of(1200, [REST]), lambda now: now / 12.5)) == []
