"""The screen of `sgpu watch` without a job id."""

import time

from slurm_gpustats.core import units
from slurm_gpustats.core.metrics import MEMORY, UTIL
from slurm_gpustats.core.records import Job
from slurm_gpustats.views.gpu_rows import sparkline
from slurm_gpustats.views.table import from_rows
from slurm_gpustats.views.terminal import Terminal, cut, printable


def running_lines(jobs: list[Job], terminal: Terminal) -> list[str]:
    if not jobs:
        return ["You have no running job with GPUs."]
    lines = from_rows(
        ("JobID", "Name", "GPUs", "Elapsed", "Util", "Now", "Memory", "Age"), list(map(_row, jobs)), (0, 1)
    )
    room = max(8, terminal.width - len(lines[0]) - 2)
    rows = [f"{line}  {sparkline(job, job.gpus, room, terminal)}" for line, job in zip(lines[1:], jobs, strict=True)]
    return [terminal.paint(lines[0], "dim"), *rows]


def _row(job: Job) -> list[str]:
    util, memory = job.summary.gauges.get(UTIL), job.summary.gauges.get(MEMORY)
    return [
        job.id,
        cut(printable(job.info.name), 12),
        str(job.gpu_count),
        units.duration(job.elapsed),
        units.percent(util.mean if util else None),
        units.percent(util.last if util else None),
        units.size(memory.last if memory else None),
        units.duration(max(0.0, time.time() - job.seen)),
    ]
