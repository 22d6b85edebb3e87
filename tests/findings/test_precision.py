"""A PyTorch job that leaves its tensor cores idle."""

import mmap
import os
import threading

import pytest

from slurm_gpustats.node.sampler import pytorch_watch
from slurm_gpustats.slurm.cgroups import has_loaded
from support.gpus import GIB, h100
from support.judging import codes, gpu, job

FP32 = {"model": "NVIDIA A100", "runs_pytorch": True, "fp32_activity_percent": 60, "tensor_activity_percent": 0}


@pytest.mark.parametrize(
    ("difference", "is_raised"),
    [
        ({}, True),
        ({"model": "NVIDIA L40S"}, True),
        ({"model": "Tesla V100"}, False),
        ({"model": "Tesla T4"}, False),
        ({"model": "a new card"}, False),
        ({"runs_pytorch": False}, False),
        ({"fp32_activity_percent": 29}, False),
        ({"tensor_activity_percent": 2}, False),
    ],
)
def test_it_takes_pytorch_busy_fp32_pipes_idle_tensor_cores_and_a_card_with_tf32(difference, is_raised):
    assert codes(job(gpu(**FP32 | difference))) == ["idle_tensor_cores"] * is_raised


def test_unknown_tensor_activity_is_not_idle():
    assert codes(job(gpu(**{key: value for key, value in FP32.items() if "tensor" not in key}))) == []


class ThreadAtOnce(threading.Thread):
    start = threading.Thread.run


@pytest.mark.parametrize(("name", "is_pytorch"), [("libtorch_cuda.so", True), ("libjax.so", False)])
def test_pytorch_is_known_by_the_name_of_a_mapped_file(bench, tmp_path, name, is_pytorch, monkeypatch):
    monkeypatch.setattr(pytorch_watch, "Thread", ThreadAtOnce)
    (tmp_path / name).write_bytes(b"x")
    with open(tmp_path / name, "r+b") as file, mmap.mmap(file.fileno(), 1):
        [card] = bench.job([h100("GPU-a", util=90, processes=[(os.getpid(), GIB)])], 10).gpus
    assert card.runs_pytorch == is_pytorch
    assert str(tmp_path) not in repr(card)


def test_a_process_whose_mappings_block_holds_up_no_poll(bench, monkeypatch):
    released, asked = threading.Event(), []
    monkeypatch.setattr(pytorch_watch, "has_loaded", lambda pid, _: asked.append(pid) or released.wait(60))
    processes = [(os.getpid(), GIB), (os.getppid(), GIB, 5)]
    [card] = bench.job([h100("GPU-a", util=90, processes=processes)], 10).gpus
    assert (card.runs_pytorch, len(card.processes), len(asked) <= 1) == (False, 2, True)
    released.set()


@pytest.mark.parametrize(("lines", "is_found"), [(10, True), (2000, False)])
def test_only_the_start_of_a_huge_list_of_mappings_is_read(tmp_path, lines, is_found):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/maps").write_bytes((b"/long" * 800 + b"\n") * lines + b"/libtorch")
    assert [has_loaded(pid, b"/libtorch", str(tmp_path)) for pid in (7, 8)] == [is_found, False]
