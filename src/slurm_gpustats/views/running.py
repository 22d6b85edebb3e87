"""The screen of `sgpu watch` without a job id."""

import time

from slurm_gpustats.model import units
from slurm_gpustats.model.metrics import MEMORY, UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.views.gpu_rows import sparkline
from slurm_gpustats.views.table import from_rows
from slurm_gpustats.views.terminal import Terminal, cut, printable


def running_lines(runs: list[Run], terminal: Terminal) -> list[str]:
    if not runs:
        return ["You have no running job with GPUs."]
    lines = from_rows(
        ("JobID", "Name", "GPUs", "Elapsed", "Util", "Now", "Memory", "Age"), list(map(_row, runs)), (0, 1)
    )
    room = max(8, terminal.width - len(lines[0]) - 2)
    rows = [f"{line}  {sparkline(run, run.gpus, room, terminal)}" for line, run in zip(lines[1:], runs, strict=True)]
    return [terminal.paint(lines[0], "dim"), *rows]


def _row(run: Run) -> list[str]:
    util, memory = run.summary.gauges.get(UTIL), run.summary.gauges.get(MEMORY)
    return [
        run.id,
        cut(printable(run.info.name), 12),
        str(run.gpu_count),
        units.duration(run.elapsed),
        units.percent(util.mean if util else None),
        units.percent(util.last if util else None),
        units.size(memory.last if memory else None),
        units.duration(max(0.0, time.time() - run.seen)),
    ]
