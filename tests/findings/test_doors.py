"""`sgpu ID`, the reports, `sgpu explain` and the settings agree, since they read the same definitions."""

import pytest

from slurm_gpustats.findings.catalogue import load_checked_settings
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.settings.site import load_settings
from support.measuring import START, accounted, node_record

WINDOW = ("-S", "2026-09-21", "-E", "2026-09-23")


@pytest.mark.parametrize(("tasks", "idle", "working"), [(1, 70, 500), (2, 70, 500), (60, 10, 40)])
def test_an_array_gets_one_verdict_from_its_report_and_from_report_idle(cli, tasks, idle, working):
    seconds, load = idle + working, [Load(idle, 0, 0), Load(working, 90, 8)]
    cli.store.deliver(*(node_record(7 + task, seconds=seconds, loads=[load]) for task in range(tasks)))
    for task in range(tasks):
        cli.store.sync(accounted(7 + task, START, seconds, array_job_id=7, array_task_id=task))
    [row] = cli("report", "idle", *WINDOW, "--json").json["rows"]
    assert ("slow_start" in cli(7).out, row["cause"]) == (True, "slow_start")
    assert "Work began only after" in row["message"]
    assert cli("7_0", "--json").json["jobs"][0]["findings"] == []  # on its own, a task lost too little


def test_explain_gives_the_sites_own_thresholds(cli):
    cli.use(cli.store, "[findings]\nstall_percent = 12.5\nmin_idle_seconds = 150\nhang_seconds = 1200")
    assert "or 150 s of long ones) make up 12.5%" in cli("explain", "stalls", "--json").json["rows"][0]["means"]
    assert "for 20 min without" in " ".join(cli("explain", "possible_hang").out.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[findings]\nhang_second = 1", "unknown key findings.hang_second; did you mean findings.hang_seconds"),
        ("[findings]\nexempt_qoss = []", "did you mean findings.exempt_qos"),
        ("stall_percent = 1", "unknown key stall_percent; did you mean findings.stall_percent?"),
        ("[findings.thresholds]\nstall_percent = 1", "unknown key findings.thresholds"),
        ("[findings]\nstall_percent = 101", "findings.stall_percent must be a number from 0 to 100"),
        ('[findings]\nstall_percent = "5"', "findings.stall_percent must be a number from 0 to 100"),
        ('[findings.text]\nnever_use = "x"', "unknown finding never_use; did you mean never_used?"),
        ("findings = 3", "findings must be a [section]"),
    ],
)
def test_a_mistake_under_findings_is_named(cli, text, message):
    cli.use(cli.store, text)
    assert message in cli(7, status=2).err


def test_the_sampler_reads_the_same_settings_and_is_not_stopped_by_a_mistyped_name(cli):
    cli.use(cli.store, "[findings]\nlow_power_percent = 20\nstall_percent = 5")
    assert load_settings(None) == load_checked_settings(None)
    cli.use(cli.store, "[findings]\nlow_power_percent = 20\nstal_percent = 5\nexempt_qoss = []")
    assert load_settings(None).findings.low_power_percent == 20
