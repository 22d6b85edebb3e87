"""The Finding field, `watch` without an id, and what `compare` takes."""

import csv
import os
import time

import pytest
from pytest import approx

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.standalone import personal
from support.measuring import SETTINGS, START, accounted, lone_epilog, node_record, segmented_record, step

UTIL = "gpu_util_percent.mean"


def own_run(number, name, util):
    record = node_record(None, start=START + 1000 * number, loads=(util,), name=name, uid=os.geteuid())
    personal.save(record._replace(source="run", run_id=f"r{number:015}"), SETTINGS)


def compared(cli, *arguments):
    return {row["key"]: row for row in cli("compare", *arguments, "--json").json["rows"]}


def test_the_list_has_the_finding_that_the_report_puts_first(cli):
    slump = [Load(3000, 95, 60), Load(1500, 12, 60), Load(1500, 95, 60)]  # only its timeline shows this
    for job_id, loads in enumerate(([[Load(6000, 92, 60)]], [92, [Load(6000)]], [slump], [slump]), 1):
        cli.store.deliver(node_record(job_id, seconds=6000, loads=loads))
    cli.store.sync(accounted(3, seconds=6000))
    cli.store.sync(accounted(5))
    cli.store.deliver(node_record(6, loads=(50,)))
    cli.store.sync(accounted(6, alloc_tres="gres/shard=1"))
    own_run(1, "mine", [Load(600)])
    listed = cli("-aS2026-01-01", "-nPoJobID,Finding").out.split()
    assert listed == [
        "1|none",
        "2|unused_gpus",
        "3|low_utilization",
        "4|low_utilization",
        "5|incomplete_data",
        "6|",
        f"r{1:015}|never_used",
    ]
    assert [cli(job_id, "--json").json["jobs"][0]["findings"][0]["code"] for job_id in (2, 3)] == [
        "unused_gpus",
        "low_utilization",
    ]
    assert cli("-j1,2,3,6", "-nPoJobID", "--sort=-Finding").out.split() == ["2", "1", "3", "6"]
    assert [job["id"] for job in cli("-j1,2,3", "-v", "--json", "--sort=Finding").json["jobs"]] == ["3", "1", "2"]
    assert [job["finding"] for job in cli("-j2,6", "--json", "-o+Finding").json["jobs"]] == ["unused_gpus", None]
    assert [row["finding"] for row in csv.DictReader(cli(2, "--csv").out.splitlines())] == ["unused_gpus"]


def test_watch_has_the_finding_and_the_fullest_cards_memory(cli):
    loads = ([Load(1200, 92, 60)], [Load(1200)])
    cli.store.deliver(node_record(start=time.time() - 1200, seconds=1200, loads=loads, ending=None, uid=os.geteuid()))
    header, row = cli("watch", "--once").out.strip().splitlines()
    assert (header.split()[-1], "60.0 GiB" in row, " unused_gpus " in row, len(row)) == ("Finding", True, True, 80)


def test_a_percentage_changes_in_points_and_the_released_keys_keep_their_meaning(cli):
    cli.store.deliver(node_record(1, loads=(80,)), node_record(2, seconds=660, loads=(70,)))
    rows = compared(cli, 1, 2)
    assert [rows[UTIL][key] for key in ("change", "change_percent", "change_points")] == approx([-10, -12.5, -10])
    assert (rows["elapsed_seconds"]["change_percent"], rows["elapsed_seconds"]["change_points"]) == (10, None)
    assert cli("compare", 1, 2, "--csv").out.startswith("key,a,b,change,change_percent,change_points\n")
    cli.store.deliver(node_record(3, node_count=2), lone_epilog(3, node_count=2))
    assert compared(cli, 1, 3)["coverage"]["change_points"] == -50


def test_two_arrays(cli):
    for job_id, array, seconds, util in (
        (10, 10, 600, 20),
        (11, 10, 1800, 60),
        *((20 + n, 20, 600, 80) for n in range(3)),
    ):
        cli.store.deliver(node_record(job_id, seconds=seconds, loads=(util,)))
        cli.store.sync(accounted(job_id, seconds=seconds, array_job_id=array, array_task_id=job_id - array))
    rows = compared(cli, 10, 20)
    expected = {UTIL: (50, 80), "elapsed_seconds": (1200, 600), "gpu_hours": (2 / 3, 1 / 2), "runs": (2, 3)}
    assert {key: approx((rows[key]["a"], rows[key]["b"])) for key in expected} == expected
    assert compared(cli, "10_1", "20_[0-1]")["runs"]["change"] == 1
    assert "mean 50% 80% +30 points" in " ".join(cli("compare", 10, 20).out.split())
    cli("compare", 10, 20, "--fail-if", f"{UTIL}>+29", status=4)
    assert "choose one, such as 10_0.1" in cli("compare", "10.1", 20, status=2).err


def test_two_steps(cli):
    for job_id, util in ((7, 92), (8, 60)):
        steps = [step(0.5, 300, [0], "prepare"), step(300, 900, [0], "fit")]
        cli.store.deliver(segmented_record([[Load(300), Load(600, util, 8)]], 900, steps, job_id=job_id, name="x"))
    document = cli("compare", 7.1, 8.1, "--json").json
    rows = {row["key"]: (row["a"], row["b"]) for row in document["rows"]}
    assert (rows[UTIL], rows["elapsed_seconds"]) == (approx((92, 60), abs=0.5), approx((600, 600)))
    assert [document["compared"][0][key] for key in ("id", "kind", "name")] == ["7.1", "step", "fit"]
    assert [job["id"] for job in document["jobs"]] == ["7", "8"]
    assert compared(cli, 7.0, 7.1)[UTIL]["change"] == approx(92, abs=0.5)
    assert "no figures for step 8.5; it has 8.batch, 8.0, 8.1" in cli("compare", 7.1, 8.5, status=1).err


def test_a_name_is_its_newest_run_and_the_same_name_twice_its_last_two(cli):
    for number, (name, util) in enumerate((("base", 10), ("base", 20), ("bf16, v1.2", 70), ("BASE", 99), ("base", 30))):
        own_run(number, name, util)
    for names, expected in ((("base", "bf16, v1.2"), (30, 70)), (("base", "base"), (20, 30))):
        row = compared(cli, *names)[UTIL]
        assert (row["a"], row["b"]) == approx(expected)


@pytest.mark.parametrize(
    ("a", "b", "status", "text"),
    [("base", "bse", 2, "`sgpu run --name`"), ("base", "base", 1, "only one run"), ("1,2", "base", 2, "several jobs")],
)
def test_what_compare_refuses(cli, a, b, status, text):
    own_run(1, "base", 50)
    assert text in cli("compare", a, b, status=status).err
