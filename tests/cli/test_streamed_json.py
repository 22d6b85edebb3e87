"""`--json --verbose` writes a list a few jobs at a time, and loses, repeats or reorders none."""

import pytest

from support.measuring import START, accounted, node_record

WINDOW = "-aS2026-01-01"


@pytest.fixture
def jobs(cli, monkeypatch):
    monkeypatch.setattr("slurm_gpustats.job_views.stream._IDS_AT_ONCE", 4)
    monkeypatch.setattr("slurm_gpustats.job_views.stream._GPUS_AT_ONCE", 3)
    for job_id in range(1, 12):
        cli.store.deliver(node_record(job_id, start=START - job_id * 7 % 11, loads=(job_id * 37 % 100, 0)))
    cli.store.deliver(node_record(5, start=START + 5000, restart_count=1))
    cli.store.sync(accounted(20))


@pytest.mark.parametrize("options", ["", "-D", "--sort=-GPUUtil", "--sort=Finding,-JobID", "-j5,20,3", "-sFAILED"])
def test_it_has_the_lists_jobs_in_the_lists_order(cli, jobs, options):
    streamed, listed = (cli(WINDOW, "--json", *options.split(), *more).json for more in (["-v"], []))
    assert [job["run_id"] for job in streamed["jobs"]] == [job["run_id"] for job in listed["jobs"]]
    assert (streamed["schema"], streamed["groups"], bool(streamed["jobs"])) == (1, [], options != "-sFAILED")


def test_each_job_is_as_it_is_alone(cli, jobs):
    streamed = cli(WINDOW, "-D", "--json", "-v").json["jobs"]
    assert (len(streamed), streamed) == (13, [cli(job["run_id"], "--json").json["jobs"][0] for job in streamed])
