"""From Slurm's files and the hook's variables to a UUID, on a node whose NVML order is not its device order."""

import pytest

from slurm_gpustats.gpu.nvidia import slurm_numbers
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.node.sampler.discovery import Discovery
from slurm_gpustats.node.sampler.job_context import JobContext
from support.gpus import a100, fault, h100, with_slices

CARDS = [a100(f"GPU-index{index}", minor) for index, minor in enumerate((2, 3, 0, 1))]
CONFINED = "TaskPlugin=task/affinity,task/cgroup\n"
ALL = "Name=gpu File=/dev/nvidia[0-3]\n"


@pytest.fixture
def chosen(bench, tmp_path):
    def choose(gres, told, slurm=CONFINED, cards=CARDS, faults=(), order="auto", variable="CUDA_VISIBLE_DEVICES"):
        if slurm is not None:
            (tmp_path / "slurm.conf").write_text(f"ClusterName=c\n{slurm}")
        (tmp_path / "gres.conf").write_text(gres)
        (tmp_path / "cgroup.conf").write_text("ConstrainDevices=yes\n")
        bench.open(cards, faults)
        discovery = Discovery()
        discovery.done.wait()
        job = JobContext({"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURMD_NODENAME": "n1", variable: told})
        found = [found for _, found in job.target(order).choose(discovery)]
        return [each.code if isinstance(each, Reason) else each.identity.uuid[4:] for each in found]

    return choose


@pytest.mark.parametrize(
    ("gres", "told", "expected"),
    [
        (ALL, "0", ["index2"]),
        ("AutoDetect=nvml\n" + ALL, "0", ["index0"]),
        ("AutoDetect=nvml\n", "0,3", ["index0", "index3"]),
        ("AutoDetect=nvidia\n", "0,3", ["index2", "index1"]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]\n", "0", ["index2"]),
        ("Name=gpu File=/dev/nvidia[2-3]\n", "0", ["index0"]),
        ("".join(f"Name=gpu File=/dev/nvidia{minor}\n" for minor in (3, 1, 0, 2)), "0,1", ["index1", "index3"]),
        (f"NodeName=n[2-9] Name=gpu File=/dev/nvidia3\nNodeName=m1,n[0-1] {ALL}", "0", ["index2"]),
        (f"NodeName=n1 AutoDetect=off {ALL}AutoDetect=nvml\n", "0", ["index2"]),
        ("# AutoDetect=nvml\nname=GPU \\\n file=/dev/nvidia[0-3] # all four\n", "0", ["index2"]),
        (ALL, "GPU-index3,GPU-index1", ["index3", "index1"]),
        (ALL, "0,1,2,3", ["index2", "index3", "index0", "index1"]),
        (ALL, "7", ["unresolved"]),
        (ALL, "GPU-other", ["not_found"]),
        ("", "0", ["unresolved"]),
        (ALL, "", []),
        (ALL, "NoDevFiles", []),
    ],
)
def test_confined(chosen, gres, told, expected):
    assert chosen(gres, told) == expected


def test_unconfined_numbers_are_cudas_own(chosen):
    assert chosen(ALL, "0", slurm="TaskPlugin=task/affinity\n") == ["index0"]


def test_slurm_job_gpus_alone(chosen):
    assert chosen(ALL, "1", variable="SLURM_JOB_GPUS") == ["index3"]


def test_includes_are_followed(chosen, tmp_path):
    (tmp_path / "tasks.c").write_text(CONFINED)
    (tmp_path / "devices").write_text(ALL)
    assert chosen(f"Include {tmp_path}/devices\n", "0", slurm="include tasks.%c\n") == ["index2"]


def test_without_slurms_files_it_does_not_guess_but_the_setting_settles_it(chosen):
    assert chosen(ALL, "0", slurm=None) == ["unresolved"]
    assert chosen(ALL, "0", slurm=None, order="minor") == ["index2"]
    assert chosen(ALL, "0", order="nvml") == ["index0"]


@pytest.mark.parametrize("gres", [ALL, "AutoDetect=nvml\n"])
def test_one_of_four_handles_fails(chosen, gres):
    found = chosen(gres, "0,1,2,3", faults=[fault("GetHandleByIndex", 999, "GPU-index1")])
    assert sorted(found) == ["driver_error", "index0", "index2", "index3"]


def test_inside_the_jobs_cgroup(chosen):
    slurm = CONFINED + "PrologFlags=Contain,RunInJob\n"
    assert chosen("AutoDetect=nvml\n", "1", slurm, cards=[a100("GPU-only", 1)]) == ["only"]


def mixed_node():
    return [with_slices(h100("GPU-split"), *((f"MIG-s{number}", 2, 20, {}) for number in range(3))), h100("GPU-whole")]


def test_slices_shift_the_whole_cards_number(chosen):
    found = chosen("AutoDetect=nvml\n", "3,MIG-s1,MIG-GPU-split/5/0", cards=mixed_node())
    assert found == ["whole", "s1", "s2"]


def test_slices_listed_by_their_files(chosen, tmp_path, monkeypatch):
    (tmp_path / "mig-minors").write_text("gpu0/gi3/access 30\ngpu0/gi3/ci0/access 31\n")
    monkeypatch.setattr(slurm_numbers, "_MIG_MINORS", str(tmp_path / "mig-minors"))
    gres = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap30,/dev/nvidia-caps/nvidia-cap31\n"
    assert chosen(gres + "Name=gpu File=/dev/nvidia1\n", "0,1", cards=mixed_node()) == ["s1", "whole"]
