"""What a job pays to import the package, to mark a phase and to count."""

import json
import os
import statistics
import subprocess

from bench.timing import Row
from support import machine

# It reads the FIFO after each mark, so that every mark is really written.
_JOB = """
import os, time
before = time.perf_counter()
import slurm_gpustats
imported, marks = time.perf_counter() - before, []
fifo = os.open(os.environ["SGPU_MARKS"], os.O_RDWR | os.O_NONBLOCK)
for _ in range(200):
    before = time.perf_counter()
    slurm_gpustats.mark("train")
    marks.append(time.perf_counter() - before)
    assert os.read(fifo, 4096).endswith(b"train\\n")
before = time.process_time()
for _ in range(200_000):
    slurm_gpustats.progress(8, "samples", 10**7)
print([imported, sorted(marks)[100], (time.process_time() - before) / 200_000])
"""


def measure(lab):
    with machine.temporary_folder() as folder:
        os.mkfifo(folder / "marks")
        command, environment = [lab.venv / "bin/python", "-c", _JOB], {"SGPU_MARKS": str(folder / "marks")}
        rounds = [json.loads(subprocess.check_output(command, env=environment, cwd="/")) for _ in range(21)]
    imported, marked, counted = (1000 * statistics.median(column) for column in zip(*rounds, strict=True))
    yield Row("`import slurm_gpustats`", f"{imported:.2f} ms", target="< 10 ms", met=imported < 10)
    yield Row("One `mark()`", f"{marked:.3f} ms", target="< 1 ms", met=marked < 1)
    yield Row("One `progress()`", f"{1000 * counted:.2f} µs", target="< 2 µs", met=counted < 0.002)
