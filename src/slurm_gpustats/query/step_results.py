"""The result of asking for steps, such as 7.1: each with the run that it is part of."""

from typing import NamedTuple

from slurm_gpustats.accounting.steps import steps_labelled
from slurm_gpustats.findings.loss_segments import is_about
from slurm_gpustats.model.filters import StepRef
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run, Segment
from slurm_gpustats.query.job_results import JobResult, JobResults


class StepResult(NamedTuple):
    run: Run
    label: str
    """What was asked for: the part of the id after the dot."""
    step: Segment | None
    """None if the run has no such step."""
    findings: list[Finding] = []
    """Those of the job's findings that name it."""

    @property
    def id(self) -> str:
        return f"{self.run.id}.{self.label}"


def asking_for_steps(results: JobResults, named: list[StepRef]) -> JobResults:
    """Turns the results of these ids' jobs into one for each id, which says what step it names."""
    found = [job for job in dict.fromkeys(ref.job for ref in named) if job not in results.missing]
    by_job = dict(zip(found, results.jobs, strict=True))
    return results._replace(jobs=[by_job[ref.job]._replace(step=ref.step) for ref in named if ref.job in by_job])


def step_results(job: JobResult) -> list[StepResult]:
    """The step that was asked for, in each of a job's runs. A summed step gives each sum that spans it."""
    results, label = [], job.step or ""
    for run, findings in job.runs:
        steps = steps_labelled(run, label)
        named = [StepResult(run, label, step, [each for each in findings if is_about(each, step)]) for step in steps]
        results += named or [StepResult(run, label, None)]
    return results
