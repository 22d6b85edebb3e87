import pytest

from slurm_gpustats.slurm.cgroups import HostMeter, JobKey, Owner, process_owner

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
    assert meter.host == (4, 30, 10, 1000, 4000, None)
    for name in files:  # as Slurm does before the Epilog
        (tmp_path / folder / name).unlink()
    meter.read(11)
    assert meter.host == (4, 30, 10, 1000, 4000, None)


def test_a_missing_controller_has_its_own_reason(tmp_path):
    write(tmp_path, {name: text for name, text in V1.items() if "cpuacct" not in name})
    meter = HostMeter(str(tmp_path), "n1", JOB, None)
    meter.read(10)
    assert (meter.host.cpu_seconds, meter.host.memory_peak_bytes) == (None, 1000)
    assert "jobacct_gather/cgroup" in meter.host.unavailable.message


def test_no_memory_limit_is_unknown(tmp_path):
    write(tmp_path / "system.slice/slurmstepd.scope/job_12", V2 | {"memory.max": "max"})
    meter = HostMeter(str(tmp_path), "n1", JOB, 2)
    meter.read(10)
    assert (meter.host.cores, meter.host.memory_limit_bytes) == (2, None)
