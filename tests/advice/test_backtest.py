import pytest

from slurm_gpustats.advice.backtest import backtest
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.settings.site import FindingSettings
from support.judging import GIB, HOUR, START, gpu, job


def ran(day, hours=1, gib=10, submitted=None, **info):
    start, seconds = START + day * 86400, hours * HOUR
    usual = {"job_id": day + 1, "name": "train", "time_limit_seconds": 20 * HOUR, "alloc_tres": "mem=100G"}
    usual["submit"] = start if submitted is None else START + submitted * 86400
    return job(gpu(seconds=seconds), start=start, hosts={"n1": Host(1, 1, seconds, gib * GIB)}, **usual | info)


def replayed(*runs):
    return backtest(runs, FindingSettings())


def test_the_first_run_keeps_its_request_and_each_later_one_takes_the_advice_on_the_last():
    memory, time = replayed(*(ran(day, hours=0.25) for day in range(4))).rows
    assert (memory["advised_runs"], memory["slack_before"]) == (3, 90)
    assert memory["slack_after"] == (90 + 40 + 40 + 40) / 4
    assert (time["slack_before"], time["slack_after"]) == pytest.approx((79, 20 + 10 + 10 + 10 - 1))


def test_a_run_that_outgrows_the_advice_runs_out_and_the_next_has_the_first_request_again():
    result = replayed(ran(0, hours=0.25), ran(1, hours=15), ran(2, hours=15), ran(3, hours=15))
    time = result.rows[1]
    assert (time["would_run_out_percent"], time["advised_would_run_out_percent"]) == (25, 100)
    assert (result.rows[0]["would_run_out_percent"], result.would_run_out_percent) == (0, 25)


def test_after_a_run_that_really_ran_out_the_user_does_what_they_really_did():
    longer = ran(3, name="other", time_limit_seconds=99 * HOUR, state="FAILED")  # so the site allows more
    time = replayed(ran(0, hours=20, state="TIMEOUT"), ran(1, hours=15), ran(2, hours=15), longer).rows[1]
    assert (time["advised_runs"], time["slack_before"], time["slack_after"]) == (0, 10, 10)


@pytest.mark.parametrize(("own", "had"), [(1, 1), (40, 10)])
def test_a_user_who_really_changed_the_limit_has_the_lower_of_that_and_the_advice(own, had):
    time = replayed(ran(0, hours=0.25), ran(1, hours=0.25, time_limit_seconds=own * HOUR)).rows[1]
    assert time["slack_after"] == pytest.approx(20 + had - 0.5)


def test_jobs_without_a_limit_hide_no_miss():
    unlimited = [ran(day, name="other", time_limit_seconds=None, alloc_tres=None) for day in range(2, 10)]
    result = replayed(ran(0, hours=0.25), ran(1, hours=15), *unlimited)
    assert (result.runs, result.would_run_out_percent, result.rows[1]["would_run_out_percent"]) == (2, 50, 50)


def test_a_short_run_counts_if_it_would_run_out():
    assert replayed(ran(0), ran(1, hours=0.01, gib=90)).rows[0]["would_run_out_percent"] == 50


def test_an_array_lowers_nothing_until_all_its_tasks_have_completed():
    def advised(**last):
        return replayed(ran(0, array_job_id=1), ran(1, array_job_id=1, submitted=0, **last), ran(2)).rows[0]

    assert [advised(**last)["advised_runs"] for last in ({}, {"state": "FAILED"}, {"hours": 30})] == [1, 0, 0]


@pytest.mark.parametrize("later", [{"submitted": 0}, {"name": "other"}, {"uid": 5}], ids=str)
def test_only_like_runs_that_had_ended_are_used(later):
    assert [row["advised_runs"] for row in replayed(ran(0), ran(1, **later)).rows] == [0, 0]


def test_an_empty_history_has_no_figures():
    result = replayed()
    assert (result.would_run_out_percent, result.rows[0]["slack_after"]) == (None, None)
