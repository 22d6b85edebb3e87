import pytest

from slurm_gpustats.advice.backtest import backtest
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.settings.site import FindingSettings
from support.judging import GIB, HOUR, START, gpu, job
from support.simulated_year import simulated_year


def ran(day, hours=1, gib=10, submitted=None, **info):
    start, seconds = START + day * 86400, hours * HOUR
    usual = {"job_id": day + 1, "name": "train", "time_limit_seconds": 20 * HOUR, "alloc_tres": "mem=100G"}
    usual["submit"] = start if submitted is None else START + submitted * 86400
    return job(gpu(seconds=seconds), start=start, hosts={"n1": Host(1, 1, seconds, gib * GIB)}, **usual | info)


def replayed(*runs):
    return backtest(runs, FindingSettings())


def test_the_first_run_keeps_its_request_and_the_next_takes_the_advice():
    memory, time = replayed(ran(0), ran(1)).rows
    assert (memory["advised_runs"], memory["slack_before"], memory["slack_after"]) == (1, 180, 90 + 11)
    assert (time["slack_before"], time["slack_after"]) == pytest.approx((38, 19 + 2.25))
    assert (memory["slack_before_percent"], memory["would_run_out_percent"]) == (90, 0)


def test_a_run_that_outgrows_the_advice_runs_out():
    result = replayed(ran(0), ran(1, gib=50), ran(2, hours=10), ran(3))
    assert [row["would_run_out_percent"] for row in result.rows] == [25, 25]
    assert result.would_run_out_percent == 50


@pytest.mark.parametrize("later", [{"submitted": 0}, {"name": "other"}, {"uid": 5}], ids=str)
def test_only_like_runs_that_had_ended_are_used(later):
    assert [row["advised_runs"] for row in replayed(ran(0), ran(1, **later)).rows] == [0, 0]


def test_an_empty_history_has_no_figures():
    result = replayed()
    assert (result.would_run_out_percent, result.rows[0]["slack_after"]) == (None, None)


def test_a_simulated_year_halves_the_slack_with_under_one_percent_running_out():
    result = backtest(simulated_year(seed=1), FindingSettings())
    assert result.runs > 10_000
    assert 0 < result.would_run_out_percent < 1
    assert all(row["slack_after"] < row["slack_before"] / 2 for row in result.rows)
