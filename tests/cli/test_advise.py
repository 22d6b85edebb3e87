"""Advice, hangs and efficiencies as users meet them, from a database and without Slurm."""

import time

import pytest

import slurm_gpustats as sgpu
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.node_record import Host
from support.gpus import GIB
from support.measuring import accounted, node_record

NOW = round(time.time())
TRES = "cpu=16,mem=200G,gres/gpu:a100={}"


def add(cli, job_id, loads=(90,), start=None, state="COMPLETED", spun=0, **info):
    """A job of 20 min. Its GPUs were busy at low power for the last `spun` seconds."""
    start = NOW - 86400 + 1500 * (job_id % 50) if start is None else start
    record = node_record(
        job_id, start=start, seconds=1200, loads=loads, ending=None if state == "RUNNING" else "epilog"
    )
    waits = dict.fromkeys(
        ("low_power_busy_seconds", "longest_low_power_busy_seconds", "low_power_busy_now_seconds"), spun
    )
    gpus = [gpu._replace(figures=gpu.figures._replace(numbers=gpu.figures.numbers | waits)) for gpu in record.gpus]
    cli.store.deliver(
        record._replace(gpus=gpus, node_run=record.node_run._replace(host=Host(16, 2400, 1200, 10 * GIB)))
    )
    info = {"alloc_tres": TRES.format(len(loads)), "time_limit_seconds": 7200, "submit": start, "node_count": 1} | info
    cli.store.sync(accounted(job_id, start, 1200, len(loads), state, **info))


def test_advice_rests_on_the_users_own_like_runs(cli, store):
    cli.use(store)
    for job_id, info in enumerate([{}, {}, {"name": "other"}, {"uid": 5, "user": "v"}, {"interactive": True}, {}], 1):
        add(cli, job_id, **info)
    advice = cli("advise", 6, "--json").json
    assert (advice["schema"], advice["runs"], advice["changed"], len(advice["reasons"])) == (1, 3, True, 4)
    assert advice["sbatch"] == [
        *("--nodes=1", "--gres=gpu:a100:1", "--ntasks=1", "--cpus-per-task=4", "--mem=15G", "--time=00:45:00"),
        *("--partition=p", "--account=a"),
    ]
    assert cli("advise", "--name", "train", "-u", "u", "--json").json == advice
    assert sgpu.job(6)["next_time"].items() <= advice.items()
    text = cli(6).out
    assert text.endswith(cli("advise", 6).out.partition("\n")[2])
    assert ("from 3 like runs" in text, "Each run would save" in text, "Nothing to change" in text) == (
        True,
        True,
        False,
    )


def test_a_default_name_joins_no_runs(cli):
    for job_id in (1, 2):
        add(cli, job_id, name="wrap")
    assert "cautiously, from this one run" in cli(2).out


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "give one of"),
        (["1", "--backtest"], 2, "give one of"),
        (["1,2"], 2, "one job or array at a time"),
        (["1", "--csv"], 2, "belong to --backtest"),
        (["1"], 1, "not found"),
        (["--name", "absent"], 1, "no job named 'absent'"),
    ],
)
def test_bad_usage(cli, arguments, status, words):
    assert words in cli("advise", *arguments, status=status).err


def test_the_backtest_reads_the_sites_history(cli):
    for job_id in (1, 2, 3):
        add(cli, job_id, start=NOW - 86400 * 10 * job_id)
    memory, _ = cli("advise", "--backtest", "--json").json["rows"]
    assert (memory["runs"], memory["advised_runs"], round(memory["slack_before_percent"])) == (3, 2, 95)
    assert "0.00% of 2 runs would have run out" in cli("advise", "--backtest", "-S", "now-25days").out


def test_an_array_leads_with_the_tasks_to_run_again(cli):
    endings = {2: "FAILED", 9: "OUT_OF_MEMORY", 10: "TIMEOUT", 11: "FAILED"}
    for task in range(1, 13):
        more = {"state": endings.get(task, "COMPLETED"), "spun": 900 * (task == 10)}
        add(cli, 99 + task, array_job_id=100, array_task_id=task, **more)
    text, [group] = cli(100, "-v").out, cli(100, "--json").json["groups"]
    listed = [int(line.split()[0][4:]) for line in text.splitlines() if line.startswith("100_")]
    assert listed == [2, 9, 10, 11, 1, 3, 4, 5, 6, 7, 8, 12]
    assert ("--array=2,9-11\n" in text, group["array_to_rerun"], group["suspected_hangs"]) == (
        True,
        "2,9-11",
        ["100_10"],
    )
    advice = cli("advise", "100_3", "--json").json
    assert (advice["id"], advice["runs"], "--mem=400G" in advice["sbatch"]) == ("100", 12, True)


def test_a_hang_counts_as_suspected_waste(cli, store):
    cli.use(store)
    add(cli, 1, [[Load(300, 0, 8), Load(900, 90, 8)]])
    add(cli, 2, (100, 100), state="TIMEOUT", spun=900)
    add(cli, 3, (100,), spun=1200)  # light kernels, since it completed
    rows = cli("report", "idle", "--json").json["rows"]
    assert [(row["id"], row["cause"], row["suspected_hang_gpu_hours"]) for row in rows] == [
        ("2", "possible_hang", pytest.approx(0.5)),
        ("1", "slow_start", 0),
    ]
    assert cli("report", "idle", "--limit=1", "--json").json["rows"] == rows[:1]
    assert rows[0]["lost_gpu_hours"] == pytest.approx(0.5)


def test_a_running_job_that_hangs_shows_in_the_report_and_in_watch(cli, monkeypatch):
    start = round(time.time()) - 1200
    add(cli, 1, (100,), start, "RUNNING", spun=660)
    add(cli, 2, (100,), start, "RUNNING", spun=60)
    [row] = cli("report", "idle", "--running", "--json").json["rows"]
    assert (row["id"], row["idle_gpus"], row["suspected_hang_gpus"], row["suspected_hang_seconds"]) == ("1", 0, 1, 660)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert ["hung?" in line for line in cli("watch", "--once").out.splitlines()[1:3]] == [True, False]


def test_the_list_has_seffs_efficiencies_last(cli):
    add(cli, 1)
    header, row = (line.split("|")[-3:] for line in cli("-j", 1, "-P").out.splitlines())
    assert (header, list(map(float, row))) == (
        ["CPUEff", "MemEff", "TimeEff"],
        pytest.approx([12.5, 5, 16.67], abs=0.01),
    )


@pytest.mark.parametrize("code", DEFINITIONS)
def test_explain_takes_a_findings_code(cli, code):
    [entry] = cli("explain", code.upper(), "--json").json["rows"]
    assert (entry["name"], bool(entry["means"] and entry["user_action"])) == (code, True)


def test_verbose_says_once_what_alike_gpus_lack(cli):
    add(cli, 1)
    add(cli, 2, (90,) * 4)
    assert cli(2, "-v").out.count("Unknown, as") == cli(1, "-v").out.count("Unknown, as") > 0
