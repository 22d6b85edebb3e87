"""`sgpu JOBID --timeline`, and the host's timeline on its way from the node to a plot."""

import csv
import io
from datetime import datetime

import pytest
from pytest import approx

from slurm_gpustats.gpu.simulated import GIB, Load
from slurm_gpustats.job_views.timeline import table as timeline
from support.measuring import START, accounted, lone_epilog, node_record, with_host

UTIL = "gpu_util_percent"


def rows_of(cli, *arguments):
    return cli(*arguments, "--timeline", "--json").json["rows"]


def test_a_row_is_one_gpu_in_one_bucket_with_its_nodes_host(cli, store):
    cli.use(store)
    loads = ([Load(300, 0, 1), Load(301, 90, 8)], 40)
    store.deliver(with_host(node_record(seconds=601, loads=loads, node_count=2), (300, 8, 2), (301, 1, 5)))
    store.deliver(node_record(node="n2", seconds=601, node_count=2))
    rows, [job] = rows_of(cli, 7), cli(7, "--json").json["jobs"]
    for gpu in job["gpus"]:
        its = [
            row
            for row in rows
            if (row["run_id"], row["node"], row["uuid"]) == (job["run_id"], gpu["node"], gpu["uuid"])
        ]
        assert [row["seconds"] for row in its] == [2] * 300 + [1]
        assert [datetime.fromisoformat(row["start"]).timestamp() - START for row in its] == list(range(0, 601, 2))
        assert sum(row[UTIL] * row["seconds"] for row in its) / 601 == approx(gpu[UTIL]["mean"], abs=0.2)
    assert len(rows) == 3 * 301
    host = [(row["host_cores_used"], row["host_memory_used_bytes"]) for row in rows]
    assert (host[0], host[300]) == (approx((8, 2 * GIB), rel=0.02), approx((1, 5 * GIB), rel=0.02))
    assert host[301:] == host[:301] + [(None, None)] * 301
    table = list(csv.DictReader(io.StringIO(cli(7, "--timeline", "--csv").out)))
    assert (len(table), list(table[0])) == (len(rows), list(rows[0]))
    assert (table[-1][UTIL], table[-1]["host_cores_used"]) == ("50", "")


def test_people_get_a_few_lines_for_each_gpu_and_plots_of_the_host(cli):
    cli.store.deliver(with_host(node_record(loads=([Load(300, 0, 1), Load(300, 90, 8)],)), (300, 8, 2), (300, 1, 5)))
    lines = [line.split() for line in cli(7, "--timeline").out.splitlines() if line.startswith("7 ")]
    assert (len(lines), lines[0][:4], lines[-1][2:4]) == (16, ["7", "n1:0", "00:00:00", "0%"], ["00:09:30", "90%"])
    assert (lines[0][-3:], lines[-1][-3:]) == (["8.0", "2.0", "GiB"], ["1.0", "5.0", "GiB"])
    cores, memory = cli(7, "--plot").out.partition("Cores in use\n")[2].split("Host memory used\n")
    assert (cores.splitlines()[0].split(), memory.split()[:2]) == (["8", "│" + "█" * 34], ["5.0", "GiB"])


def test_all_tasks_of_an_array_and_all_runs_of_a_requeued_job(cli):
    for job_id, task in ((20, 1), (21, 0)):
        cli.store.deliver(node_record(job_id, loads=(job_id,)))
        cli.store.sync(accounted(job_id, array_job_id=20, array_task_id=task))
    cli.store.deliver(node_record(loads=(10,)), node_record(start=START + 900, loads=(70,), restart_count=1))
    cli.store.sync(accounted(state="REQUEUED"), accounted(start=START + 900, restart_count=1))

    def seen(*arguments):
        return list({row["run_id"]: (row["id"], row[UTIL]) for row in rows_of(cli, *arguments)}.values())

    assert (seen(20), seen("20_1")) == ([("20_0", 21), ("20_1", 20)], [("20_1", 20)])
    assert seen(7) == seen(7, "-D") == [("7", 10), ("7", 70)]
    assert len(rows_of(cli, 7, 7, "-D")) == 600
    assert seen("-aS2026-01-01") == [("7", 70), ("20_0", 21), ("20_1", 20)]


def test_a_shared_cards_figures_are_not_the_jobs(cli):
    cli.store.deliver(node_record())
    cli.store.sync(accounted(alloc_tres="cpu=4,gres/shard=1"))
    row = rows_of(cli, 7)[0]
    for key in (UTIL, f"{UTIL}.max", "memory_used_bytes", "power_watts", "sm_activity_percent"):
        assert row[key] is None
    assert (row[f"card.{UTIL}"], row["card.memory_used_bytes"]) == (50, approx(8 * GIB, rel=0.01))
    screen = cli(7, "--timeline").out
    assert "50%*" in screen and "* marks the whole card's" in screen


def test_a_wrong_gpus_utilisation_is_unknown(cli):
    record = node_record(loads=([Load(600)],))
    cli.store.deliver(record._replace(node_run=record.node_run._replace(stray_gpus=["GPU-other"])))
    assert {row[UTIL] for row in rows_of(cli, 7)} == {None}


def test_a_wrong_clock_moves_the_hosts_timeline_with_the_gpus(cli):
    load = [Load(300, 0, 1), Load(300, 90, 8)]
    cli.store.deliver(with_host(node_record(start=START + 45, loads=(load,)), (300, 8, 2), (300, 1, 5)))
    cli.store.sync(accounted())
    rows = rows_of(cli, 7)
    assert (rows[0]["offset_seconds"], rows[0]["start"]) == (0, "2026-09-21T14:13:20+00:00")
    assert [round(row["host_cores_used"]) for row in rows] == [8] * 150 + [1] * 150


def test_it_says_why_there_is_none(cli):
    cli.store.deliver(with_host(node_record(), (600, 1, 1)), lone_epilog(8))
    cli.store.deliver(node_record(9, node_count=2), lone_epilog(9, node_count=2))
    assert "job 8 has no timeline: nothing was measured" in cli(8, "--timeline").err
    assert "job 9 has no timeline for 1 of its 2 GPUs" in cli(9, "--timeline").err
    assert "the whole job's timeline" in cli("7.1", "--timeline").err
    cli("admin", "prune", "--timelines", "1s", "--apply")
    assert cli.store.count("timelines") == 0
    result = cli(7, "--timeline", "--json")
    assert (result.json["rows"], "job 7 has no timeline: it was pruned" in result.err) == ([], True)
    assert cli(7, "--timeline", "--csv").out.startswith("run_id,id,node,")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [("9", 1, "not found"), ("7 --plot", 2, "choose one"), ("7 -P", 2, "use --csv"), ("7 8", 2, "more than 500 rows")],
)
def test_refusals(cli, monkeypatch, arguments, status, text):
    monkeypatch.setattr(timeline, "MOST_ROWS", 500)
    cli.store.deliver(node_record(7), node_record(8))
    assert text in cli(*arguments.split(), "--timeline", status=status).err
