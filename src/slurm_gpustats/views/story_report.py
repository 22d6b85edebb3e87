"""An array, or a job with its restarts, on one screen."""

from collections import Counter

from slurm_gpustats.analysis.story import Story
from slurm_gpustats.core import units
from slurm_gpustats.core.metrics import UTIL
from slurm_gpustats.views.fields import parse_format, shown_state, sort_jobs
from slurm_gpustats.views.job_list import list_lines
from slurm_gpustats.views.job_report import labelled, overall_lines
from slurm_gpustats.views.table import Layout
from slurm_gpustats.views.terminal import Terminal, cut, printable

_MOST_TASKS = 10
_FORMAT = "JobID,State,Elapsed,GPUs,GPUUtil,MemMax,Idle,IdleHours"


def story_lines(story: Story, terminal: Terminal, verbose: bool) -> list[str]:
    """All but the findings."""
    first, runs = story.runs[0], sort_jobs(story.runs, "JobID")
    states = Counter((shown_state(run) or "ended").lower() for run in runs)
    hours = f"{units.hours(story.usage.allocated / 3600)} GPU-hours"
    title = f"Array {story.id}" if story.kind == "array" else f"All runs of job {story.id}"
    simulated = "  SIMULATED GPUs" if first.source == "demo" else ""
    lines = [f"{terminal.paint(title, 'bold')}  {cut(printable(first.info.name or ''), 30)}{simulated}"]
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    lines += terminal.wrap(
        printable(f"user {printable(first.info.user)}, {units.plural(len(runs), 'run')} ({counts}), {hours}")
    )
    lines += ["", *overall_lines(story.summary, story.usage, terminal, sum(run.gpu_count for run in runs))]
    if story.restart_gpu_hours:
        lines += labelled("Restarts", f"{units.hours(story.restart_gpu_hours)} GPU-hours in runs cut short", terminal)
    if story.outliers:
        named = ", ".join(f"{run.id} at {units.percent(run.summary.mean(UTIL))}" for run in story.outliers)
        lines += labelled("Outliers", named, terminal)
    shown = runs if verbose or len(runs) <= _MOST_TASKS else sort_jobs(runs, "-UnusedHours")[:_MOST_TASKS]
    lines += ["", *list_lines(shown, parse_format(_FORMAT), Layout())]
    if len(shown) < len(runs):
        lines.append(f"These {len(shown)} left the most hours unused; --verbose lists all {len(runs)}.")
    return lines
