"""A figure is the same in every view."""

import re

import pytest

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.job_info import SlurmStep
from slurm_gpustats.model.node_record import Host
from support.measuring import START, accounted, node_record, segmented_record, step


def on_page(cli, *arguments, title):
    """The cells under this title, in the first table that has it."""
    tables = re.findall(r"(?s)<table>.*?</table>", cli(*arguments, "--html", "-").out.rpartition("<body")[2])
    for table in tables:
        titles, *rows = (re.findall(r"(?s)<t[hd][ >].*?</t[hd]>", row) for row in table.split("<tr>")[1:])
        titles, *rows = ([re.sub(r"<[^>]*>", "", cell) for cell in row] for row in (titles, *rows))
        if title in titles:
            return [row[titles.index(title)] for row in rows]
    raise AssertionError(f"no table has {title}")


def listed(cli, *arguments, field):
    return cli(*arguments, "-n", "-o", field).out.split()


def test_idle_percent(cli):
    steps = [step(0, 600, [0]), step(600, 1200, [0])]
    cli.store.deliver(segmented_record([[Load(300), Load(900, 90, 8)]], 1200, steps))
    job, _, *of_steps = listed(cli, "-j7", "--steps", field="Idle")
    assert (job, of_steps) == ("25%", ["50%", "0%"])
    assert on_page(cli, "-j7", title="Idle %") == [job] and on_page(cli, 7, title="Idle")[1:] == of_steps
    report = cli(7).out
    assert f"{job} of the measured time" in report and re.findall(r"(?m)^7\.\d .* (\S+)$", report) == of_steps


@pytest.mark.parametrize(("field", "title"), [("GPUs", "GPUs"), ("GPUHours", "Held GPU-h")])
def test_a_step_that_no_node_recorded_has_unknown_gpus(cli, field, title):
    cli.store.deliver(segmented_record([[Load(600, 90, 8)]], 600, [step(0, 500, [0])]))
    cli.store.sync(accounted(steps=[SlurmStep("1", "brief", "COMPLETED", START + 550, START + 551)]))
    cells = listed(cli, "-j7", "--steps", field=field)
    assert cells[-1] == "n/a" and on_page(cli, "-j7", "--steps", title=title) == cells


def test_busy_cores_leave_out_suspended_time(cli):
    record = node_record(seconds=1200)
    cli.store.deliver(record._replace(node_run=record.node_run._replace(host=Host(4, 1200.0, 1200.0))))
    cli.store.sync(accounted(seconds=1200, suspended_seconds=600.0))
    assert listed(cli, "-j7", field="CPUEff") == ["50%"] and "2.0 of 4 cores busy" in cli(7).out
