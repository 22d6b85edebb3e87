"""Every request that we print is pasted into a script and given to the real sbatch, on a cluster of mixed cards."""

import contextlib
import json
import os
import re

import pytest

from support import gpus, machine
from support.cluster import Cluster, need_slurm
from support.gpus import GIB, a100, h100, v100, with_slices
from support.site import Site

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("advice")]

# Slurm fills its nodes in this order, so a request without a type lands on a card that is too small.
NODES = {"aged": "gpu:v100:4", "amp1": "gpu:a100:4", "amp2": "gpu:a100:4,shard:8", "cut": "gpu:1g.10gb:2"}
GRES = """\
NodeName=aged Name=gpu Type=v100 File={dev}/nvidia[0-3]
NodeName=amp[1-2] Name=gpu Type=a100 File={dev}/nvidia[0-3]
NodeName=amp2 Name=shard Count=8
NodeName=cut Name=gpu Type=1g.10gb File={dev}/nvidia[0-1]
"""
CONF = "DefMemPerCPU=100\nFirstJobId=41000\nPrologFlags=Alloc\nPartitionName=brief Nodes=aged MaxTime=1"
WAYS = {
    "--gres, typed": "--gres=gpu:a100:4",
    "--gres": "--gres=gpu:4 --mem=900M",
    "--gpus": "--gpus=3 --cpus-per-gpu=2 --mem-per-gpu=300M",
    "--gpus, typed, on two nodes": "--gpus=a100:6",
    "--gpus-per-node": "-N2 --gpus-per-node=a100:2 --ntasks-per-node=2",
    "--gpus-per-task": "-N2 --gpus-per-task=1 -n2",
    "--exclusive": "--exclusive --gres=gpu:1",
}
SHOW = 'echo "$SLURM_JOB_NODELIST $SLURM_GPUS_ON_NODE"'


@pytest.fixture(scope="module")
def mixed(venv, library):
    """A cluster and its site. On amp1, only the first card works, and it needs 66 GiB."""
    need_slurm()
    if not os.access("/sys/fs/cgroup/devices", os.W_OK):
        pytest.skip("needs cgroup v1, since Slurm's v2 needs systemd")
    with contextlib.closing(Cluster(CONF, cgroups=True, gres=GRES, nodes=NODES)) as cluster:
        cluster.start()
        with contextlib.closing(Site(venv, library, slurm_conf=cluster.conf)) as site:
            site.configure("[findings]\nmin_idle_seconds = 1\nmin_working_seconds = 1\nmin_coverage_percent = 30")
            site.node_environment["FAKE_NVML_SCENARIO"] += ".'$SLURMD_NODENAME'"
            cluster.use_hooks(site)
            play(site, "aged", v100, util=90, memory=20 * GIB, watts=280)
            play(site, "amp1", a100, util=90, memory=66 * GIB, watts=350)
            play(site, "amp2", a100)
            slices = (("MIG-0", 1, 10, {}), ("MIG-1", 1, 10, {}))
            gpus.write_scenario(site.folder / "scenario.cut", [with_slices(h100("GPU-cut"), *slices)])
            for node in NODES:
                own = {"FAKE_NVML_SCENARIO": f"{site.scenario}.{node}", "SLURMD_NODENAME": node}
                site.sgpu("admin", "inventory", "--node", node, **own)
            # Slurm's shortest time limit is a minute, so this runs beside the other tests.
            site.timed_out = cluster.submit("--gres=gpu:v100:1", "-t1", "-Jslow", script="sleep 300")
            yield cluster, site
            cluster.drain_queue()
            assert not cluster.is_drained()


def play(site, node, model, **first):
    cards = [model(f"GPU-{node}-{minor}", **({} if minor else first)) for minor in range(4)]
    gpus.write_scenario(site.folder / f"scenario.{node}", cards)


def report(mixed, job_id):
    cluster, site = mixed
    cluster.finish(job_id)
    site.sgpu("admin", "flush")
    return site.sgpu(job_id).stdout


def pasted(mixed, text, body=SHOW):
    """Runs a script that has the text's #SBATCH lines and no other options. Returns its id and its output."""
    cluster, _ = mixed
    lines = re.findall(r"^#SBATCH .*", text, re.MULTILINE)
    assert lines, text
    script = cluster.folder / "out/pasted.sh"
    script.write_text("\n".join(("#!/bin/sh", *lines, body, "")))
    job_id = int(cluster.run("sbatch", "--parsable", script))
    cluster.finish(job_id)
    assert cluster.run("sacct", "-nXP", "-j", job_id, "-o", "State") == "COMPLETED"
    return job_id, (cluster.folder / f"out/slurm-{job_id}.out").read_text().strip()


@pytest.mark.parametrize("way", WAYS)
def test_one_card_of_the_same_type_is_asked_for(mixed, way):
    cluster, site = mixed
    job_id = cluster.submit(*WAYS[way].split(), "-wamp1", "-xaged,cut", "-t2-0", script="srun sleep 3")
    text = report(mixed, job_id)
    assert "unused_gpus" in text
    assert pasted(mixed, text, f"srun -n1 sh -c '{SHOW}'")[1] in ("amp1 1", "amp2 1")
    advice, [job] = json.loads(site.sgpu("advise", job_id, "--json").stdout), site.jobs(job_id)
    assert (advice["runs"], advice["sbatch"][:2]) == (1, ["--nodes=1", "--gres=gpu:a100:1"])
    assert " ".join(re.findall(r"^#SBATCH (.*)", text, re.MULTILINE)) == " ".join(advice["sbatch"])
    assert job["findings"][0]["sbatch"] == " ".join(("#SBATCH", *advice["sbatch"]))


def test_an_uneven_request_and_an_unchanged_one_run_too(mixed):
    cluster, site = mixed
    job_id = cluster.submit("--gpus=a100:5", "-n3", script="srun sleep 2; exit 3")
    assert "Next time" not in report(mixed, job_id)
    text = site.sgpu("advise", job_id).stdout
    assert ("--gpus=a100:5" in text, "since it failed" in text) == (True, True)
    assert pasted(mixed, text, "srun echo task")[1].split() == ["task"] * 3


def test_a_script_whose_srun_lines_ask_for_themselves_still_runs(mixed):
    script = "srun -n4 true && srun -n1 -c2 --mem=600M sleep 2"
    job_id = mixed[0].submit("--gres=gpu:a100:4", "-n4", "-c2", "--mem=900M", "-wamp1", script=script)
    text = report(mixed, job_id)
    assert "--gres=gpu:a100:1" in text
    pasted(mixed, text, script)


def test_shards_stay_shards(mixed):
    cluster, site = mixed
    job_id = cluster.submit("--gres=shard:2", "-t2-0", script="sleep 2")
    report(mixed, job_id)
    again, _ = pasted(mixed, site.sgpu("advise", job_id).stdout)
    assert "gres/shard=2" in cluster.run("sacct", "-nXP", "-j", again, "-o", "AllocTRES")


def test_light_work_moves_to_a_slice_by_slurms_name_for_it(mixed):
    cluster, site = mixed
    play(site, "amp2", a100, util=75, memory=4 * GIB, watts=150)
    text = report(mixed, cluster.submit("--gres=gpu:a100:1", "-wamp2", "-t2-0", script="sleep 3"))
    play(site, "amp2", a100)
    assert "--gres=gpu:1g.10gb:1" in text
    assert pasted(mixed, text)[1] == "cut 1"


def test_more_memory_lets_a_killed_job_finish(mixed):
    cluster, _ = mixed
    hungry = "sleep 2; dd if=/dev/zero of=/dev/null bs=250M count=1"
    text = report(mixed, cluster.submit("--gres=gpu:a100:1", "-wamp1", "--mem=200M", script=hungry))
    assert ("out_of_memory" in text, "Good" in text) == (True, False)
    pasted(mixed, text, hungry)


def test_a_job_that_ran_out_of_time_gets_more(mixed):
    text = report(mixed, mixed[1].timed_out)
    assert ("timed_out" in text, "--time=00:05:00" in text, "Good" in text) == (True, True, False)
    assert pasted(mixed, text)[1] == "aged 1"


def test_the_line_for_a_requeued_job_is_harmless(mixed):
    cluster, site = mixed
    job_id = cluster.submit("--gres=gpu:a100:1", "-wamp1", script='[ -n "$SLURM_RESTART_COUNT" ] || sleep 60; sleep 2')
    cluster.wait_until_running(job_id)
    machine.wait_for(lambda: site.jobs(job_id, status=None), what="its first record")
    site.wait_for_checkpoint(2)
    cluster.requeue(job_id)
    text = report(mixed, job_id)
    assert ("#SBATCH --open-mode=append" in text, "--signal" in text) == (True, False)
    pasted(mixed, text)


def test_like_runs_count_before_any_sync(mixed):
    cluster, site = mixed
    ids = [cluster.submit("--gres=gpu:a100:4", "-wamp1", "-J", "it's a name", script="sleep 2") for _ in range(2)]
    cluster.finish(*ids)
    site.sgpu("admin", "flush")
    advice = json.loads(site.sgpu("advise", "--name", "it's a name", "--json").stdout)
    assert (advice["id"], advice["runs"]) == (str(ids[-1]), 2)
    cluster.finish(cluster.submit(*advice["sbatch"]))
