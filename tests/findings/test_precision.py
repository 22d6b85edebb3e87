"""A PyTorch job that leaves its tensor cores idle."""

import mmap
import os

import pytest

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


@pytest.mark.parametrize(("name", "is_pytorch"), [("libtorch_cuda.so", True), ("libjax.so", False)])
def test_pytorch_is_known_by_the_name_of_a_mapped_file(bench, tmp_path, name, is_pytorch):
    (tmp_path / name).write_bytes(b"x")
    with open(tmp_path / name, "r+b") as file, mmap.mmap(file.fileno(), 1):
        [card] = bench.job([h100("GPU-a", util=90, processes=[(os.getpid(), GIB)])], 10).gpus
    assert card.runs_pytorch == is_pytorch
