import json
import signal
import subprocess

import pytest

from support import machine
from support.gpus import a100, fault


@pytest.fixture
def site(site):
    """With no settings at all."""
    site.config.write_text("")
    site.path = machine.PATH
    site.node_environment["SLURM_CONF"] = "/nonexistent"
    return site


def test_streams_and_status_pass_through_and_the_run_is_kept(site):
    done = site.sgpu(
        "run", "--", "sh", "-c", "cat; echo err >&2; sleep 1; exit 5", stdin="in", status=5, CUDA_VISIBLE_DEVICES="2"
    )
    assert done.stdout == "in" and done.stderr.startswith("err\nRun r") and "50% of the time" in done.stderr
    site.sgpu("run", "--json", "--output", site.folder / "run.json", "sleep", 1)
    [second] = json.loads((site.folder / "run.json").read_text())["jobs"]
    first, _ = site.jobs("--verbose")
    assert (first["exit_code"], first["source"], [gpu["uuid"] for gpu in first["gpus"]]) == ("5:0", "run", ["GPU-c"])
    assert (second["gpu_count"], site.jobs(second["run_id"])[0]["gpus"]) == (4, second["gpus"])
    site.sgpu("compare", first["run_id"], second["run_id"], "--fail-if", "gpu_count>+2", status=4)


@pytest.mark.parametrize(
    ("script", "sent", "status"),
    [
        ("trap 'exit 9' USR1", signal.SIGUSR1, 9),
        (":", signal.SIGTERM, -signal.SIGTERM),
        (":", signal.SIGINT, -signal.SIGINT),
    ],
)
def test_signals_pass_through(site, script, sent, status):
    command = site.command("run", "--no-save", "sh", "-c", f"{script}; echo up; while :; do sleep 0.1; done")
    with subprocess.Popen(command, env=site.environment(), stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        process.send_signal(sent)
        assert ("GPU utilisation" in process.communicate(timeout=60)[1], process.returncode) == (True, status)


@pytest.mark.parametrize(
    ("trouble", "words"),
    [(9, "no NVIDIA driver"), ("crash", "the driver crashed"), ("hang", "did not answer")],
)
def test_the_command_runs_whatever_the_driver_does(site, trouble, words):
    site.play([a100("GPU-a")], [fault("Init", trouble)])
    done = site.sgpu("run", "sh", "-c", "sleep 0.5; echo ran; exit 3", status=3)
    assert (done.stdout, "warning" in done.stderr, words in done.stderr) == ("ran\n", True, True)


def test_an_empty_list_never_means_all(site):
    assert "could see no GPU" in site.sgpu("run", "true", CUDA_VISIBLE_DEVICES="").stderr


def test_a_missing_command(site):
    assert "cannot run nonesuch" in site.sgpu("run", "nonesuch", status=127).stderr
