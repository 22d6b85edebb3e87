"""Figures that follow from a credited run. They are here so that no view works one out for itself."""

import time

from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.metrics import ENERGY, MEMORY, POWER
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import ListedRun, Run, Usage


def data_age(run: ListedRun) -> float | None:
    """Returns the seconds since a running job's newest figures, or None for any other job."""
    return max(0.0, time.time() - run.seen) if run.end is None and run.nodes else None


def longest_silence(run: Run) -> float:
    """Returns the seconds since the slowest of a running job's nodes last reported."""
    return max(0.0, time.time() - min((each.seen for each in run.node_runs if not each.ending), default=run.seen))


def memory_now(run: Run) -> float | None:
    """Returns the memory last read on the fullest GPU, which is the one that runs out."""
    gauges = (gpu.figures.gauges.get(MEMORY) for gpu in run.gpus)
    return max((gauge.last for gauge in gauges if gauge and gauge.last is not None), default=None)


def mean_idle_seconds(gpus: list[Gpu]) -> float | None:
    """Returns the mean idle time of those GPUs for which it is known."""
    known = [gpu.figures.idle.total for gpu in gpus if gpu.figures.idle]
    return sum(known) / len(known) if known else None


def energy_hours(summary: Figures, usage: Usage) -> float:
    """Returns the GPU-hours that a job's, a step's or an array's energy covers."""
    return min(summary.seconds(POWER) or usage.measured, usage.allocated) / 3600 if ENERGY in summary.numbers else 0.0


def time_in_no_phase(run: Run) -> tuple[float, float]:
    """Returns the seconds before the first mark, and the GPU-seconds after it that are in no phase."""
    first = min((phase.start for phase in run.phases if phase.start is not None), default=None)
    before = max(0.0, first - run.start) if first and run.start else 0.0
    in_phases = sum(phase.usage.allocated for phase in run.phases)
    return before, run.usage.allocated - in_phases - before * sum(gpu.share for gpu in run.gpus)
