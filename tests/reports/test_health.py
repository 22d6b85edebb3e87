"""`sgpu report health` from the stored jobs to the page, on each database."""

import os
import time

import pytest

from slurm_gpustats.demo.faults import add_faults
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.health import Drain
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.card_days import keep_card_days
from slurm_gpustats.store.node_health import store_drains
from support.gpus import FOREVER, fault, h100
from support.measuring import START, accounted, node_record

MONTH = ("report", "health", "--month", "2026-09")
ROWS = {"field142": 3, "field143": 0, "field144": 0, "field145": 0}


def test_each_case_of_the_demo_is_told_apart(cli, store):
    cli.use(store)
    users = {f"user{number}": "a" for number in range(1, 8)}
    add_faults(Settings(database=store.url, timezone="UTC"), "test", users, time.time() // 1)
    found = cli("report", "health", "--json").json
    assert {row["gpu"]: row["blame"] for row in found["rows"]} == {
        **dict.fromkeys(("old1:1", "old2:1", "old3:0"), "card"),
        **dict.fromkeys(("old5:0", "old5:1", "old6:0", "old6:1"), "job"),
    }
    assert [(row["node"], row["users"], len(row["jobs"])) for row in found["failing_nodes"]] == [("old4", 7, 35)]
    assert found["total"]["cost_gpu_hours"] == pytest.approx(6 * 0.5)  # a job that hit two cards counts once
    on_one_node = cli("report", "health", "-Nold5", "--json").json
    assert ([row["blame"] for row in on_one_node["rows"]], on_one_node["drains"]) == (["job", "job"], [])
    for user, blames in (("user3", {"old3:0": "card"}), ("user4", {})):  # others' jobs are witnesses too
        rows = cli("report", "health", "-u", user, "--json").json["rows"]
        assert {row["gpu"]: row["blame"] for row in rows if row["xids"]} == blames
    assert "Expected is" in cli("report", "health", "--by", "node").out
    assert "Cost is" not in cli("report", "health", "--by", "drain").out
    text = " ".join(cli("report", "health").out.split())
    for words in ("Serial number SIM1320011", "Xid 79: the GPU fell off the bus", "Slurm set the node to DRAIN: NHC"):
        assert words in text
    assert [cli("report", "health", "--by", by, "--csv", "-n").out.count("\n") for by in ("node", "drain")] == [1, 1]
    with store.database.connect() as connection:
        keep_card_days(connection, 60)
    assert cli("report", "health", "--json").json["rows"] == [
        row | {"slower_percent": pytest.approx(row["slower_percent"])} for row in found["rows"]
    ]


def test_a_drain_is_shown_though_no_card_had_a_fault(cli):
    cli.store.deliver(node_record())
    with cli.store.database.connect() as connection:
        store_drains(connection, "test", [Drain("test", "n1", START, None, "DOWN", "Not responding")], START)
    said = cli(*MONTH).out
    assert "Not responding" in said and "Nothing to report" not in said


def test_what_the_driver_says_at_the_start_and_the_end_reaches_the_report(cli, bench):
    later = {name: [(300, 0), (FOREVER, 1)] for name in ("field230", "field143", "field144")}
    cards = [h100("GPU-a", serial=1320221000123, **ROWS | later), h100("GPU-b", serial=7, field230=0, **ROWS)]
    cli.store.deliver(node_record()._replace(gpus=bench.record(cards, 600)))
    [row] = cli(*MONTH, "--json").json["rows"]
    keys = ("serial", "recovery_action", "remapped_correctable_rows", "remapped_uncorrectable_rows", "remap_pending")
    assert [row[key] for key in keys] == ["1320221000123", "reset the GPU", 3, 1, True]
    assert "The driver asked to reset the GPU." in row["cure"]


def test_what_the_driver_does_not_say_is_unknown(bench):
    card = h100("GPU-a", serial=0, field230=1, **ROWS)
    [gpu] = bench.record([card], 60, [fault("RemappedRows", 999)])
    assert gpu.at_start == gpu.at_end == (None, "reset the GPU", None, None, None, None)


def test_an_arrays_tasks_are_compared_across_nodes(cli):
    for array in (10, 20, 30):
        for task, node in enumerate(("n1", "n2", "n3")):
            load, start = [Load(900, 90, 8, heat_slowdown=45 * (node == "n2"))], START + 100 * array
            ids = {"array_job_id": array, "array_task_id": task, "uid": array}
            cli.store.deliver(node_record(array + task, node, start, 900, (load,), **ids))
    [row] = cli(*MONTH, "--json").json["rows"]
    assert (row["node"], round(row["slower_percent"]), row["blame"]) == ("n2", 16, "card")


@pytest.mark.parametrize("value", ["jobs", "events"])
def test_blame_tells_a_user_nothing_of_anothers_job(cli, monkeypatch, value):
    for job_id, (uid, user) in enumerate(((1, "someone"), (2, "me"), (3, "other")), 9001):
        start, crash = START + 1000 * (job_id - 9000), [Load(600, 90, 8, xid=31)]
        cli.store.deliver(node_record(job_id, start=start, loads=(crash, 90, 90, 90), uid=uid, user=user))
        cli.store.sync(accounted(job_id, start, gpus=4, state="FAILED", uid=uid, user=user))
    with cli.store.database.connect() as connection:
        store_drains(connection, "test", [Drain("test", "n1", START, None, "DRAIN", "someone's job 9001")], START)
    (cli.folder / "slurm.conf").write_text(f"ClusterName=test\nPrivateData={value}\n")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    whole = cli(*MONTH, "--json").json
    assert (whole["rows"][0]["blame"], len(whole["drains"])) == ("card", 1)
    monkeypatch.setattr(os, "geteuid", lambda: 2)
    [row] = cli(*MONTH, "--json").json["rows"]
    assert (row["blame"], row["jobs"]) == ("unknown", ["9002"])
    for by in ([], ["--by=fault"], ["--by=node"], ["--by=drain"]):
        shown = cli(*MONTH, *by).out + cli(*MONTH, *by, "--json").out
        assert not [word for word in ("someone", '"other"', "9001", "9003") if word in shown]
