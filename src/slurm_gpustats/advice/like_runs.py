"""Which of a user's runs tell what the next one will need."""

from slurm_gpustats.findings.gpu_time import judged_gpu_times
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import ListedRun, Run
from slurm_gpustats.settings.site import FindingSettings

MOST_LIKE_RUNS = 20
# Slurm's names for a job that was given none. They say nothing about its work.
_DEFAULT_NAMES = frozenset({"wrap", "sbatch", "bash", "sh", "zsh", "python", "python3", "interactive"})


def has_own_name(run: ListedRun) -> bool:
    return bool(run.info.name) and run.info.name not in _DEFAULT_NAMES


def working_gpus(run: Run, settings: FindingSettings) -> list[Gpu]:
    """The GPUs that the run needed. One that was not measured well enough counts as needed."""
    unused = {each.gpu.label for each in judged_gpu_times(run, settings) if each.is_unused(settings)}
    return [gpu for gpu in run.gpus if gpu.label not in unused]


def like_runs(run: Run, named_alike: list[Run], settings: FindingSettings) -> list[Run]:
    """The run itself, and those with its name that have ended, and held or used as many GPUs."""
    working = len(working_gpus(run, settings))
    return [run] + [
        other
        for other in named_alike
        if other.run_id != run.run_id and other.info.is_final and not other.info.is_interactive
        if other.info.het_offset == run.info.het_offset
        if other.gpu_count == run.gpu_count or len(working_gpus(other, settings)) == working > 0
    ]
