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
        {"SLURM_STEP_TASKS_PER_NODE": "1(x3)", "SLURM_GPUS_ON_NODE": "1"},
        {"SLURM_STEP_TASKS_PER_NODE": "1(x3)", "SLURM_GPUS_ON_NODE": "two"},
        {"SLURM_STEP_TASKS_PER_NODE": "1(x3)", "SLURMD_TRES_BIND": "gres/gpu:verbose,none"},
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


def test_tasks_with_the_same_gpu_share_a_sampler_and_so_its_marks():
    teams = [Team(binding(task, gpu)) for task, gpu in ((1, 0), (0, 0), (2, 1))]
    assert [each.needs_sampler for each in teams] == [True, False, True]
    assert teams[0].record_path == teams[1].record_path != teams[2].record_path


@pytest.mark.parametrize("held", ["2", ""])
def test_tasks_that_see_the_same_gpus_are_a_team(held):
    first, second = (Team(binding(task, "0,1", SLURMD_TRES_BIND="", SLURM_GPUS_ON_NODE=held)) for task in (0, 1))
    assert (first.leave(0), second.leave(3), second.worst_status(), second.needs_sampler) == (False, True, 3, False)


def test_a_shell_on_a_terminal_waits_for_no_other_task():
    assert binding(0, SLURM_PTY_PORT="4000").task_count == 1


def test_a_task_that_never_comes_is_not_waited_for_long(monkeypatch):
    monkeypatch.setattr(team, "_LATECOMER_SECONDS", 0.1)
    assert Team(binding(1)).leave(0)


def test_a_folder_that_others_can_enter_is_refused(tmp_path):
    (tmp_path / f"sgpu-step-{binding(0).step}").mkdir(0o755)
    with pytest.raises(OSError, match="not private"):
        Team(binding(0))
