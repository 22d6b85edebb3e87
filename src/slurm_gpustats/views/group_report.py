"""An array, or a job with its restarts, on one screen."""

from collections import Counter

from slurm_gpustats.findings.run_group import RunGroup
from slurm_gpustats.model import units
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.views.fields import parse_format, shown_state, sort_jobs
from slurm_gpustats.views.job_list import list_lines
from slurm_gpustats.views.job_report import labelled, overall_lines
from slurm_gpustats.views.table import Layout
from slurm_gpustats.views.terminal import Terminal, cut, printable

_MOST_TASKS = 10
_FORMAT = "JobID,State,Elapsed,GPUs,GPUUtil,MemMax,Idle,IdleHours"


def group_lines(group: RunGroup, terminal: Terminal, verbose: bool) -> list[str]:
    """Returns a group's report, without its findings."""
    first, runs = group.runs[0], sort_jobs(group.runs, "JobID")
    states = Counter((shown_state(run) or "ended").lower() for run in runs)
    hours = f"{units.hours(group.usage.allocated / 3600)} GPU-hours"
    title = f"Array {group.id}" if group.kind == "array" else f"All runs of job {group.id}"
    simulated = "  SIMULATED GPUs" if first.source == RunSource.DEMO else ""
    lines = [f"{terminal.paint(title, 'bold')}  {cut(printable(first.info.name or ''), 30)}{simulated}"]
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    waiting = f"; {units.plural(group.waiting, 'task')} waiting" if group.waiting and group.kind == "array" else ""
    lines += terminal.wrap(
        printable(f"user {printable(first.info.user)}, {units.plural(len(runs), 'run')} ({counts}), {hours}{waiting}")
    )
    lines += ["", *overall_lines(group.summary, group.usage, terminal, sum(run.gpu_count for run in runs))]
    if group.restart_gpu_hours:
        lines += labelled("Restarts", f"{units.hours(group.restart_gpu_hours)} GPU-hours in runs cut short", terminal)
    if group.outliers:
        named = ", ".join(f"{run.id} at {units.percent(run.summary.mean(UTIL))}" for run in group.outliers)
        lines += labelled("Outliers", named, terminal)
    shown = runs if verbose or len(runs) <= _MOST_TASKS else sort_jobs(runs, "-UnusedHours")[:_MOST_TASKS]
    lines += ["", *list_lines(shown, parse_format(_FORMAT), Layout())]
    if len(shown) < len(runs):
        lines.append(f"These {len(shown)} left the most hours unused; --verbose lists all {len(runs)}.")
    return lines
