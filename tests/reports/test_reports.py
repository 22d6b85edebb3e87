"""Report totals, on each database, against a plain calculation from the jobs' scripts."""

import random
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from slurm_gpustats.gpu.device import Identity, Slot
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.cards import Card, CardRecord, CardSums
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.node.sampler.unmeasured import describe
from slurm_gpustats.node.spool.card_hours import CardHours, Contribution
from slurm_gpustats.store.card_writer import deliver_cards
from support import machine
from support.gpus import GIB, b200, fault, h100, l40s
from support.measuring import START, accounted, node_record

HOUR, DECEMBER = 3600, datetime(2026, 12, 1, tzinfo=UTC).timestamp()
KEYS = ("gpu_hours", "measured_gpu_hours", "unmeasured_gpu_hours", "idle_gpu_hours", "unused_gpu_hours", "energy_kwh")


@pytest.fixture
def report(cli, store):
    cli.use(store, '[rates]\ncurrency = "EUR"\ngpu_hour = 2\nkwh = 0.5\nco2_kg_per_kwh = 0.1\n')
    return lambda *arguments: cli("report", *arguments, "--json").json["rows"]


def test_totals_equal_a_plain_calculation(store, report):
    chance, expected, jobs = random.Random(1), Counter(), set()
    for job_id in range(1, 25):
        user, start = chance.choice("xyz"), DECEMBER + chance.randrange(-30, 10) * HOUR
        hours = [[chance.choice((0, 0, 20, 90)) for _ in range(20)] for _ in range(chance.randint(1, 2))]
        seen = chance.choice((20, 20, 10, 0))  # hours, before its node died
        if seen:
            loads = [[Load(HOUR, util, 8, 100 + util) for util in utils] for utils in hours]
            store.deliver(node_record(job_id, "n1", start, seen * HOUR, loads, user=user, ending=None))
        store.sync(accounted(job_id, start, 20 * HOUR, len(hours), user=user))
        for hour, util in (pair for utils in hours for pair in enumerate(utils)):
            month = "2026-11" if start + hour * HOUR < DECEMBER else "2026-12"
            figures = (1, 1, 0, util == 0, 1 - util / 100, (100 + util) / 1000) if hour < seen else (1, 0, 1, 0, 0, 0)
            expected.update({(month, user, key): value for key, value in zip(KEYS, figures, strict=True)})
            jobs.add((month, user, job_id))
    for month in ("2026-11", "2026-12"):
        rows = report("users", "--month", month)
        assert len(rows) == 3
        for row in rows:
            for key in KEYS:
                # These polls are an hour apart, and the energy between two of them is spread evenly over midnight.
                tolerance = 1e-2 if key == "energy_kwh" else 1e-3
                assert row[key] == pytest.approx(expected[month, row["user"], key], rel=tolerance), key
            assert row["jobs"] == sum(each[:2] == (month, row["user"]) for each in jobs)
            costs = (2 * row["gpu_hours"], row["energy_kwh"] / 2, row["energy_kwh"] / 10)
            assert (row["cost"], row["energy_cost"], row["co2_kg"]) == pytest.approx(costs)
    for row in report("users", "-S", "2026-12-01", "-E", "2026-12-11"):
        assert row["previous_gpu_hours"] == pytest.approx(expected["2026-11", row["user"], "gpu_hours"])


def test_a_job_split_by_the_turn_of_the_month(store, report):
    length = 86 * 60 + 5.4 * HOUR
    store.deliver(node_record(7, "n1", DECEMBER - length / 2, length, ([Load(86 * 60, 29, 69), Load(length, 0, 1)],)))
    assert [round(report("users", "--month", month)[0]["gpu_util_percent"]) for month in ("2026-11", "2026-12")] == [
        12,
        0,
    ]


def test_groupings_and_filters(store, report):
    for job_id, (user, account) in enumerate(("xa", "xb", "yb", "yb"), 1):
        store.deliver(node_record(job_id, f"n{job_id}", seconds=HOUR, user=user, account=account, qos="q"))

    def hours(*arguments):
        rows = report(*arguments, "--month", "2026-09")
        return [(*list(row.values())[: list(row).index("jobs")], row["gpu_hours"]) for row in rows]

    assert hours("accounts") == [("b", 3), ("a", 1)]
    assert hours("accounts", "--by", "account,user") == [("b", "y", 2), ("a", "x", 1), ("b", "x", 1)]
    assert hours("users", "--by", "partition,qos,model") == [("p", "q", "Simulated A100", 4)]
    assert hours("users", "-A", "b", "-N", "n[1-3]") == [("x", 1), ("y", 1)]
    assert hours("users", "-r", "other") == []


def test_idle_is_ranked_by_hours_lost_and_an_array_is_one_row(store, report):
    for job_id, loads in ((1, (0,)), (2, (90, 0, 0, 0)), (3, (7,)), (4, (90,))):
        store.deliver(node_record(job_id, seconds=HOUR, loads=loads))
    for task in range(40):
        store.deliver(node_record(100 + task, seconds=180, loads=(0,), array_job_id=100, array_task_id=task))
    store.sync(accounted(5, seconds=9 * HOUR))
    rows = [
        (row["id"], row["jobs"], round(row["lost_gpu_hours"], 2), row["cause"])
        for row in report("idle", "--month", "2026-09")
    ]
    assert rows == [
        ("2", 1, 3, "unused_gpus"),
        ("100", 40, 2, "never_used"),
        ("1", 1, 1, "never_used"),
        ("3", 1, 0.9, "low_utilization"),
    ]


def test_who_is_idle_right_now(store, report):
    now = time.time()
    for job_id, quiet_hours, silent_hours in ((1, 3, 0), (2, 1, 0), (3, 3, 1)):
        load = [Load((4 - quiet_hours) * HOUR, 90, 8), Load(9 * HOUR)]
        store.deliver(node_record(job_id, "n1", now - (4 + silent_hours) * HOUR, 4 * HOUR, (load, 90), ending=None))
    [row] = report("idle", "--running", "--idle-for", "2h")
    assert (row["id"], row["idle_gpus"], row["idle_for_seconds"]) == ("1", 1, pytest.approx(3 * HOUR))


def fill_cards(store, now):
    """For the last whole hours: one card held at 80% and then 40%, and one at rest."""
    hour = now // HOUR * HOUR
    contributions = [
        Contribution(
            Identity(uuid, uuid),
            start,
            start + HOUR,
            CardSums(held * HOUR, HOUR, util * HOUR, HOUR, util * HOUR * GIB / 10, 0, 0, HOUR, 200 * HOUR),
        )
        for uuid, held, start, util in (
            ("a", 1, hour - 2 * HOUR, 80),
            ("a", 1, hour - HOUR, 40),
            ("b", 0, hour - HOUR, 0),
        )
    ]
    inventory = [
        Card(uuid, "n1", "test", minor, "A100", "full", 80 * GIB, [], "555", now) for minor, uuid in enumerate("ab")
    ]
    with store.database.connect() as connection:
        deliver_cards(connection, CardHours().plus(inventory, contributions * 2).record())


def test_nodes_and_cluster_count_cards_that_no_job_holds(store, report, cli):
    fill_cards(store, time.time())
    for [row] in (report("nodes"), report("cluster")):
        assert [row["gpu_util_percent"][part] for part in ("min", "mean", "max")] == [20, 40, 80]
        assert (row["gpus"], row["held_gpu_hours"], row["energy_kwh"]) == (2, 2, pytest.approx(0.6))
        assert (row["memory_used_bytes"]["max"], row["temperature_celsius"]["mean"]) == (8 * GIB, None)
    assert "2 GPUs on 1 node" in cli("report", "cluster").out
    assert len(cli("report", "nodes", "--verbose", "-n").out.splitlines()) == 2


def test_a_node_has_the_xids_of_its_cards_in_the_window(store, report):
    with store.database.connect() as connection:
        deliver_cards(connection, CardRecord([Card("GPU-n1-0", "n1", "test", seen=START)], []))
    for job_id, hours in enumerate((-9, 1, 2, 9), 1):
        store.deliver(node_record(job_id, start=START + hours * HOUR, loads=([Load(600, 90, 8, xid=31)],)))
    assert [row["xids"] for row in report("nodes", f"-Suts{START}", f"-Euts{START + 5 * HOUR}")] == [{"31": 2}]


def test_health_names_the_cards_and_the_jobs(store, report):
    hot, faulty = [Load(HOUR, 90, 8, heat_slowdown=45)], [Load(HOUR, 90, 8, xid=79)]
    store.deliver(node_record(1, seconds=HOUR, loads=(90, hot, faulty, 90)), node_record(2, "n2", loads=(90, 90)))
    failing, slow = report("health", "--month", "2026-09")
    assert (failing["uuid"], failing["health"], failing["xids"], failing["jobs"]) == (
        "GPU-n1-2",
        "failure",
        {"79": 1},
        ["1"],
    )
    assert (slow["uuid"], round(slow["slower_percent"]), round(slow["hotter_celsius"])) == (
        "GPU-n1-1",
        16,
        pytest.approx(13.5, abs=0.5),
    )


def test_export_passes_promtool(cli):
    machine.need("promtool")
    now = time.time()
    fill_cards(cli.store, now)
    cli.store.deliver(node_record(start=now - 600, ending=None, user='o"dd\\\n'), node_record(8, start=START))
    cli("admin", "export", "--output", cli.folder / "sgpu.prom")
    text = (cli.folder / "sgpu.prom").read_text()
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, env={"PATH": machine.PATH}, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stderr) == (0, "")
    [line] = [line for line in text.splitlines() if line.startswith("sgpu_job_utilization_ratio")]
    assert 'job_id="7"' in line and line.endswith(" 0.5")
    assert "\nsgpu_card_temperature" not in text


def test_health_lists_the_cards_that_misreport(store, report, bench, cli):
    devices = [b200("GPU-stuck", util=100), h100("GPU-slow", watts=300, energy_rate=0.57), h100("GPU-sound")]
    store.deliver(node_record()._replace(gpus=bench.record(devices, 600)))
    rows = report("health", "--month", "2026-09")
    assert [(row["uuid"], row["health"], row["misreports"], row["jobs"]) for row in rows] == [
        ("GPU-slow", "warning", ["energy_counter"], ["7"]),
        ("GPU-stuck", "warning", ["stuck_utilization"], ["7"]),
    ]
    assert "on n1:0, the card reads 100% busy with no process" in cli(7).out


def test_a_gpu_that_was_lost_before_its_first_reading(store, report, bench, cli):
    driver, _ = bench.open([h100("GPU-a"), h100("GPU-lost")], [fault("*", 15, "GPU-lost", start=1)])
    lost = bench.replay(driver.card(1), 600, "1", restart_at=1)
    unopened = describe("n1", Slot("0", "0"), Reason("driver_error", "it failed"))
    store.deliver(node_record()._replace(gpus=[unopened, lost]))
    assert cli("-j7", "-nPoHealth").out == "failure\n"
    assert [(row["uuid"], row["problems"]) for row in report("health", "--month", "2026-09")] == [
        ("GPU-lost", ["a GPU was lost"])
    ]


def test_a_lost_gpu_that_never_gave_its_uuid(store, report, cli):
    lost = describe("n1", Slot("3", "3"), Reason("gpu_lost", "the GPU was lost"))
    for job_id in (1, 2):
        store.deliver(node_record(job_id)._replace(gpus=[lost]))
    [row] = report("health", "--month", "2026-09")
    assert (row["node"], row["slot"], row["uuid"], row["health"], row["jobs"]) == (
        "n1",
        "3",
        None,
        "failure",
        ["1", "2"],
    )
    assert "in 2 jobs: 1, 2 Blame: card. The driver lost the card. To do: Reset" in " ".join(
        cli("report", "health", "--month", "2026-09").out.split()
    )


def test_health_gives_the_whole_uuid_and_the_cure(store, report, bench, cli):
    uuid = "GPU-5ec2e7aa-0000-1111-2222-333333333333"
    store.deliver(node_record()._replace(gpus=bench.record([b200(uuid, util=100)], 600)))
    screen = cli("report", "health", "--month", "2026-09").out
    assert (uuid in screen, "Reset the card" in " ".join(screen.split())) == (True, True)
    assert cli("report", "health", "--month", "2026-09", "-P").out.startswith("Node|GPU|Health|Jobs hit|Problems")


def test_an_encoding_job_is_not_underused(store, report, bench):
    for job_id, encoder in ((1, 100), (2, 0)):
        store.deliver(node_record(job_id)._replace(gpus=bench.record([l40s("GPU-a", util=8, encoder=encoder)], 600)))
    assert [row["id"] for row in report("idle", "--month", "2026-09")] == ["2"]


def test_report_idle_leaves_out_an_exempt_qos_in_any_letter_case(store, cli):
    for job_id, qos in ((1, "interactive"), (2, "normal"), (3, None)):
        store.deliver(node_record(job_id, loads=[[Load(600)]], qos=qos))
    cli.use(store, '[findings]\nexempt_qos = ["Interactive"]')
    assert sorted(row["id"] for row in cli("report", "idle", "-a", "--month", "2026-09", "--json").json["rows"]) == [
        "2",
        "3",
    ]
