"""Says when energy covers only part of the GPU time. Slices, shared cards and unmeasured GPUs add no energy."""

from slurm_gpustats import units
from slurm_gpustats.accounting.run_figures import energy_hours
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.runs import Usage

# The readings begin a moment after the job, and trail a running one by a poll.
_SLACK_HOURS, _SLACK_SHARE = 15 / 3600, 0.02


def energy_extent(hours: float, held_hours: float) -> str:
    """Returns a remark for energy that covers only some of the hours held, and else an empty text."""
    if not hours or held_hours - hours <= max(_SLACK_HOURS, _SLACK_SHARE * held_hours):
        return ""
    return f"for {units.hours(hours)} of the {units.hours(held_hours)} GPU-hours held"


def job_energy_extent(summary: Figures, usage: Usage) -> str:
    return energy_extent(energy_hours(summary, usage), usage.gpu_hours)
