import os

import pytest

from slurm_gpustats.model.node_record import Host, NodeRun
from slurm_gpustats.slurm.cgroups import HostMeter, JobKey, Owner, process_owner
from slurm_gpustats.slurm.step_tasks import is_stopped
from slurm_gpustats.stats.host_timeline import HOST_CORES, HOST_MEMORY
from slurm_gpustats.stats.timeline import decode_timeline

JOB = JobKey("12", "sEKNKTV3WPV500")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("cgroup", "environ", "owner"),
    [
        ("5:devices:/slurm/uid_0/job_12/step_0/task_0\n0::/", "", Owner.THIS_JOB),
        ("5:freezer:/slurm_n1/uid_0/job_123/step_0\n", "SLURM_JOB_ID=12", Owner.OTHER_JOB),
        ("0::/system.slice/slurmstepd.scope/job_12/step_0/user/task_0\n", "", Owner.THIS_JOB),
        ("0::/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_0\n", "", Owner.THIS_JOB),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV600/step_0\n", "", Owner.OTHER_JOB),
        ("0::/system.slice/slurmd.service\n", "A=1\0SLURM_JOB_ID=12\0", Owner.THIS_JOB),
        ("0::/user.slice\n", "A=1", Owner.NO_JOB),
    ],
)
def test_a_process_is_matched_to_its_job(tmp_path, cgroup, environ, owner):
    write(tmp_path, {"5/cgroup": cgroup, "5/environ": environ})
    assert process_owner(5, JOB, str(tmp_path)) is owner
    assert process_owner(6, JOB, str(tmp_path)) is Owner.GONE


V1 = {
    "cpuacct/slurm/uid_5/job_12/cpuacct.usage": "30000000000",
    "memory/slurm/uid_5/job_12/memory.max_usage_in_bytes": "1000",
    "memory/slurm/uid_5/job_12/memory.limit_in_bytes": "4000",
    "cpuset/slurm/uid_5/job_12/cpuset.cpus": "0-2,8",
}
V2 = {"cpu.stat": "usage_usec 30000000\n", "memory.peak": "1000", "memory.max": "4000", "cpuset.cpus.effective": "4-7"}


@pytest.mark.parametrize(
    ("folder", "files"),
    [("", V1), ("system.slice/slurmstepd.scope/job_12", V2), ("system.slice/slurmstepd.scope/sEKNKTV3WPV500", V2)],
    ids=["v1", "v2", "v2 by SLUID"],
)
def test_the_hosts_figures(tmp_path, folder, files):
    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    meter.read(1)
    assert (meter.host.cpu_seconds, meter.host.unavailable.code) == (None, "no_cgroup")
    write(tmp_path / folder, files)
    meter.read(10)
    assert meter.host == Host(4, 30, 10, 1000, 4000)
    for name in files:  # as Slurm does before the Epilog
        (tmp_path / folder / name).unlink()
    meter.read(11)
    assert meter.host == Host(4, 30, 10, 1000, 4000)


def in_use(version, cpu_seconds, memory):
    if version == "v1":
        usage = {"cpuacct/slurm/uid_5/job_12/cpuacct.usage": str(round(cpu_seconds * 1e9))}
        return V1 | usage | {"memory/slurm/uid_5/job_12/memory.usage_in_bytes": str(memory)}
    files = V2 | {"cpu.stat": f"usage_usec {round(cpu_seconds * 1e6)}\n", "memory.current": str(memory)}
    return {f"system.slice/slurmstepd.scope/job_12/{name}": text for name, text in files.items()}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_timeline_has_what_is_in_use_and_outlives_a_restart(tmp_path, version):
    def read(*readings):
        for now, cpu_seconds, memory in readings:
            write(tmp_path, in_use(version, cpu_seconds, memory))
            meter.read(now)

    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    # The first total is from before the run, a poll at a step's boundary comes at once, and the count starts again.
    read((1, 500, 100), (3, 508, 900), (3.001, 508.1, 900), (4, 509, 200), (5, 2, 200))
    saved = NodeRun("n1", 1000, 1005, None, meter.host, host_timeline=meter.timeline.encode(1000))
    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    meter.resume(saved)
    read((7, 4, 300), (8, 7, 400))
    timeline = decode_timeline(meter.timeline.encode(1000))
    assert timeline.row(HOST_CORES) == pytest.approx([None, 4, 4, 1, 2, None, None, 3], abs=0.03)
    assert timeline.row(HOST_MEMORY) == pytest.approx([None, 900, 900, 200, 200, None, None, 400], abs=5)


def test_a_missing_controller_has_its_own_reason(tmp_path):
    write(tmp_path, {name: text for name, text in V1.items() if "cpuacct" not in name})
    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    meter.read(10)
    assert (meter.host.cpu_seconds, meter.host.memory_peak_bytes) == (None, 1000)
    assert "jobacct_gather/cgroup" in meter.host.unavailable.message


@pytest.mark.parametrize(
    ("state", "cgroup", "files", "expected"),
    [
        ("T", "0::/", {}, True),
        ("Z", "0::/", {}, None),
        ("D", "6:freezer:/job\n0::/", {"freezer/job/freezer.state": "FROZEN"}, True),
        ("D", "6:freezer:/job\n0::/", {"freezer/job/freezer.state": "THAWED"}, False),
        ("S", "0::/job/task", {"job/task/cgroup.events": "populated 1\nfrozen 1"}, True),
        ("S", "0::/job/task", {"job/task/cgroup.events": "populated 1\nfrozen 0"}, False),
    ],
)
def test_a_task_is_stopped_by_a_signal_or_by_the_freezer(tmp_path, state, cgroup, files, expected):
    write(tmp_path, {"5/stat": f"5 (a) T) {state} 1", "5/cgroup": cgroup} | files)
    assert is_stopped(5, str(tmp_path), str(tmp_path)) is expected


def test_no_memory_limit_is_unknown(tmp_path):
    write(tmp_path / "system.slice/slurmstepd.scope/job_12", V2 | {"memory.max": "max"})
    meter = HostMeter(str(tmp_path), "n1", JOB, 2)
    meter.read(10)
    assert (meter.host.cores, meter.host.memory_limit_bytes) == (2, None)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_memory_that_is_needed_leaves_out_the_file_cache(tmp_path, version):
    def read(used, peak, inactive, active=0, refaults=0):
        counts = {"inactive_file": inactive, "active_file": active, "workingset_refault_file": refaults}
        stat = "".join(f"{name} {count}\n" for name, count in counts.items())
        own = {"memory.stat": stat, "memory.peak": str(peak)}
        folder = "system.slice/slurmstepd.scope/job_12"
        if version == "v1":  # the job's own folder has no processes, so only its totals count
            stat = "inactive_file 0\nactive_file 0\n" + "".join(f"total_{line}\n" for line in stat.splitlines())
            folder, own = "memory/slurm/uid_5/job_12", {"memory.stat": stat, "memory.max_usage_in_bytes": str(peak)}
        write(tmp_path, in_use(version, 1, used) | {f"{folder}/{name}": text for name, text in own.items()})
        meter.read(10)
        return meter.host.memory_needed_bytes, meter.host.memory_peak_bytes, meter.host.cache_reread_bytes

    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    assert read(700, 700, inactive=600) == (100, 700, 0)
    assert read(100, 700, inactive=0) == (100, 700, 0)  # the file was deleted
    assert read(100, 900, inactive=0) == (300, 900, 0)  # a spike that no cache explains
    assert read(700, 900, inactive=100, active=500, refaults=2) == (300, 900, 500 + 2 * os.sysconf("SC_PAGE_SIZE"))
