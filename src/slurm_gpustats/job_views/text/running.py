"""The screen of `sgpu watch` without a job id, and what it says at the end of --until-trouble."""

import time

from slurm_gpustats import units
from slurm_gpustats.accounting.run_figures import data_age, memory_now
from slurm_gpustats.findings.idle_now import hung_gpus
from slurm_gpustats.job_views.progress import finish_cell
from slurm_gpustats.job_views.text.gpu_rows import sparkline
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.trouble import TroubleKind
from slurm_gpustats.render.table import from_rows
from slurm_gpustats.render.terminal import Terminal, cut, printable
from slurm_gpustats.settings.site import FindingSettings

_SHORTEST_SPARKLINE = 4


def running_lines(runs: list[Run], settings: FindingSettings, terminal: Terminal) -> list[str]:
    if not runs:
        return ["You have no running job with GPUs."]
    titles: tuple[str, ...] = ("JobID", "Name", "GPUs", "Elapsed", "Util", "Now", "Memory", "Age", "Finding")
    cells = [_row(run, settings) for run in runs]
    if any(map(finish_cell, runs)):
        titles, cells = (*titles, "Left"), [[*row, finish_cell(run)] for row, run in zip(cells, runs, strict=True)]
    lines = from_rows(titles, cells, (0, 1, 8))
    rows, room = lines[1:], terminal.width - len(lines[0]) - 2
    if room >= _SHORTEST_SPARKLINE:
        rows = [f"{row}  {sparkline(run, run.gpus, room, terminal)}" for row, run in zip(rows, runs, strict=True)]
    return [terminal.paint(lines[0], "dim"), *rows]


def trouble_lines(job_id: str, runs: list[Run], terminal: Terminal) -> list[str]:
    """Says what each kind of trouble is, once for all of an array's tasks, or else that there is none."""
    lines = []
    for kind in TroubleKind:
        found = [(run.id, trouble) for run in runs for trouble in run.troubles if trouble.kind == kind]
        for its_id, trouble in found[:1]:
            others = f" So too in {units.some([each for each, _ in found[1:]])}." if found[1:] else ""
            lines += terminal.wrap(printable(f"Job {its_id}: {trouble.title}. {trouble.message}{others} {trouble.fix}"))
    if lines:
        return lines
    states = ", ".join(sorted({run.info.state or "state unknown" for run in runs}))
    is_measured = any(UTIL in run.summary.gauges for run in runs)
    unmeasured = "" if is_measured else " No GPU of it has been measured."
    return terminal.wrap(f"No trouble was seen in job {job_id} ({states}).{unmeasured}")


def _row(run: Run, settings: FindingSettings) -> list[str]:
    util = run.summary.gauges.get(UTIL)
    now = "hung?" if hung_gpus(run, 0.0, time.time(), settings) else units.percent(util.last if util else None)
    return [
        run.id,
        cut(printable(run.info.name), 12),
        str(run.gpu_count),
        units.duration(run.elapsed),
        units.percent(util.mean if util else None),
        "suspended" if run.info.state == "SUSPENDED" else now,
        units.size(memory_now(run)),
        units.duration(data_age(run)),
        run.finding or units.UNKNOWN,
    ]
