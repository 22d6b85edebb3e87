"""A step or a phase as a row of a list, so that it has the same fields as a job."""

from collections.abc import Sequence
from typing import Any

from slurm_gpustats.findings.loss_segments import is_about
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run, RunRow, Segment
from slurm_gpustats.slurm import hostlist

# Slurm's facts about the whole job, which would mislead on a step's row.
_JOBS_OWN = (
    *("exit_code", "time_limit_seconds", "suspended_seconds", "node_count", "alloc_tres", "submit", "eligible"),
    *("req_tres", "req_mem", "max_rss_bytes", "total_cpu_seconds", "resizes", "steps"),
)


class StepRow(RunRow):
    """A step in the shape of a run, so that every field can read it."""

    step: Segment

    @property
    def id(self) -> str:
        return self.step.id or self.step.name

    @property
    def elapsed(self) -> float | None:
        return self.step.elapsed


def step_row(run: Run, step: Segment, findings: Sequence[Finding] = ()) -> StepRow:
    """Returns the step's row. Its finding is the first of the job's `findings` that names it."""
    is_judged = run.finding not in (None, "incomplete_data") and step.has_known_gpus
    finding = next((each.code for each in findings if is_about(each, step)), "none" if is_judged else None)
    unknown: dict[str, Any] = dict.fromkeys(_JOBS_OWN)
    info = run.info._replace(name=step.name, state=step.state, **unknown)
    nodes = hostlist.compress(dict.fromkeys(gpu.node for gpu in step.gpus if gpu.node)) or None
    model = run.model if any(gpu.model == run.model for gpu in step.gpus) else step.gpus[0].model if step.gpus else None
    times = step.start, step.end or run.end, step.end or run.seen
    gpus = len(step.gpus), model, nodes
    row = StepRow(run.run_id, run.source, info, *times, *gpus, summary=step.summary, usage=step.usage, finding=finding)
    row.step = step
    return row
