"""For each finding a scenario that raises it and a near miss, both measured from the C library by the sampler."""

import pytest

from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.settings.site import FindingSettings
from support.captures import CAPTURES
from support.gpus import FOREVER, GIB, fault, following, h100, with_slices
from support.measuring import job_from

L4 = Card("GPU-small", "n9", "test", model="NVIDIA L4", memory_bytes=24 * GIB)


def cards(*loads, **series):
    """Healthy in all that the loads and series do not say."""
    usual = {"watts": 550, "memory": 60 * GIB, "gpm2": 80, "ring_spacing": 0.5} | series
    given = [usual | (load if isinstance(load, dict) else {"util": load}) for load in loads]
    for each in given:
        for name, at_rest in (("watts", 110), ("gpm2", 0)):
            if not isinstance(each[name], list):
                each[name] = following(each["util"], each[name], at_rest)
    return [h100(f"GPU-{n}", **each) for n, each in enumerate(given)]


def then(*steps, value):
    return [*steps, (FOREVER, value)]


def busy_cores(share):
    return {"host": Host(4, 4 * 1200 * share, 1200)}


def waiting(watts):
    return {"util": 100, "watts": watts}


SCENARIOS = {
    "never_used": [(cards(0, 0), {}), (cards(then((100, 0), value=90)), {})],
    "unused_gpus": [(cards(90, 0, 0, 0), {}), (cards(90, 80, 75, 70), {})],
    "slow_start": [(cards(then((300, 0), value=90)), {}), (cards(then((170, 0), value=90)), {})],
    "idle_tail": [(cards(then((900, 90), value=0)), {}), (cards(then((1030, 90), value=0)), {})],
    "mostly_idle": [(cards([(60, 90), (320, 0)]), {}), (cards(then((500, 90), (170, 0), value=90)), {})],
    "stalls": [(cards([(20, 90), (10, 0)]), {}), (cards([(55, 90), (5, 0)]), {})],
    "low_utilization": [(cards(30), {}), (cards(40), {})],
    "cpu_bound": [(cards(30), busy_cores(0.97)), (cards(80), busy_cores(0.97))],
    "taking_turns": [(cards(50, 45), {}), (cards(70, 65), {})],
    "imbalance": [(cards(95, 55), {}), (cards(95, 70), {})],
    "busy_but_shallow": [(cards(95, gpm2=20), {}), (cards(95, gpm2=40), {})],
    "waiting_on_peers": [(cards(95, *[waiting(150)] * 3), {}), (cards(95, *[waiting(450)] * 3), {})],
    "possible_hang": [
        (cards(waiting(then((500, 550), value=150))), {}),
        (cards(waiting(then((650, 550), value=150))), {}),
    ],
    "oversized_gpu": [(cards(60, memory=15 * GIB, gpm2=35), {}), (cards(60, memory=22 * GIB, gpm2=35), {})],
    "near_memory_limit": [(cards(90, memory=78 * GIB), {}), (cards(90, memory=74 * GIB), {})],
    "throttled": [(cards(90, field_rate75=0.3e9), {}), (cards(90, field_rate75=0.05e9, field_rate74=1e9), {})],
    "hardware_fault": [(cards(90, xids=[(50, 79, 1)]), {}), (cards(90, xids=[(50, 63, 1)], ecc1=3), {})],
    "application_fault": [(cards(90, xids=[(50, 31, 1)]), {}), (cards(90, xids=[(50, 45, 1)]), {})],
    "incomplete_data": [(cards(load), {"faults": [fault("*", 999, start=at)]}) for load, at in ((0, 900), (90, 1000))],
}


def judge(bench, devices, seconds=1200, settings=FindingSettings(), **more):  # noqa: B008
    job = bench.job(devices, seconds, **more)
    findings = findings_for(job, settings, lambda: [L4])
    assert sum(finding.gpu_hours for finding in findings) <= job.usage.measured / 3600 + 1e-6
    return findings


def codes(findings):
    return [finding.code for finding in findings]


def test_every_code_has_its_scenario():
    tested_elsewhere = {"wrong_gpu", "restarts", "spare_gpus"}  # with hooks, with groups, and with steps
    tested_elsewhere |= {"oversized_request", "out_of_memory", "timed_out"}  # with Slurm's accounting
    tested_elsewhere |= {"starved", "utilization_drop", "memory_growth"}  # with the shapes of real jobs
    tested_elsewhere |= {"will_time_out", "idle_tensor_cores"}  # with counts, and with a process
    assert {*SCENARIOS, *tested_elsewhere} == set(DEFINITIONS)


@pytest.mark.parametrize("code", SCENARIOS)
def test_a_finding_and_its_near_miss(bench, code):
    raised, missed = (judge(bench, devices, **more) for devices, more in SCENARIOS[code])
    assert (codes(raised), codes(missed)) == ([code], [])
    assert raised[0].message and raised[0].evidence


def test_evidence_hours_and_fixes(bench):
    [unused] = judge(bench, cards(90, 0, 0, 0))
    assert unused.gpu_hours == pytest.approx(1)
    [suspicion] = judge(bench, cards(*[waiting(150)] * 2, 95, waiting(150)))
    assert (suspicion.severity, suspicion.evidence["odd_one_out"]) == ("note", "n1:2")
    assert "NVIDIA L4" in judge(bench, cards(60, memory=15 * GIB, gpm2=35))[0].message
    assert codes(judge(bench, cards(90, ecc1=then((50, 0), value=1)))) == ["hardware_fault"]


@pytest.mark.parametrize(
    ("held", "state", "expected"),
    [(60, "TIMEOUT", "possible_hang"), (0, "TIMEOUT", "idle_tail"), (60, "COMPLETED", "idle_tail")],
)
def test_a_job_that_was_killed_while_it_held_its_memory_may_have_hung(bench, held, state, expected):
    deadlocked = cards(then((400, 90), value=0), memory=then((400, 60 * GIB), value=held * GIB))
    assert codes(judge(bench, deadlocked, state=state)) == [expected]


def test_three_gpus_that_wait_for_a_fourth_in_spells_of_five_seconds(bench):
    devices = cards(*[waiting([(5, 650), (5, 170)])] * 3, waiting(650))
    [finding] = judge(bench, devices)
    assert (finding.code, "n1:3" in finding.message) == ("waiting_on_peers", True)


def test_each_lost_hour_belongs_to_one_finding(bench):
    findings = judge(bench, cards(then((900, 0), (1800, 21), value=0), 0), 3600)
    hours = {finding.code: finding.gpu_hours for finding in findings}
    assert hours == pytest.approx(
        {"unused_gpus": 1, "low_utilization": 0.35, "slow_start": 0.25, "idle_tail": 0.25}, abs=0.01
    )


def test_a_sites_own_rules(bench):
    own = FindingSettings(low_utilization_percent=50, exempt_partitions=["debug"], exempt_qos=["class"])
    own = own._replace(
        text={"low_utilization": "Ask the help desk."}, links={"low_utilization": "https://example.org/gpu"}
    )
    [finding] = judge(bench, cards(40), settings=own)
    assert (finding.fix.endswith("Ask the help desk."), finding.link) == (True, "https://example.org/gpu")
    assert (
        judge(bench, cards(0), settings=own, partition="debug")
        == judge(bench, cards(0), settings=own, qos="class")
        == []
    )


def test_a_shared_card_is_not_blamed(bench):
    [gpu] = bench.record(cards(10), 1200)
    job = job_from([gpu._replace(shards=4, empty_seconds=0)], 1200, alloc_tres="gres/shard=1")
    assert findings_for(job, FindingSettings(), list) == []


def test_a_part_of_a_card_is_not_judged_by_the_whole_cards_power(bench):
    card = with_slices(h100("GPU-a", watts=190), ("MIG-a", 1, 10, {"gpm1": 99, "gpm2": 90, "memory": 8 * GIB}))
    assert judge(bench, [card]) == judge(bench, cards(waiting(190), virtualization=2)) == []


@pytest.mark.parametrize("engine", ["encoder", "decoder"])
@pytest.mark.parametrize("util", [0, 8])
def test_video_work_is_work(bench, engine, util):
    devices = cards(util, **{engine: 100}, gpm2=2, memory=GIB, watts=110)
    assert (judge(bench, devices), bench.job(devices, 1200).usage.idle) == ([], 0)
    [tail] = judge(bench, cards(0, **{engine: then((600, 100), value=0)}))
    assert (tail.code, tail.evidence["seconds"]) == ("idle_tail", pytest.approx(600, abs=7))


def test_a_slice_that_only_decodes_is_at_work(bench):
    assert judge(bench, [with_slices(h100("GPU-a"), ("MIG-a", 1, 10, {"gpm1": 0, "gpm2": 0, "gpm31": 90}))]) == []


def test_compute_instances_of_one_gpu_instance_are_shared(bench):
    recorded = bench.record([CAPTURES["h200_mig"].loaded("GPU-a")], 700)
    empty, working, whole = (job_from([gpu], 700, alloc_tres="gres/gpu=1") for gpu in recorded[:3])
    assert [job.gpus[0].shared for job in (empty, working, whole)] == [True, True, False]
    assert [empty.usage.allocated, working.usage.allocated, working.usage.busy] == pytest.approx([100, 200, 0])
    assert [codes(findings_for(job, FindingSettings(), list)) for job in (empty, working)] == [["never_used"], []]
    assert empty.summary.peak("memory_used_bytes") == 0


class TestShapesOfRealJobs:
    @pytest.mark.parametrize(("burst", "seconds"), [(0.4, 1200), (3, 1200), (0.4, 12000)])
    @pytest.mark.slow
    def test_sharded_training_with_offload_is_not_taking_turns(self, bench, burst, seconds):
        loads = [[(burst, 50 + 2 * number), (3.35 * burst, 0)] for number in range(8)]
        found = codes(judge(bench, cards(*loads, ring_spacing=0.2 if seconds < 2000 else 0.4), seconds))
        assert found and set(found) <= {"stalls", "low_utilization"}

    def test_long_turns_are_turns(self, bench):
        loads = [[(5 * number + 1e-6, 0), (5, 100), (15 - 5 * number + 1e-6, 0)] for number in range(4)]
        assert codes(judge(bench, cards(*loads))) == ["taking_turns"]

    def test_two_steady_cards_are_not_taking_turns(self, bench):
        assert "taking_turns" not in codes(judge(bench, cards(30, 50)))

    def test_a_loaded_model_that_gets_no_request(self, bench):
        loads = [[(200, 0), (0.5, 20)]] * 7 + [[(45, 0), (0.5, 20)]]
        [finding] = judge(bench, cards(*loads, processes=[(4_100_000, 60 * GIB)]), 1500)
        assert (finding.code, finding.gpu_hours) == ("never_used", pytest.approx(8 * 1500 / 3600, rel=0.01))
        assert "left all 8 GPUs idle" in finding.message

    def test_a_little_real_work_is_not_blips(self, bench):
        assert codes(judge(bench, cards(then((30, 90), value=0), ring_spacing=1), 7200)) == ["idle_tail"]

    def test_a_healthy_start_with_blips_and_checkpoints(self, bench):
        def wanted(work, checkpoint, rest, blip):
            start = [(9, rest), (0.2, blip), (15.8, rest), (0.2, blip), (73.8, rest)]
            return then(*start, *[(300, work), (17, checkpoint)] * 2, value=work)

        loads = [{"util": wanted(90, 100 if number else 3, 0, 2)} for number in range(8)]
        job = bench.job(cards(*loads, watts=wanted(550, 160, 70, 70), ring_spacing=0.2), 1000)
        assert [gpu.figures.idle.startup for gpu in job.gpus] == pytest.approx([99] * 8, abs=1)
        assert findings_for(job, FindingSettings(), lambda: [L4]) == []

    def test_a_model_split_over_four_gpus(self, bench):
        findings = judge(
            bench, cards(*(then((300, 0), value=util) for util in (25, 24, 23, 21)), memory=15 * GIB, gpm2=20)
        )
        assert codes(findings) == ["taking_turns", "slow_start"]
        assert "gres" not in repr(findings)

    def test_low_use_with_short_pauses(self, bench):
        assert codes(judge(bench, cards(*[[(35, 28), (3, 0)]] * 2))) == ["low_utilization"]

    def test_a_second_gpu_that_was_only_opened(self, bench):
        opened = {"util": [(7, 0), (1, 1)], "memory": 15 * 2**20}
        assert codes(judge(bench, cards(91, opened), 480)) == ["unused_gpus"]

    def test_work_and_then_hours_of_nothing(self, bench):
        work, whole = 86 * 60, 86 * 60 + 5.4 * 3600
        devices = cards(then((work, 29), value=0), memory=then((work, 69 * GIB), value=GIB), gpm2=10, ring_spacing=1)
        tail, low = judge(bench, devices, whole)
        assert (tail.code, tail.gpu_hours) == ("idle_tail", pytest.approx(5.4, abs=0.01))
        assert (low.code, low.evidence["util_percent"]) == ("low_utilization", pytest.approx(29, abs=0.1))

    def test_long_gaps_and_memory_once_full_at_rest(self, bench):
        devices = cards([(1400, 0), (90, 60)], memory=then((300, GIB), (60, 79 * GIB), value=GIB))
        assert codes(judge(bench, devices, 9600)) == ["mostly_idle"]

    def test_a_low_plateau_is_named_though_the_mean_hides_it(self, bench):
        [finding] = judge(bench, cards(then((3300, 9), (4400, 42), value=89), ring_spacing=1), 11166)
        assert finding.evidence["util_percent"] == pytest.approx(46, abs=1)
        assert "In the first 55 min, utilisation was only 9%" in finding.message
