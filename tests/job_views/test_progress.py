"""A job's progress behind each door."""

import os
import time

import pytest

import slurm_gpustats as sgpu
from slurm_gpustats.model.progress import NodeProgress
from support.measuring import accounted, node_record

UNIT = "<b>=1+1"


def deliver(cli, total, state="RUNNING", limit=1200, last=600, **info):
    start = time.time() // 1 - 600
    record = node_record(1, start=start, seconds=600, loads=(90,), **info)
    counted = NodeProgress(UNIT, 1000, total, 100, last, 600, history=[(100, 0), (last, 1000)])
    ending = None if state == "RUNNING" else record.node_run.ending
    node_run = record.node_run._replace(ending=ending, progress=[counted])
    info = record.info._replace(state=state, slurm_start=int(start), time_limit_seconds=limit)
    cli.store.deliver(record._replace(info=info, node_run=node_run))


def text(cli, *arguments):
    return " ".join(cli(*arguments).out.split())


def test_a_job_that_will_finish_in_time(cli):
    deliver(cli, 2000)
    shown = text(cli, 1)
    assert f"1,000 of 2,000 {UNIT} (50%) at 2 {UNIT}/s" in shown
    assert ("Finishes in about 8 min" in shown, "within its time limit" in shown) == (True, True)
    job = sgpu.job(1)
    assert (job["progress"]["per_second"], job["progress"]["seconds_left"], job["findings"]) == (2, 500, [])


def test_a_job_that_will_not(cli):
    deliver(cli, 3000)
    assert "it needs 17 min more, and its time limit leaves 10 min" in text(cli, "watch", 1, "--once")
    assert [each["code"] for each in sgpu.job(1)["findings"]] == ["will_time_out"]


def test_a_requeued_job_is_warned_too_though_its_earlier_runs_were_not(cli):
    cli.store.sync(accounted(1, time.time() - 2000, state="REQUEUED", restart_count=0))
    deliver(cli, 3000, restart_count=1)
    assert "In 1 of 2 runs, such as 1: At its rate so far it needs 17 min more" in text(cli, 1)


def test_a_job_whose_counts_have_stopped_has_no_time_left_in_the_table(cli):
    deliver(cli, 2000, last=300, uid=os.geteuid())
    assert "paused" in text(cli, "watch", "--once").split()


@pytest.mark.parametrize("total", [1e13, 1e18])
def test_an_absurd_total_gets_no_date(cli, total):
    deliver(cli, total)
    shown = text(cli, 1)
    assert "Finishes in over 100 years; that is past" in shown and "it needs over 100 years more" in shown


def test_a_job_that_timed_out_is_told_how_much_it_lacked(cli):
    deliver(cli, 3000, "TIMEOUT", limit=600)
    assert "it needed about 17 min more" in text(cli, 1)


def test_a_total_that_was_one_ranks_is_pointed_out(cli):
    deliver(cli, 250)
    assert "250 was given, and it must be the sum over all processes" in text(cli, 1)


def test_the_rate_over_time_and_the_unit_as_text(cli, tmp_path):
    deliver(cli, None, "COMPLETED")
    assert f"Progress, {UNIT} each hour 7,200" in text(cli, 1, "--plot")
    cli(1, "--html", tmp_path / "job.html")
    page = (tmp_path / "job.html").read_text()
    assert ("Its rate over time" in page, "&lt;b&gt;=1+1" in page, UNIT in page) == (True, True, False)
    assert {(row["offset_seconds"] >= 100, row["progress_per_second"]) for row in sgpu.timeline(1)} == {
        (False, None),
        (True, 2),
    }


def test_every_engine_stores_the_most_that_a_node_can_count(store):
    phases = {chr(0x1F600 + number) * 64: 1.0 for number in range(64)}
    counts = [NodeProgress(unit, 64, phases=phases, history=[(1, 2)]) for unit in "abcd"]
    record = node_record(1)
    store.deliver(record._replace(node_run=record.node_run._replace(progress=counts)))
    assert store.runs()[0].node_runs[0].progress == counts


def test_a_job_that_counts_nothing(cli):
    cli.store.deliver(node_record(1))
    assert (sgpu.job(1)["progress"], "Progress" in text(cli, 1)) == (None, False)
