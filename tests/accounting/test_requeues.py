"""Which runs of one job id belong together."""

import pytest

from slurm_gpustats.accounting.requeues import earlier_attempts, newest_runs
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.runs import Run


def run(start, source=RunSource.HOOK, **info):
    """Run ids are hashes, so here they do not sort by age."""
    return Run(f"r{9 - start}", source, JobInfo(**{"cluster": "c", "job_id": 7, "uid": 1000} | info), start)


def test_the_newest_run_stands_for_a_job_id():
    assert newest_runs([run(2), run(3), run(1)]) == [run(3)]


def test_a_job_that_waits_to_run_again_is_newer_than_any_of_its_runs():
    waiting = run(1, state="PENDING")
    assert newest_runs([waiting, run(2)]) == [waiting]


def test_other_ids_and_other_clusters_are_other_jobs():
    runs = [run(1), run(2, job_id=8), run(3, cluster="d")]
    assert newest_runs(runs) == runs


@pytest.mark.parametrize("source", [RunSource.RUN, RunSource.IMPORT])
def test_runs_measured_without_hooks_each_stand_for_themselves(source):
    runs = [run(1), run(2, source), run(3, source)]
    assert newest_runs(runs) == runs


def test_runs_with_lower_restart_counts_are_earlier_attempts_oldest_first():
    first, second, third = run(1), run(2, restart_count=1), run(3, restart_count=2)
    assert earlier_attempts(third, [second, third, first]) == [first, second]


@pytest.mark.parametrize("state", ["REQUEUED", "PREEMPTED", "NODE_FAIL"])
def test_without_restart_counts_the_state_tells_of_a_requeue(state):
    assert earlier_attempts(run(2), [run(1, state=state), run(2)]) == [run(1, state=state)]


def test_an_older_job_with_the_same_id_is_no_attempt_nor_are_its_own_attempts():
    assert earlier_attempts(run(3), [run(1, state="REQUEUED"), run(2, state="COMPLETED"), run(3)]) == []


def test_attempts_reach_back_only_to_the_first_start():
    older_job, first, second = run(1, restart_count=0), run(2, restart_count=0), run(3, restart_count=1)
    assert earlier_attempts(second, [older_job, first, second]) == [first]


@pytest.mark.parametrize("other", [{"uid": 1001}, {"cluster": "d"}, {"job_id": 8}])
def test_runs_of_other_jobs_in_between_are_passed_over(other):
    first, last = run(1), run(3, restart_count=1)
    assert earlier_attempts(last, [first, run(2, state="REQUEUED", **other), last]) == [first]


def test_a_run_is_not_an_attempt_of_itself_nor_of_an_earlier_one():
    runs = [run(1, state="REQUEUED"), run(2, state="REQUEUED")]
    assert earlier_attempts(runs[0], runs) == []


def test_a_command_measured_inside_a_job_has_no_attempts():
    assert earlier_attempts(run(2, RunSource.RUN), [run(1, state="REQUEUED")]) == []
