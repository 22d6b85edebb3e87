"""The headline figures of a job, a step or a phase."""

from slurm_gpustats import units
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.metrics import ENERGY, MEMORY, UTIL
from slurm_gpustats.model.runs import Usage


def headline(summary: Figures, usage: Usage) -> dict[str, str]:
    """Returns them as text, by their labels."""
    return {
        "GPU utilisation": units.percent(summary.mean(UTIL)),
        "GPU-hours": units.hours(usage.gpu_hours),
        "Idle GPU-hours": units.hours(usage.idle_gpu_hours),
        "Memory peak": units.size(summary.peak(MEMORY)),
        "Energy": units.energy(summary.numbers.get(ENERGY)),
        "Measured": units.percent(100 * summary.coverage),
    }
