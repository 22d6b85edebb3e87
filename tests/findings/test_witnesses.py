"""Busy at low power is a suspicion, until a second witness agrees. The jobs are measured by the sampler's meter."""

import time

import pytest

from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import hung_gpus
from slurm_gpustats.findings.losses import losses_of
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.waits import WaitReason, WaitSums
from slurm_gpustats.settings.site import FindingSettings
from support.gpus import FOREVER, GIB, h100
from support.measuring import START, accounted, job_from, node_record, segmented_record, step

SETTINGS = FindingSettings()
WORK, SPIN, LIGHT = Load(600, 92, 60, watts=330), Load(1200, 100, 60, watts=80), Load(1800, 96, 2, watts=130)
ONLY_SPIN = [SPIN._replace(seconds=1800)]


def job(*loads, steps=(), host=None, state="TIMEOUT", **info):
    """A job of half an hour. `host` is the reason that the host gave for all the time at low power."""
    gpus = segmented_record(loads, 1800, steps).gpus
    if host:
        gpus = [gpu._replace(waits={host: WaitSums(low_power_seconds=1800)}) for gpu in gpus]
    return job_from(gpus, 1800, ending=None if state == "RUNNING" else "epilog", state=state, **info)


def verdicts(run):
    """The witnesses of each finding that has hours at stake."""
    found = [each for each in findings_for(run, SETTINGS, list) if each.gpu_hours]
    assert all(each.suspected == (each.evidence.get("witnesses") == []) for each in found)
    return {each.code: each.evidence.get("witnesses") for each in found}


def lost_hours(run):
    return sum(map(sum, losses_of(run, SETTINGS).lost.values())) / 3600


@pytest.mark.parametrize("state", ["RUNNING", "TIMEOUT", "CANCELLED", "COMPLETED"])
def test_molecular_dynamics_is_healthy_however_it_ends(state):
    run = job([LIGHT], state=state)
    assert (verdicts(run), lost_hours(run), hung_gpus(run, 0, START + 1800, SETTINGS)) == ({}, 0, [])


def test_a_light_job_that_ran_out_of_time_is_told_so():
    assert [each.code for each in findings_for(job([LIGHT]), SETTINGS, list)] == ["timed_out"]


@pytest.mark.parametrize(("traffic", "expected"), [(20, {}), (0, {"possible_hang": ["earlier_power"]})])
def test_a_fall_in_power_is_no_hang_while_memory_traffic_goes_on(bench, traffic, expected):
    series = {"watts": [(400, 550), (FOREVER, 150)], "memory_activity": [(400, 45), (FOREVER, traffic)]}
    card = h100("GPU-a", util=100, memory=60 * GIB, gpm2=80, ring_spacing=1, **series)
    assert verdicts(bench.job([card], 1200, state="CANCELLED")) == expected


def test_one_gpu_that_spins_from_its_start_is_only_suspected():
    run = job(ONLY_SPIN, state="RUNNING")
    [found] = findings_for(run, SETTINGS, list)
    assert (found.code, found.title, found.suspected) == ("possible_hang", "Possible hang", True)
    assert (found.gpu_hours, lost_hours(run)) == (pytest.approx(0.5), 0)
    assert hung_gpus(run, 0, START + 1800, SETTINGS) == []
    assert "`sgpu stack 7`" in found.fix and "collective" not in found.fix


@pytest.mark.parametrize(
    ("loads", "host", "witnesses", "hours"),
    [
        ([[WORK, SPIN]], None, ["earlier_power"], 1 / 3),
        ([[WORK, SPIN]] * 2, None, ["peers", "earlier_power"], 2 / 3),
        ([ONLY_SPIN] * 2, None, ["peers"], 1),
        ([ONLY_SPIN, [Load(1800)]], None, ["peers"], 1),
        ([ONLY_SPIN], WaitReason.ASLEEP, ["host"], 0.5),
    ],
    ids=["after work", "in a collective", "in the first collective", "for a rank that never came", "the host sleeps"],
)
def test_a_real_hang_is_counted(loads, host, witnesses, hours):
    run = job(*loads, host=host, state="RUNNING")
    assert (verdicts(run), lost_hours(run)) == ({"possible_hang": witnesses}, pytest.approx(hours, abs=0.01))
    assert hung_gpus(run, 0, START + 1800, SETTINGS)


UNBROKEN = LIGHT._replace(util=99)


@pytest.mark.parametrize(
    ("other", "in_srun"),
    [([Load(1800)], False), ([Load(1800)], True), ([UNBROKEN._replace(seconds=600), Load(1200)], False)],
    ids=["an unused GPU", "an unused GPU under srun", "a copy that has finished"],
)
def test_a_gpu_at_rest_does_not_make_a_hang_of_light_work_beside_it(other, in_srun):
    run = job([UNBROKEN], other, steps=[step(1, 1799, [0, 1])] * in_srun, state="RUNNING")
    assert (verdicts(run)["possible_hang"], hung_gpus(run, 0, START + 1800, SETTINGS)) == ([], [])
    assert lost_hours(run) == pytest.approx(run.usage.idle / 3600, abs=0.01)


def test_light_work_beside_heavier_work_waits_for_it_only_in_one_srun():
    loads = [UNBROKEN], [UNBROKEN._replace(watts=260)]
    assert verdicts(job(*loads)) == {"waiting_on_peers": []}
    assert verdicts(job(*loads, steps=[step(1, 1799, [0, 1])])) == {"waiting_on_peers": ["peers"]}


def test_a_job_that_went_on_to_lighter_work_and_completed_did_not_hang():
    assert verdicts(job([WORK, UNBROKEN], state="COMPLETED")) == {}


@pytest.mark.parametrize("host", [WaitReason.SINGLE_THREAD, WaitReason.NETWORK, WaitReason.UNKNOWN])
def test_what_a_healthy_host_shows_too_is_no_witness(host):
    assert verdicts(job(ONLY_SPIN, host=host)) == {"possible_hang": []}


def test_later_power_is_no_witness():
    assert verdicts(job([SPIN, WORK])) == {"possible_hang": []}


def test_a_long_wait_while_the_host_writes_is_no_hang():
    assert verdicts(job(ONLY_SPIN, ONLY_SPIN, host=WaitReason.WRITING)) == {"waiting_on_peers": ["host"]}


def test_the_wait_for_a_checkpoint_is_counted():
    work = Load(25, 91, 40, watts=315)
    run = job([work, Load(20, 3, 40, watts=85)], *[[work, Load(20, 100, 40, watts=90)]] * 3, state="COMPLETED")
    assert verdicts(run) == {"waiting_on_peers": ["peers", "earlier_power"]}
    assert 3 * 0.5 * 15 / 45 < lost_hours(run) <= 3 * 0.5 * 20 / 45  # each wait is known to within a poll of 5 s


def test_a_light_job_on_several_gpus_is_only_suspected_of_waiting():
    run = job([LIGHT], [LIGHT], state="COMPLETED")
    assert (verdicts(run), lost_hours(run)) == ({"waiting_on_peers": []}, 0)


@pytest.mark.parametrize("watts", [(238, 238, 238, 375), (130, 130, 130, 375), (120, 125, 130, 135)], ids=str)
def test_separate_steps_do_not_wait_for_each_other(watts):
    loads = [[Load(1800, 99, 8, watts=each)] for each in watts]
    assert verdicts(job(*loads, steps=[step(1, 1799, [slot]) for slot in range(4)], state="COMPLETED")) == {}


def test_a_gpu_of_another_step_is_no_witness():
    run = job(ONLY_SPIN, [WORK, Load(1200)], steps=[step(0, 1800, [0]), step(0, 600, [1])])
    assert verdicts(run)["possible_hang"] == []


def test_a_straggler_is_suspected_unless_its_gpus_are_known_to_run_one_step():
    loads = [[Load(1800, 100, 8, watts=each)] for each in (238, 238, 238, 375)]
    assert verdicts(job(*loads, state="COMPLETED")) == {"waiting_on_peers": []}
    assert verdicts(job(*loads, steps=[step(1, 1799, range(4))], state="COMPLETED")) == {"waiting_on_peers": ["peers"]}


@pytest.mark.parametrize("watts", [90, 300])
def test_a_slow_rank_among_ranks_that_spin_may_hold_up_the_rest(watts):
    run = job(*[[Load(1800, 99, 8, watts=watts)]] * 7, [Load(1800, 55, 8, watts=250)], state="COMPLETED")
    [found] = findings_for(run, SETTINGS, list)
    assert "n1:7" in found.message and "may hold up the rest" in found.message and "evenly" not in found.fix


def test_an_array_does_not_add_suspected_hours_to_lost_ones():
    runs = [
        job(loads, job_id=number)._replace(run_id=str(number)) for number, loads in enumerate([[WORK, SPIN], ONLY_SPIN])
    ]
    [found] = judge_group("7", "array", runs, SETTINGS, list).findings
    assert (found.suspected, found.gpu_hours) == (False, pytest.approx(1 / 3, abs=0.01))


def test_reports_keep_suspected_hours_apart_from_lost_ones(cli, store):
    cli.use(store)
    start = round(time.time()) - 7200
    for job_id, loads in enumerate([[WORK, SPIN], [Load(360, 0, 8), Load(1440, 100, 8, watts=80)]], 1):
        store.deliver(node_record(job_id, start=start, seconds=1800, loads=[loads]))
        store.sync(accounted(job_id, start, 1800, state="TIMEOUT"))
    for _ in ("as stored", "as rejudged"):
        users = cli("report", "users", "--json").json
        for row in (users["total"], *users["rows"]):
            assert (row["lost_gpu_hours"], row["suspected_gpu_hours"]) == pytest.approx((1 / 3 + 0.1, 0.4), abs=0.03)
            assert sum(row["lost_by_cause"].values()) == pytest.approx(row["lost_gpu_hours"])
        jobs = cli("report", "idle", "--json").json["rows"]
        assert [(row["id"], row["cause"], round(row["suspected_gpu_hours"], 1)) for row in jobs] == [
            ("1", "possible_hang", 0),
            ("2", "slow_start", 0.4),
        ]
        cli("admin", "migrate", "--rejudge")
    note = f"{users['total']['suspected_gpu_hours']:.2f} GPU-hours are only suspected"
    assert note in " ".join(cli("report", "users").out.split())
