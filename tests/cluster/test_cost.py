"""A requeued job on the real Slurm: its cost against sacct, and its report while it waits to run again."""

import json

import pytest

from support import machine

pytestmark = pytest.mark.slurm


def test_the_cost_has_every_run_that_sacct_has(cluster, slurm_site):
    user, folder = {"uid": machine.NOBODY}, cluster.folder / "out"
    script = 'touch "began.$SLURM_JOB_ID"; if [ "$SLURM_RESTART_COUNT" ]; then sleep 3; else sleep 300; fi'
    job_id = cluster.submit("--gres=gpu:2", "--requeue", "-JMy-Paper", script=script, **user)
    machine.wait_for((folder / f"began.{job_id}").exists)
    slurm_site.wait_for_checkpoint(2.0)
    cluster.requeue(job_id)
    cluster.finish(job_id)
    slurm_site.wait_until_quiet()
    slurm_site.sgpu("admin", "sync")
    seconds = list(map(int, cluster.run("sacct", "-DnXP", "-j", job_id, "-o", "ElapsedRaw").split()))
    assert len(seconds) == 2 and all(seconds)
    for pick in (f"-j{job_id}", "--search=paper", f"--workdir={cluster.folder}"):
        total = json.loads(slurm_site.sgpu("report", "cost", pick, "--json", **user).stdout)["total"]
        assert (total["runs"], total["gpu_hours"] * 3600) == (2, pytest.approx(2 * sum(seconds)))


def test_a_job_that_ended_well_and_is_queued_again_opens_with_what_it_did(cluster, slurm_site):
    job_id = cluster.submit("--gres=gpu:1", "--requeue", script="sleep 2")
    cluster.finish(job_id)
    slurm_site.wait_until_quiet()
    cluster.run("scontrol", "requeuehold", job_id)
    machine.wait_for(lambda: "PENDING" in cluster.run("sacct", "-nXP", "-j", job_id, "-o", "State"))
    said = slurm_site.sgpu(job_id).stdout
    assert "queued to run again" in said and "nothing to measure" not in said and "GPU utilisation" in said, said
