"""How much of the GPU time a sum of energy stands for. Slices, shared cards and unmeasured GPUs add none to it."""

from slurm_gpustats import units
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.metrics import ENERGY, POWER
from slurm_gpustats.model.runs import Usage

# The readings begin a moment after the job, and trail a running one by a poll.
_SLACK_HOURS, _SLACK_SHARE = 15 / 3600, 0.02


def energy_hours(summary: Figures, usage: Usage) -> float:
    """The GPU-hours that the energy of a job, a step or an array is of."""
    return min(summary.seconds(POWER) or usage.measured, usage.allocated) / 3600 if ENERGY in summary.numbers else 0.0


def energy_extent(hours: float, held_hours: float) -> str:
    """What to say beside a sum of energy that is of these hours. It is empty if they are all of those held, or none."""
    if not hours or held_hours - hours <= max(_SLACK_HOURS, _SLACK_SHARE * held_hours):
        return ""
    return f"for {units.hours(hours)} of the {units.hours(held_hours)} GPU-hours held"


def job_energy_extent(summary: Figures, usage: Usage) -> str:
    return energy_extent(energy_hours(summary, usage), usage.allocated / 3600)
