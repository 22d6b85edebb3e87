"""`sgpu JOBID` does without sacct, and lets the service write the report, only while that changes nothing."""

import pytest

from slurm_gpustats.slurm.job_counter import JobCounter
from support import machine

OWNER, OTHER = 1, 2


@pytest.mark.slurm
def test_it_is_the_same_report_and_ends_with_a_requeue(cluster, slurm_site):
    def shown(*options, **how):
        """The output, and whether the service wrote it."""
        done = slurm_site.sgpu(job_id, *options, uid=OWNER, PYTHONPROFILEIMPORTTIME=1, **how)
        return done.stdout, "job_views.results" not in done.stderr

    job_id = cluster.submit("--gres=gpu:2", "-J", "Übung", script="srun sleep 1", uid=OWNER)
    cluster.finish(job_id)
    slurm_site.sgpu("admin", "flush")
    slurm_site.configure("private = true")
    with slurm_site.service():
        assert shown()[1] is False  # no sync vouches for it yet
        slurm_site.sgpu("admin", "sync")
        for options in ([], ["-v"], ["--json"]):
            # A caller whose zone is spelled otherwise is left to write its own.
            assert shown(*options) == (shown(*options, TZ="")[0], True)
        assert shown(TZ="")[1] is False
        assert slurm_site.sgpu(job_id, uid=OTHER, status=1).stdout == ""

        cluster.run("scontrol", "requeuehold", job_id)
        machine.wait_for(lambda: cluster.run("squeue", "-hj", job_id, "-o%T") == "PENDING")
        assert shown() == (shown(TZ="")[0], False)


@pytest.mark.parametrize(
    ("job_id", "next_id", "started_at", "now", "is_in_doubt"),
    [
        (50, 120, 0, 1300, False),
        (110, 120, 0, 1300, True),
        (2**26 + 110, 120, 0, 1300, True),
        (50, 20, 0, 1300, True),
        (50, 120, 1100, 1300, True),
        (50, 120, 0, 99_000, True),
    ],
    ids=["older", "given out since", "in a federation", "wrapped", "restarted", "time enough to wrap unseen"],
)
def test_when_an_id_may_have_been_reused_since_a_sync(job_id, next_id, started_at, now, is_in_doubt):
    counter = JobCounter("test", next_id, 67_000_000, started_at)
    assert counter.may_have_given_out(job_id, earlier_next_id=100, since=1000, now=now) == is_in_doubt
