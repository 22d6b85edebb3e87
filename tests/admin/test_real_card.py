"""Run these with `scripts/test -m gpu` on a machine whose first GPU is otherwise free."""

import json
import os
import subprocess
import sys

import pytest

from slurm_gpustats.gpu.nvidia.card_check.figures import check_figures
from support import machine
from support.playback import parse_recording, play_back

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("real card")]


@pytest.fixture
def uuid():
    machine.need("nvidia-smi")
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    if not listed.stdout.startswith("GPU-"):
        pytest.skip("needs a real card")
    return listed.stdout.split()[0]


def measure(uuid, tmp_path, *command):
    sgpu = [sys.executable, "-m", "slurm_gpustats", "run", "--no-save", "--json", "--output", tmp_path / "run.json"]
    subprocess.run([*sgpu, *command], env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid}, check=True)
    [gpu] = json.loads((tmp_path / "run.json").read_text())["jobs"][0]["gpus"]
    return gpu


def test_a_card_at_rest(uuid, tmp_path):
    gpu = measure(uuid, tmp_path, "sleep", "10")
    assert (gpu["uuid"], gpu["process_count"]) == (uuid, 0)
    assert gpu["idle_seconds"]["unused"] == pytest.approx(10, abs=1)
    assert gpu["memory_used_bytes"]["max"] < 64 * 2**20


def test_a_known_load(uuid, tmp_path):
    command = [sys.executable, "-m", "slurm_gpustats", "admin", "doctor", "--json", "--record", tmp_path / "card.jsonl"]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid}, stdout=subprocess.PIPE)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert [check for check in checks.values() if check["status"] == "failed"] == []
    assert [checks[name]["status"] for name in ("utilization", "memory", "process")] == ["ok"] * 3
    recording = parse_recording((tmp_path / "card.jsonl").read_text())
    played = check_figures(play_back(recording), recording.load, recording.answers)
    assert [check for check in played if check.status == "failed"] == []
