"""`sgpu ID` and the reports agree, since they judge by the same definitions."""

import pytest

from slurm_gpustats.gpu.simulated import Load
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
    assert cli("7_0", "--json").json["jobs"][0]["findings"][0]["code"] == "slow_start"
