"""Which GPU is measured on confined nodes. The judge is the device file that the job could really open."""

import contextlib
import os

import pytest

from support.cluster import Cluster, need_slurm
from support.gpus import a100

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("which_gpu")]

NODES = {
    "mixed": "gpu:big:2,gpu:small:2",
    "repeated": "gpu:big:1,gpu:small:2,gpu:big:1",
    "untyped": "gpu:4",
}
# The types are interleaved, and one card goes by a link.
GRES = """\
Name=gpu Type=small File={dev}/nvidia2
Name=gpu Type=big File={dev}/nvidia1
Name=gpu Type=small File={dev}/nvidia0
Name=gpu Type=big File={dev}/last
"""


@pytest.fixture(scope="module")
def confined_cluster():
    need_slurm()
    if not os.access("/sys/fs/cgroup/devices", os.W_OK):
        pytest.skip("needs cgroup v1, since Slurm's v2 needs systemd")
    with contextlib.closing(Cluster("DefMemPerCPU=100", cgroups=True, gres=GRES, nodes=NODES)) as cluster:
        (cluster.folder / "dev/last").symlink_to("nvidia3")
        yield cluster.start()


@pytest.fixture
def cluster(confined_cluster):
    yield confined_cluster
    confined_cluster.drain_queue()
    confined_cluster.use_hooks(None)


def can_open(cluster):
    """A script that prints the UUID of each card that it may open."""
    return f"for n in 0 1 2 3; do cat {cluster.folder}/dev/nvidia$n 2>&1 | grep -q permitted || echo GPU-$n; done"


@pytest.mark.parametrize("node", NODES)
def test_each_job_is_measured_on_the_card_that_it_can_open(cluster, slurm_site, node):
    slurm_site.play([a100(f"GPU-{minor}", minor, util=10 + minor) for minor in (3, 2, 0, 1)])
    script = f"{can_open(cluster)}; until [ -e {node}.end ]; do sleep 0.2; done"
    job_ids = [cluster.submit("--gres=gpu:1", "-w", node, script=script) for _ in range(4)]
    slurm_site.wait_for_checkpoint(count=4, holding='"gauges":{"')
    (cluster.folder / f"out/{node}.end").touch()
    cluster.finish(*job_ids)
    slurm_site.sgpu("admin", "flush")
    measured = {job["job_id"]: [gpu["uuid"] for gpu in job["gpus"]] for job in slurm_site.jobs(*job_ids)}
    assert measured == {each: (cluster.folder / f"out/slurm-{each}.out").read_text().split() for each in job_ids}
