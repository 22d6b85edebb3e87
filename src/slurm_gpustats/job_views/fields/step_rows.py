"""Steps as rows of a list, each after its job as in sacct."""

import re
from collections.abc import Sequence
from typing import Any

from slurm_gpustats.findings.loss_segments import is_about
from slurm_gpustats.job_views.fields.table import DEFAULT_FORMAT, Field, Values, parse_format
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import ListedRun, Run, RunRow, Segment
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
    """`findings` are the job's. The step's own is the first that names it."""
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


def for_steps(field: Field) -> Field:
    """The field, unknown for a step whose GPUs are not known, where it would otherwise count none."""
    if not (field.key in ("gpu_count", "coverage") or field.key.endswith("gpu_hours")):
        return field

    def values(rows: Sequence[ListedRun]) -> list[Any]:
        known = [not isinstance(row, StepRow) or row.step.has_known_gpus for row in rows]
        return [value if is_known else None for value, is_known in zip(field.values(rows), known, strict=True)]

    return field._replace(values=values)


def parse_step_format(text: str) -> list[Field]:
    """Parses --format for a list with steps, which has two more fields."""
    own = {field.key: field for field in _STEP_FIELDS}
    items = re.findall(r"[^,\s]+", f"{DEFAULT_FORMAT},{text[1:]}" if text.startswith("+") else text) or [","]
    parsed = ([own[item.lower()]] if item.lower() in own else parse_format(item.lstrip("+") or ",") for item in items)
    return [field for fields in parsed for field in fields]


def default_step_fields(rows: Sequence[ListedRun], for_programs: bool) -> list[Field]:
    """A list's usual fields and then the steps' own, which people get only where they say something."""
    steps = [row.step for row in rows if isinstance(row, StepRow)]
    says_something = (any(step.times > 1 for step in steps), any(step.overlapped for step in steps))
    own = [field for field, is_news in zip(_STEP_FIELDS, says_something, strict=True) if is_news or for_programs]
    return parse_format(DEFAULT_FORMAT) + own


def _of_steps(name: str) -> Values:
    return lambda rows: [getattr(row.step, name) if isinstance(row, StepRow) else None for row in rows]


_STEP_FIELDS = (
    Field("Count", "count", "", _of_steps("times")),
    Field("Overlapped", "overlapped", "text", _of_steps("overlapped"), show=lambda value: "yes" if value else "no"),
)
