"""Run these with `scripts/test -m gpu` on a machine whose first GPU is otherwise free."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import machine

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("real card")]
LOAD = str(Path(__file__).parents[1] / "support/cuda_load.py")


@pytest.fixture
def uuid():
    machine.need("nvidia-smi")
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    if not listed.stdout.startswith("GPU-"):
        pytest.skip("needs a real card")
    return listed.stdout.split()[0]


def measure(uuid, tmp_path, *command):
    sgpu = [sys.executable, "-m", "slurm_gpustats", "run", "--no-save", "--json", "--output", tmp_path / "run.json"]
    done = subprocess.run([*sgpu, *command], env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid}, stdout=-1, check=True)
    [gpu] = json.loads((tmp_path / "run.json").read_text())["jobs"][0]["gpus"]
    return gpu, done.stdout


def test_a_card_at_rest(uuid, tmp_path):
    gpu, _ = measure(uuid, tmp_path, "sleep", "10")
    assert (gpu["uuid"], gpu["process_count"]) == (uuid, 0)
    assert gpu["idle_seconds"]["unused"] == pytest.approx(10, abs=1)
    assert gpu["memory_used_bytes"]["max"] < 64 * 2**20


@pytest.mark.parametrize("period", [1, 5])
def test_a_known_load(uuid, tmp_path, period):
    gpu, printed = measure(uuid, tmp_path, sys.executable, LOAD, "30", str(period), "0.3")
    util, power = gpu["gpu_util_percent"], gpu["power_watts"]
    assert (util["source"], gpu["process_count"]) == ("ring", 1)
    assert util["mean"] == pytest.approx(100 * float(printed) / util["measured_seconds"], abs=1)
    assert 2**30 <= gpu["memory_used_bytes"]["max"] <= 2**31
    assert power["min"] <= gpu["energy_joules"] / power["measured_seconds"] <= power["max"]
    if gpu["sm_activity_percent"]:  # one thread keeps one SM at work
        assert gpu["sm_activity_percent"]["mean"] < 5
