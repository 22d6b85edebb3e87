"""Jobs whose processes are on another card than Slurm's files point to. Number 0 seems to be GPU-a."""

import json
import os
import signal
import subprocess
from collections import Counter

import pytest

from slurm_gpustats.node.spool.card_hours import card_hours_path, read_card_hours
from slurm_gpustats.node.spool.folders import Spool
from support import gpus, machine
from support.gpus import GIB, a100, h100

CARDS = [a100("GPU-a", util=90), a100("GPU-b", util=30), a100("GPU-c", util=60), a100("GPU-d")]


@pytest.fixture
def site(site):
    site.slurm_conf.write_text(f"{site.slurm_conf.read_text()}TaskPlugin=task/cgroup\n")
    (site.folder / "cgroup.conf").write_text("ConstrainDevices=yes\n")
    (site.folder / "gres.conf").write_text("Name=gpu File=/dev/nvidia[0-3]\n")
    site.play(CARDS)
    return site


def checkpoint(site):
    records = [json.loads(path.read_text())["record"] for path in (site.spool / "live").glob("[!.]*.json")]
    return records[0] if records else {"gpus": []}


def wait_until_measured(site, *uuids, seconds=0.0):
    def measured(gpu):
        return gpu["figures"].get("gauges", {}).get("gpu_util_percent", {}).get("seconds", 0) > seconds

    machine.wait_for(
        lambda: sorted(gpu["uuid"] for gpu in checkpoint(site)["gpus"] if measured(gpu)) == list(uuids), what=str(uuids)
    )


def utilisation(job):
    return {gpu["uuid"]: gpu["gpu_util_percent"] and gpu["gpu_util_percent"]["max"] for gpu in job["gpus"]}


def finish(site, job_id=7, **variables):
    site.hook("epilog", job_id, **variables)
    job = site.job(job_id)
    assert not [line for line in site.syslog if "the sampler failed" in line]
    return job


def test_the_card_with_the_processes_is_measured_and_the_neighbours_is_let_go(site):
    with site.process(7, "GPU-b", GIB), site.process(8, "GPU-a", 9 * GIB):
        site.hook("prolog")
        wait_until_measured(site, "GPU-b")
        assert gpus.reset(site.scenario, "GPU-a")
        job = finish(site)
    [gpu], [host] = job["gpus"], job["hosts"]
    assert (utilisation(job), gpu["process_count"], gpu["coverage"] < 1) == ({"GPU-b": 30}, 1, True)
    assert (gpu["gpu_util_percent"]["mean"], job["idle_gpu_hours"]) == (pytest.approx(30), 0)
    assert (host["processes_on_other_gpus"], host["sampler_restarts"]) == ([], 0)
    assert site.logged("GPU 0 is GPU-b")
    spool, held = Spool(str(site.spool), 1), Counter()
    for hour in read_card_hours(spool, card_hours_path(spool, "n1")).hours:
        held[hour.uuid] += hour.sums.held_seconds
    assert held == {"GPU-b": pytest.approx(job["elapsed_seconds"], abs=2)}
    assert sorted(path.name for path in (site.spool / "freed").iterdir()) == ["n1.1", "n1.1.slots"]


def test_a_job_without_processes_is_not_given_its_neighbours_work(site):
    with site.process(8, "GPU-a", GIB):
        site.hook("prolog")
        site.wait_for_checkpoint(holding="misnumbered")
        job = finish(site)
    assert (utilisation(job), job["idle_gpu_hours"]) == ({None: None}, None)
    assert job["gpus"][0]["unavailable"]["gpu_util_percent"]["code"] == "misnumbered"


def test_only_the_wrong_gpu_changes_and_a_restarted_sampler_keeps_to_it(site):
    with site.process(7, "GPU-b", GIB), site.process(7, "GPU-c", GIB):
        site.hook("prolog", gpus="0,1")
        wait_until_measured(site, "GPU-b", "GPU-c")
    os.kill(*site.samplers(), signal.SIGKILL)
    site.wait_for_checkpoint(holding='"sampler_restarts":1')
    job = finish(site, gpus="0,1")
    assert utilisation(job) == {"GPU-c": 60, "GPU-b": 30}
    assert job["gpus"][0]["coverage"] < job["gpus"][1]["coverage"]


def test_the_next_job_finds_a_card_that_has_just_been_freed(site):
    for job_id in (7, 8):
        with site.process(job_id, "GPU-b", GIB):
            site.hook("prolog", job_id)
            wait_until_measured(site, "GPU-b")
            assert utilisation(finish(site, job_id)) == {"GPU-b": 30}


def test_a_card_freed_under_another_number_is_looked_at_if_the_job_has_it_open(site):
    site.measure(6, seconds=0, gpus="1")
    with (
        open(f"{site.scenario}.dev/nvidia1") as card,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=card, env={"SLURM_JOB_ID": "7"}) as process,
    ):
        (site.folder / "scenario.processes").write_text(f"GPU-b {process.pid} {GIB}\n")
        site.hook("prolog")
        wait_until_measured(site, "GPU-b")
        assert utilisation(finish(site)) == {"GPU-b": 30}


@pytest.mark.parametrize("trouble", ["no device files", "unconfined, with mixed models"])
def test_processes_settle_what_slurms_files_leave_open(site, trouble):
    (site.folder / ("gres.conf" if trouble == "no device files" else "cgroup.conf")).unlink()
    site.play([a100("GPU-a"), h100("GPU-b", util=30)])
    with site.process(7, "GPU-b", GIB):
        site.hook("prolog")
        wait_until_measured(site, "GPU-b")
        assert utilisation(finish(site)) == {"GPU-b": 30}


def test_a_card_that_another_job_can_open_too_is_not_taken_for_the_jobs_own(site):
    with site.process(7, "GPU-b", GIB), site.process(8, "GPU-b", GIB):
        site.hook("prolog")
        site.wait_for_checkpoint(holding='"stray_gpus"')
        job = finish(site)
    assert (utilisation(job), [each["code"] for each in job["findings"]]) == ({"GPU-a": None}, ["wrong_gpu"])
