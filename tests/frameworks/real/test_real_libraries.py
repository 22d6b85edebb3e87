"""The callbacks in real Lightning and Transformers, under `sgpu run`. `scripts/test-frameworks` runs these."""

import json
import os
from pathlib import Path

import pytest

TRAIN = Path(__file__).with_name("train.py")


@pytest.fixture
def train(site, tmp_path):
    def run(*command, **variables):
        variables |= {"PYTHONPATH": os.environ["FRAMEWORKS_PATH"], "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        launch = ["/usr/bin/env", "-C", tmp_path, site.venv / "bin/python", *command]
        site.sgpu("run", "--name=train", "--", *launch, CUDA_VISIBLE_DEVICES="0", **variables)
        jobs = json.loads(site.sgpu("--name=train", "--json", "--verbose").stdout)["jobs"]
        return max(jobs, key=lambda job: job["start"])

    return run


def work(job):
    progress = job["progress"]
    return progress["unit"], progress["count"], progress["total"], progress["other_units"][0]["count"]


def phases(job):
    return {each["name"]: each["progress"] and each["progress"]["count"] for each in job["phases"]}


@pytest.mark.parametrize(
    ("package", "strategy", "ranks"), [("lightning.pytorch", "ddp", 2), ("pytorch_lightning", "ddp_spawn", 2)]
)
def test_lightning_counts_each_step_once(train, package, strategy, ranks):
    job = train(TRAIN, package, strategy, ranks)
    assert work(job) == ("steps", 24, 24, 90 * ranks)
    assert phases(job) == {"validate": None, "train": 24, "checkpoint": None}


def test_lightning_can_be_turned_off_and_counts_what_is_left_when_it_resumes(train):
    job = train(TRAIN, "lightning.pytorch", "auto", 1, SGPU_LIGHTNING="0")
    assert (job["progress"], job["phases"]) == (None, [])
    assert work(train(TRAIN, "lightning.pytorch", "auto", 1, "resume")) == ("steps", 16, 16, 60)


def test_the_trainer_counts_each_step_once(train):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29577"]
    job = train(*torchrun, TRAIN, "transformers", "", 2)
    assert work(job) == ("steps", 24, 24, 180)
    assert phases(job) == {"train": 24, "evaluate": None, "checkpoint": None}


def test_the_trainer_counts_what_is_left_when_it_resumes(train):
    train(TRAIN, "transformers", "", 1)
    assert work(train(TRAIN, "transformers", "", 1, "resume")) == ("steps", 16, 16, 60)
