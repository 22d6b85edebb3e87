"""Small real programs, each with one known fault or with none. Each tells the simulated card when its kernel runs.

Run as `workloads.py NAME UUID SECONDS FOLDER PORT`. It works for that long in the phase "work", and then exits.
"""

import mmap
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

import slurm_gpustats as sgpu

MIB = 2**20
DATA_BYTES = 160 * MIB
SLOW_DISK = Path("/sys/fs/cgroup/blkio")
_MARGIN_SECONDS = 2


class Workload(NamedTuple):
    run: object
    reason: str | None
    """None if it is healthy."""
    needs_torch: bool
    cores: int
    mib: int


WORKLOADS = {}


def workload(reason, torch=False, cores=4, mib=900):
    return lambda run: WORKLOADS.setdefault(run.__name__, Workload(run, reason, torch, cores, mib))


class Job:
    def __init__(self, uuid, seconds, folder, port):
        self.uuid, self.seconds, self.folder, self.port = uuid, float(seconds), Path(folder), int(port)
        self._busy_until = 0.0

    def open_card(self):
        """Ends the start-up, which is not judged: an import takes much of so short a job."""
        self._tell("processes", f"{os.getpid()} {1024 * MIB}")
        threading.Thread(target=self._keep_time, daemon=True).start()

    def launch(self, seconds):
        """Queues a kernel, and returns at once."""
        start = max(time.monotonic(), self._busy_until)
        self._busy_until = start + seconds
        self._tell("load", f"kernel {start} {self._busy_until} 1")

    def synchronize(self, spin=True):
        """CUDA spins, unless it is told to block."""
        while time.monotonic() < self._busy_until:
            if not spin:
                time.sleep(max(0.0, self._busy_until - time.monotonic()))

    def step(self, seconds, spin=True):
        self.launch(seconds)
        self.synchronize(spin)

    def train(self, fetch, workers, step_seconds, spin=True):
        """Trains on a real DataLoader, whose every batch costs one call of `fetch`."""
        import torch

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 10**6

            def __getitem__(self, index):
                fetch()
                return torch.full((3, 32, 32), float(index))

        torch.set_num_threads(1)
        batches = iter(torch.utils.data.DataLoader(Data(), num_workers=workers))
        self.open_card()
        for _ in batches:
            self.step(step_seconds, spin)

    def use_slow_disk(self):
        (SLOW_DISK / self.folder.name / "cgroup.procs").write_text(str(os.getpid()))

    def uncached(self, name):
        descriptor = os.open(self.folder / name, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        return descriptor

    def _tell(self, kind, line):
        with open(f"{os.environ['FAKE_NVML_SCENARIO']}.{kind}", "a") as file:
            file.write(f"{self.uuid} {line}\n")

    def _keep_time(self):
        for seconds, phase in ((_MARGIN_SECONDS, "work"), (self.seconds, "done")):
            time.sleep(seconds)
            sgpu.mark(phase)
        time.sleep(_MARGIN_SECONDS)
        os._exit(0)


def compute(cpu_seconds):
    """Holds the GIL for so much CPU time, however long neighbours make that take."""
    until = time.thread_time() + cpu_seconds
    while time.thread_time() < until:
        sum(number * number for number in range(500))


def save(path, mib):
    with open(path, "wb") as file:
        for _ in range(mib):
            file.write(bytes(MIB))
        os.fsync(file.fileno())


@workload(None, torch=True)
def ample_workers(job):
    job.train(lambda: compute(0.005), 2, 0.1)


@workload(None, torch=True)
def ample_workers_blocking(job):
    job.train(lambda: compute(0.005), 3, 0.1, spin=False)


@workload(None, torch=True)
def just_enough_workers(job):
    """It starves on a crowded machine, through no fault of its own."""
    job.train(lambda: compute(0.07), 1, 0.1, spin=False)


@workload(None, torch=True)
def light_loading_in_main(job):
    job.train(lambda: compute(0.02), 0, 0.1)


@workload(None)
def simulation(job):
    job.open_card()
    job.launch(60)
    job.synchronize()


@workload(None)
def background_checkpoints(job):
    job.open_card()
    while True:
        threading.Thread(target=save, args=(job.folder / "background", 40)).start()
        for _ in range(10):
            job.step(0.3)


@workload("single_thread", torch=True)
def no_workers(job):
    job.train(lambda: compute(0.15), 0, 0.02)


@workload("single_thread")
def python_overhead(job):
    job.open_card()
    while True:
        compute(0.1)
        job.step(0.005)


@workload("single_thread")
def threads_on_one_gil(job):
    job.open_card()
    while True:
        threads = [threading.Thread(target=compute, args=(0.05,)) for _ in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
        job.step(0.02)


@workload("too_few_workers", torch=True)
def one_worker(job):
    job.train(lambda: compute(0.15), 1, 0.02)


@workload("too_few_workers", torch=True, cores=8)
def two_workers(job):
    job.train(lambda: compute(0.25), 2, 0.02, spin=False)


@workload("too_few_cores", torch=True, cores=1)
def workers_on_one_core(job):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # as ConstrainCores would
    job.train(lambda: compute(0.15), 4, 0.02)


@workload("too_few_cores", cores=1)
def pool_on_one_core(job):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with multiprocessing.get_context("fork").Pool(3) as pool:
        job.open_card()
        for _ in pool.imap(compute, [0.15] * 10**4):
            job.step(0.02)


@workload("storage", torch=True)
def loader_on_slow_disk(job):
    job.use_slow_disk()
    data = job.uncached("slow-read")
    job.train(lambda: os.pread(data, MIB // 2, random.randrange(DATA_BYTES - MIB)), 2, 0.02)


@workload("storage")
def mapped_file_on_slow_disk(job):
    job.use_slow_disk()
    data = mmap.mmap(job.uncached("slow-map"), 0, prot=mmap.PROT_READ)
    data.madvise(mmap.MADV_RANDOM)
    job.open_card()
    while True:
        sum(data[random.randrange(DATA_BYTES)] for _ in range(100))
        job.step(0.01)


@workload("writing", torch=True)
def frequent_checkpoints(job):
    import torch

    weights = torch.rand(20 * MIB)
    job.open_card()
    while True:
        job.step(0.05)
        with open(job.folder / "checkpoint", "wb") as file:
            torch.save(weights, file)
            os.fsync(file.fileno())


@workload("writing")
def dumps_between_steps(job):
    job.open_card()
    while True:
        job.step(2)
        until = time.monotonic() + 3
        while time.monotonic() < until:
            save(job.folder / "dump", 50)


@workload("compiling")
def builds_kernels(job):
    source = "".join(f"double f{n}(double *x){{double s=0;while(*x)s+=*x++*{n};return s;}}" for n in range(1500))
    job.open_card()
    while True:
        subprocess.run(["gcc", "-O3", "-xc", "-c", "-", "-o", job.folder / "kernel.o"], input=source, text=True)
        job.step(0.05)


@workload("network")
def streams_samples(job):
    with socket.create_connection(("127.0.0.1", job.port)) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        job.open_card()
        while True:
            connection.makefile("rb").read(MIB)
            job.step(0.02)


@workload("network")
def downloads_weights(job):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    job.open_card()
    with opener.open(f"http://127.0.0.1:{job.port}/", timeout=60) as reply, open(job.folder / "weights", "wb") as file:
        while True:
            file.write(reply.read(2**16))


@workload("short_of_memory", mib=100)
def data_outgrows_the_cache(job):
    data = job.uncached("large")
    job.open_card()
    while True:
        for offset in range(0, DATA_BYTES, MIB):
            os.pread(data, MIB, offset)
        job.step(0.01)


@workload("asleep")
def sleeps(job):
    job.open_card()
    time.sleep(3600)


@workload("asleep")
def deadlocks(job):
    job.open_card()
    lock = threading.Lock()
    with lock, lock:
        job.step(1)


@workload("asleep", torch=True)
def stuck_worker(job):
    job.train(threading.Event().wait, 2, 0.02)


if __name__ == "__main__":
    WORKLOADS[sys.argv[1]].run(Job(*sys.argv[2:]))
