"""The steps and the screen of `sgpu watch --live`. tests/cluster runs them on Slurm."""

from slurm_gpustats.accounting.credit import credit_record
from slurm_gpustats.job_views.text.live import LiveScreen
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, POWER, TEMPERATURE, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.render.terminal import Terminal
from slurm_gpustats.standalone.live import step_options
from support.measuring import node_record


def test_every_gpu_of_a_large_job_is_asked_for_in_few_steps():
    gpus = [Gpu(f"n{node}", str(slot)) for node in range(1, 41) for slot in range(2 if node == 40 else 4)]
    run = credit_record(node_record())._replace(nodes="n[1-41]", node_runs=[], gpus=[*gpus, Gpu(None, "158")])
    assert [" ".join(options) for options in step_options(run, lambda options: True)] == [
        "--nodelist=n[1-39] --nodes=39 --ntasks=39 --gres=gpu:4",
        "--nodelist=n40 --nodes=1 --ntasks=1 --gres=gpu:2",
        "--nodelist=n41 --nodes=1 --ntasks=1",
    ]


def test_the_screen_is_drawn_without_the_gpus_that_do_not_answer_and_counts_them():
    screen, figures = LiveScreen("Job 7", 3), dict.fromkeys((MEMORY, MEMORY_TOTAL, POWER, TEMPERATURE, UTIL))
    ends = [screen.add({"node": "n1", "slot": slot, "shared": False} | figures) for slot in "01" * 6]
    assert [count for count, is_over in enumerate(ends, 1) if is_over] == [7, 9, 11]
    assert screen.lines(Terminal())[-1] == "No reading yet from 1 of the job's 3 GPUs."
