"""Tasks that measure together, with the variables that srun gives them."""

import pytest

from slurm_gpustats.standalone import team
from slurm_gpustats.standalone.task_binding import find_binding
from slurm_gpustats.standalone.team import Team


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(team.tempfile, "tempdir", str(tmp_path))


def binding(task, gpu=None, **more):
    gpu = str(task if gpu is None else gpu)
    step = {"JOB_ID": "7", "STEP_ID": "0", "LOCALID": str(task), "NODEID": "2", "STEP_TASKS_PER_NODE": "4(x2),2"}
    step |= {"GPUS_ON_NODE": "2", "STEP_GPUS": gpu, "CONF": "/nonexistent"}
    variables = {f"SLURM_{name}": value for name, value in step.items()}
    return find_binding(variables | {"CUDA_VISIBLE_DEVICES": gpu, "SLURMD_TRES_BIND": "gres/gpu:per_task:1"} | more)


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_STEP_ID": "4294967290"},
        {"SLURM_GPUS_ON_NODE": "1"},
        {"SLURM_GPUS_ON_NODE": "two"},
        {"SLURMD_TRES_BIND": "gres/gpu:verbose,none", "CUDA_VISIBLE_DEVICES": "0,1"},
        {"SLURMD_TRES_BIND": "", "SLURM_STEP_TASKS_PER_NODE": "1(x3)"},
    ],
)
def test_tasks_that_need_no_team(variables):
    assert binding(0, **variables) is None


def test_a_task_that_runs_ahead_starts_the_next_commands_team(tmp_path):
    fast, slow = Team(binding(0)), Team(binding(1))
    assert not fast.leave(3)
    fast_again = Team(binding(0))
    assert (slow.leave(-9), slow.worst_status()) == (True, -9)
    slow.remove()
    slow_again = Team(binding(1))
    assert fast.token == slow.token != fast_again.token == slow_again.token
    assert (slow_again.leave(0), fast_again.leave(0)) == (False, True)
    fast_again.remove()
    assert not list(tmp_path.iterdir())


def test_tasks_with_the_same_gpu_share_a_sampler():
    assert [Team(binding(task, gpu)).needs_sampler for task, gpu in enumerate((0, 0, 1))] == [True, False, True]


def test_a_task_that_never_comes_is_not_waited_for_long(monkeypatch):
    monkeypatch.setattr(team, "_LATECOMER_SECONDS", 0.1)
    assert Team(binding(1)).leave(0)


def test_a_folder_that_others_can_enter_is_refused(tmp_path):
    (tmp_path / f"sgpu-step-{binding(0).step}").mkdir(0o755)
    with pytest.raises(OSError, match="not private"):
        Team(binding(0))
