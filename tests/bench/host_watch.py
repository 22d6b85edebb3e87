"""What it costs to look at a job's processes, and to give eight waiting GPUs their reason."""

import contextlib
import os
import signal
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

from bench.timing import Row
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.host_watch import HostWatch
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.cgroups import HostMeter, JobKey
from slurm_gpustats.slurm.job_processes import Descendants, cgroup_processes
from slurm_gpustats.stats.gpu_waits import GpuWaits
from slurm_gpustats.stats.segment_sums import Counted

LOOKS, GPUS = 10, 8
MOST_PERCENT = {50: 0.05, 2000: 0.3}


@contextlib.contextmanager
def job_of(count):
    """Real processes, in a real cgroup with a folder for each of eight tasks."""
    top = Path("/sys/fs/cgroup/freezer" if os.path.isdir("/sys/fs/cgroup/freezer") else "/sys/fs/cgroup")
    job = top / f"sgpu-bench-{os.getpid()}"
    tasks = [job / f"step_0/task_{task}" for task in range(GPUS)]
    with contextlib.ExitStack() as stack:
        for folder in (job, job / "step_0", *tasks):
            folder.mkdir()
            stack.callback(folder.rmdir)
        pids = []
        for number in range(count):
            process = stack.enter_context(subprocess.Popen(["sleep", "3600"]))
            stack.callback(process.kill)
            (tasks[number % GPUS] / "cgroup.procs").write_text(str(process.pid))
            pids.append(process.pid)
        yield job, pids


def share_of_a_core(list_processes, pids):
    """The worst case: every process has run since the last poll, and every GPU waits."""
    settings, clock, costs = Settings(), VirtualClock(0.0), []
    interval = round(settings.sampler.interval_seconds)
    watch = HostWatch(HostMeter("/nonexistent", "n1", JobKey("1"), 64), list_processes, clock)
    gpus = [GpuWaits(watch.looks, str(slot), settings) for slot in range(GPUS)]
    for gpu, pid in zip(gpus, pids, strict=False):
        gpu.pids = frozenset([pid])
    for _ in range(LOOKS + 2):
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for pid in pids:
                os.kill(pid, number)
        time.sleep(1)  # the caches go cold, as between real polls
        seconds = [(clock.elapsed + at, clock.elapsed + at + 1, 1.0, True, 10.0) for at in range(interval)]
        clock.elapsed += interval
        began = time.thread_time()
        watch.look()
        for gpu in gpus:
            gpu.add(Counted([], [], seconds, [], []))
        costs.append(time.thread_time() - began)
    assert len(watch.looks.looks[-1].processes) >= min(len(pids), 100)
    watch.close()
    return statistics.mean(costs[2:]) / interval  # the first two open the files


def measure(lab):
    for count, most in MOST_PERCENT.items():
        with job_of(count) as (cgroup, pids):
            ways = {
                "in a cgroup": partial(cgroup_processes, str(cgroup)),
                "without one": Descendants(set(pids).__contains__).pids,
            }
            for way, list_processes in ways.items():
                # The sampler leaves out its own children, so here the processes are the roots, and are added again.
                percent = 100 * share_of_a_core(lambda: list_processes() | set(pids), pids)  # noqa: B023
                what = f"Reasons for waiting, {count:,} processes {way}"
                yield Row(what, f"{percent:.3f}% of a core", target=f"≤ {most}%", met=percent <= most)
