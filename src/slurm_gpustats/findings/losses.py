"""A run's lost GPU time, with one cause for each second."""

from typing import NamedTuple

from slurm_gpustats.findings import decide
from slurm_gpustats.findings.gpu_time import judged_gpu_times
from slurm_gpustats.findings.hangs import find_hang
from slurm_gpustats.findings.sizing import no_cards
from slurm_gpustats.model.finding import IDLE_CODES, LOSS_CAUSES, OTHER_CAUSE, Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings

_POOLED_TASKS = 10  # a task's short losses add up over its array, so they are named sooner


class Loss(NamedTuple):
    """Seconds of a whole card."""

    idle: float
    working: float
    """What was lost while the GPUs were not idle: to underuse, pauses, waiting or a hang."""


def losses_of(run: Run, settings: FindingSettings) -> dict[str, Loss]:
    """The idle parts add up to the run's idle time. What no finding names of it has the cause "other"."""
    pooled = settings
    if run.info.array_job_id is not None:
        pooled = settings._replace(
            min_idle_seconds=settings.min_idle_seconds / _POOLED_TASKS,
            min_working_seconds=settings.min_working_seconds / _POOLED_TASKS,
        )
    found = [
        each for each in decide(run, settings, no_cards, pooled) if each.gpu_hours > 0 and each.code in LOSS_CAUSES
    ]
    losses = {}
    for finding in found:
        working = 3600 * min(finding.gpu_hours, _working_hours(finding, run, pooled))
        losses[finding.code] = Loss(3600 * finding.gpu_hours - working, working)
    # Findings count by the nodes' clocks, and the run's hours by Slurm's whole seconds.
    usage, named_idle, named_working = run.usage, *(sum(each[part] for each in losses.values()) for part in (0, 1))
    idle_scale = min(1.0, usage.idle / named_idle) if named_idle else 0.0
    working_scale = min(1.0, max(0.0, usage.measured - usage.idle) / named_working) if named_working else 0.0
    scaled = {code: Loss(each.idle * idle_scale, each.working * working_scale) for code, each in losses.items()}
    return scaled | {OTHER_CAUSE: Loss(max(0.0, usage.idle - named_idle), 0.0)}


def _working_hours(finding: Finding, run: Run, settings: FindingSettings) -> float:
    if finding.code == "stalls":
        return sum(each.hours(each.paused) for each in judged_gpu_times(run, settings))
    if finding.code == "possible_hang":
        hang = find_hang(run, judged_gpu_times(run, settings), settings)
        return hang.busy_hours if hang else 0.0
    return 0.0 if finding.code in (*IDLE_CODES, "unused_gpus", "spare_gpus") else finding.gpu_hours
