"""`sgpu watch --until-trouble`. tests/cluster/test_policy.py follows a real job through a requeue."""

import json
import time

import pytest

from slurm_gpustats.errors import JobNotFoundError, UnreachableError
from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.model.trouble import Trouble
from slurm_gpustats.query import trouble_watch
from slurm_gpustats.query.job_results import JobResult, JobResults, JudgedRun
from support.judging import START, gpu, job
from support.measuring import node_record

AWAY, FAULT = UnreachableError("the database is away"), [Trouble("fault", "", "", "")]
RUNNING = job(gpu(), running=True)
PENDING = job(state="PENDING", running=True, restart_count=1)._replace(start=None)


def ended(at, troubles=(), **info):
    """A run that ends this many seconds after the watch began."""
    return job(gpu(), start=START + at - 3600, **info)._replace(troubles=list(troubles))


@pytest.fixture
def watch(monkeypatch):
    """Each look is a minute after the last, and the last one repeats. Returns the looks made, and the trouble."""

    def watch(*looks):
        made = []

        def look():
            made.append(looks[min(len(made), len(looks) - 1)])
            if made[-1] is AWAY:
                raise AWAY
            return JobResults([JobResult([JudgedRun(run, []) for run in made[-1]])], [] if made[-1] else [JobRef(1)])

        clock = {"time": lambda: START + 60 * len(made), "sleep": lambda seconds: None}
        monkeypatch.setattr(trouble_watch, "time", type("Clock", (), clock))
        results = trouble_watch.wait_for_trouble(look, JobRef(1), 60, lambda warning: None)
        return len(made), any(run.troubles for run, _ in results.runs)

    return watch


def test_it_waits_through_the_queue_an_outage_and_a_requeue(watch):
    first = ended(300, state="REQUEUED")
    looks = [AWAY, [PENDING], [RUNNING], AWAY, [], [first], [first, PENDING], [first, ended(400, restart_count=1)]]
    assert watch(*looks) == (8, False)


def test_a_run_that_was_requeued_counts_only_if_it_ended_during_the_watch(watch):
    assert watch([RUNNING], [ended(70, FAULT, state="REQUEUED"), PENDING]) == (2, True)
    old = ended(-10, FAULT, state="REQUEUED")
    assert watch([old, PENDING], [old, ended(100, restart_count=1)]) == (2, False)


def test_it_waits_a_while_for_the_last_record_even_after_an_outage(watch):
    unreported = ended(10)._replace(node_runs=RUNNING.node_runs)
    assert watch(*[AWAY] * 9, [unreported], [ended(10, FAULT)]) == (11, True)
    assert watch([unreported]) == (4, False)


def test_it_gives_up_on_a_long_outage_and_an_unknown_job(watch):
    with pytest.raises(UnreachableError):
        watch([RUNNING], AWAY)
    with pytest.raises(JobNotFoundError):
        watch([])


def test_the_command(cli):
    now = time.time() // 1
    cli.store.deliver(node_record(1, start=now - 2000, seconds=2000, loads=[0], ending=None), node_record(2))
    trouble = cli("watch", 1, "--until-trouble", status=4)
    assert trouble.out.startswith("Job 1: Idle GPUs. The job has left its GPU idle for the last 33")
    assert "No trouble was seen in job 2" in cli("watch", 2, "--until-trouble").out
    [shown] = json.loads(cli("watch", 1, "--until-trouble", "--json", status=4).out)["jobs"]
    assert [each["kind"] for each in shown["troubles"]] == ["idle"]
    assert "Trouble" in cli(1).out
    cli("watch", "--until-trouble", status=2)
