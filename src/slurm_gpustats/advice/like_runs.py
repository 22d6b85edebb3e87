"""Which of a user's runs tell what the next one will need."""

import re

from slurm_gpustats.findings.gpu_time import judged_gpu_times, used_of
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import ListedRun, Run
from slurm_gpustats.settings.site import FindingSettings

REMEMBERED_RUNS = 200
"""How many like runs tell what memory and time are needed."""
ANY = "\0"
"""Stands for a counter or a hash in a name. No stored name has this character."""
# What Slurm and other tools call a job that was given no name. These say nothing about its work.
_DEFAULT_NAME = re.compile(
    r"wrap|sbatch|srun|allocation|interactive|stdin|(ba|z|t?c)?sh|python[\d.]*|torchrun|accelerate|apptainer"
    r"|singularity|submitit|dask-worker|batchtools|clustermq|parsl\..*|[\W_]*",
    re.IGNORECASE,
)
# Digits that are part of a word, as in resnet50 or llama-7b, name the work and are no counter.
_COUNTER_OR_HASH = re.compile(
    r"(?<=_\().*(?=\)$)"  # Nextflow's tag, as in nf-ALIGN_(sample_a)
    r"|(?<![a-z0-9])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*[0-9])[0-9a-f]{6,}|[0-9]+"
    r"|(?:run|job|task|seed|fold|trial|rep|part|chunk|sample)[0-9]+)(?![a-z0-9])",
    re.IGNORECASE,
)


def name_pattern(info: JobInfo) -> str:
    """Returns the job's name, with ANY in place of each counter or hash."""
    return _COUNTER_OR_HASH.sub(ANY, info.name or "")


def kind_of_work(info: JobInfo) -> str | None:
    """Returns what like runs have in common, or None if the job's name says nothing about its work."""
    pattern = name_pattern(info)
    if pattern == ANY and (info.comment or "").startswith("rule_"):
        # Snakemake names all jobs of a workflow by one UUID, and puts the rule in the comment.
        return (info.comment or "").partition("_wildcards_")[0]
    return None if any(map(_DEFAULT_NAME.fullmatch, (pattern, info.name or ""))) else pattern


def working_gpus(run: Run, settings: FindingSettings) -> list[Gpu]:
    """The GPUs that the run needed. One that was not measured well enough counts as needed."""
    judged = judged_gpu_times(run, settings)
    unused = {each.gpu.label for each in judged} - {each.gpu.label for each in used_of(judged, settings)}
    return [gpu for gpu in run.gpus if gpu.label not in unused]


def is_like(run: Run, other: ListedRun, settings: FindingSettings) -> bool:
    """Whether another run of the same kind of work has ended, and held or used as many GPUs."""
    if not other.info.is_final or other.info.is_interactive or other.info.het_offset != run.info.het_offset:
        return False
    if other.gpu_count == run.gpu_count:
        return True
    return isinstance(other, Run) and len(working_gpus(other, settings)) == len(working_gpus(run, settings)) > 0
