"""The watcher of the host, on real processes."""

import contextlib
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.host_watch import MOST_WATCHED, HostWatch
from slurm_gpustats.slurm.cgroups import HostMeter, JobKey
from slurm_gpustats.slurm.job_processes import Descendants, cgroup_processes
from slurm_gpustats.slurm.step_tasks import is_step_daemon
from slurm_gpustats.stats.gpu_waits import GpuUse
from support import machine
from support.gpus import a100


def new_watch(pids, clock):
    return HostWatch(HostMeter("/nonexistent", "n1", JobKey("1"), 4), pids, clock)


def test_open_files_are_bounded_and_those_on_a_gpu_are_always_watched():
    with contextlib.ExitStack() as stack:
        pids = set()
        for _ in range(MOST_WATCHED + 20):
            process = stack.enter_context(subprocess.Popen(["sleep", "600"]))
            stack.callback(process.kill)
            pids.add(process.pid)
        clock, files = VirtualClock(0.0), len(os.listdir("/proc/self/fd"))
        watch, seen = new_watch(pids.copy, clock), set()
        for clock.elapsed in range(0, 60000, 1000):
            watch.look()
            assert len(os.listdir("/proc/self/fd")) <= files + 4 * MOST_WATCHED
            seen |= {each.pid for look in watch.looks.looks[-1:] for each in look.processes}
        last = watch.looks.looks[-1]
        assert (seen, last.is_whole) == (pids, False)
        late = min(pids - {each.pid for each in last.processes})
        watch.looks.uses["0"] = GpuUse(frozenset([late]))
        clock.elapsed += 1000
        watch.look()
        assert late in {each.pid for each in watch.looks.looks[-1].processes}
    clock.elapsed += 1000
    watch.look()
    assert len(os.listdir("/proc/self/fd")) <= files


def test_a_read_that_hangs_holds_up_no_poll():
    has_begun = threading.Event()
    watch = new_watch(lambda: has_begun.set() or threading.Event().wait(), VirtualClock(0.0))
    watch.start()
    watch.read(1)
    assert has_begun.wait(60)
    watch.read(2)
    assert watch.looks.looks == []


def test_without_a_cgroup_the_job_is_what_descends_from_its_step_daemons():
    job_id = os.getpid() + 10**7
    listed = Descendants(lambda pid: is_step_daemon(pid, job_id))
    assert listed.pids() == set()
    script = "printf slurmstepd >/proc/$$/comm; sh -c 'exec 3<&0; cat <&3 & echo $$ $!; wait'; true"
    command = [f"slurmstepd: [{job_id}.batch]", "-c", script]
    with subprocess.Popen(command, executable="/bin/sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon:
        tasks = set(map(int, daemon.stdout.readline().split()))
        assert (len(tasks), listed.pids()) == (2, tasks)
        daemon.communicate()
    assert listed.pids() == set()


def test_the_thread_that_looks_is_not_taken_for_a_process():
    listed = Descendants(lambda pid: pid == os.getppid())
    listed.pids()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threading.get_native_id).result() not in pool.submit(listed.pids).result()


def test_slurms_scope_is_found_inside_a_container(tmp_path):
    job = tmp_path / "kubepods.slice/pod1.slice/c1.scope/system.slice/slurmstepd.scope/job_12"
    files = {"cpu.stat": "usage_usec 3000000", "step_0/user/task_0/cgroup.procs": "7\n8\n", "step_1/cgroup.procs": "9"}
    files = {job / name: text for name, text in files.items()}
    files[tmp_path / "1/cgroup"] = "0::/kubepods.slice/pod1.slice/c1.scope/init.scope\n"
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    meter = HostMeter(str(tmp_path), "n1", JobKey("12"), 4, proc=str(tmp_path))
    meter.read(1)
    assert (meter.host.cpu_seconds, cgroup_processes(meter.folder)) == (3, {7, 8, 9})


def test_sgpu_run_looks_at_its_command_and_not_at_itself(site):
    site.path = machine.PATH
    site.play([a100("GPU-a")])
    command = site.command("run", "sh", "-c", "echo $SGPU_MARKS; exec cat")
    with subprocess.Popen(command, env=site.environment(), stdin=-1, stdout=-1, stderr=-1, text=True) as process:
        record = Path(process.stdout.readline().strip().removesuffix(".marks"))
        machine.wait_for(lambda: record.exists() and "asleep" in record.read_text(), what="a look at the command")
        assert re.search("Why it waited .*asleep", process.communicate()[1])
    [job] = site.jobs("--verbose")
    named = [(wait["reason"], wait["evidence"].get("processes")) for wait in job["waits"]]
    assert [each for each in named if each[0] != "unknown"] == [("asleep", 1)]
