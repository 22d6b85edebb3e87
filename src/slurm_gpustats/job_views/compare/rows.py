"""Two runs, arrays or steps side by side, and conditions on how they differ."""

import operator
import re
from typing import Literal, NamedTuple

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.job_views.fields.step_rows import step_row
from slurm_gpustats.job_views.fields.table import rows_of
from slurm_gpustats.model.figures import Figures, Idle
from slurm_gpustats.model.metrics import CATALOGUE
from slurm_gpustats.model.runs import Run, Segment, Usage

_CONDITION = re.compile(r"\s*([\w.]+)\s*(<=|>=|<|>)\s*([+-]?)(\d+(?:\.\d+)?(?:e\d+)?)\s*(%?)\s*")
_TOTALS = ("elapsed", "gpu_count", "gpu_hours")
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Side(NamedTuple):
    """What is compared. An array's `elapsed` and `gpu_count` are means over its runs."""

    id: str
    kind: Literal["run", "array", "step"]
    name: str | None
    runs: list[Run]
    elapsed: float | None
    gpu_count: float | None
    gpu_hours: float | None
    summary: Figures


class Difference(NamedTuple):
    """One figure of A and B."""

    key: str
    label: str
    unit: str
    a: float | None
    b: float | None

    @property
    def change(self) -> float | None:
        return None if self.a is None or self.b is None else self.b - self.a

    @property
    def change_percent(self) -> float | None:
        return 100 * self.change / self.a if self.change is not None and self.a else None

    @property
    def change_points(self) -> float | None:
        """The change of a percentage, in percentage points. None for any other figure."""
        factor = {"%": 1, "ratio": 100}.get(self.unit)
        return None if factor is None or self.change is None else factor * self.change


class Check(NamedTuple):
    """The result of one --fail-if condition."""

    condition: str
    failed: bool
    detail: str


def side_of_run(run: Run) -> Side:
    return Side(run.id, "run", run.info.name, [run], summary=run.summary, **rows_of([run], _TOTALS)[0])


def side_of_step(run: Run, step: Segment) -> Side:
    [totals] = rows_of([step_row(run, step)], _TOTALS)
    return Side(step.id or run.id, "step", step.name, [run], summary=step.summary, **totals)


def side_of_array(array_id: str, runs: list[Run], summary: Figures, usage: Usage) -> Side:
    started = [(run.elapsed, run.gpu_count) for run in runs if run.elapsed is not None]
    elapsed, count = (sum(values) / len(started) for values in zip(*started, strict=True)) if started else (None, None)
    return Side(array_id, "array", runs[0].info.name, runs, elapsed, count, usage.gpu_hours, summary)


def differences(a: Side, b: Side) -> list[Difference]:
    pairs = zip(_values(a), _values(b), strict=True)
    return [Difference(key, label, unit, of_a, of_b) for (key, label, unit, of_a), (*_, of_b) in pairs]


def check(condition: str, rows: list[Difference]) -> Check:
    """Tests a --fail-if condition. The check fails if the condition holds, or if its figure is unknown.

    KEY<-10% holds if B is more than a tenth under A; KEY<-10, if B is more than 10 units under A; and KEY<10, if B
    itself is under 10.
    """
    parts = _CONDITION.fullmatch(condition)
    if not parts:
        raise InputError(f"--fail-if {condition!r} is not a condition; write it like 'gpu_util_percent.mean<-10%'")
    key, comparison, sign, digits, relative = parts.groups()
    by_key = {row.key: row for row in rows}
    row = by_key.get(key) or by_key.get(f"{key}.mean") or by_key.get(f"{key}.total")
    if row is None:
        raise InputError(f"--fail-if names the unknown figure {key}{suggestion(key, list(by_key))}")
    value = row.change if sign or relative else row.b
    if value is None:  # a test that cannot be made must not pass
        return Check(condition, True, f"{row.key} is not known for both runs")
    if relative and value:
        value = value * float("inf") if row.change_percent is None else row.change_percent
    detail = f"it changed by {value:+.4g}{relative}" if sign or relative else f"it is {value:.4g}"
    return Check(condition, _OPERATORS[comparison](value, float(sign + digits)), detail)


def _values(side: Side) -> list[tuple[str, str, str, float | None]]:
    summary, idle = side.summary, side.summary.idle
    values: list[tuple[str, str, str, float | None]] = [
        ("elapsed_seconds", "Elapsed", "s", side.elapsed),
        ("gpu_count", "GPUs", "", side.gpu_count),
        ("gpu_hours", "GPU-hours", "h", side.gpu_hours),
        ("coverage", "Coverage", "ratio", summary.coverage),
    ]
    for phase in ("total", *Idle._fields):
        values.append((f"idle_seconds.{phase}", f"Idle time, {phase}", "s", idle and getattr(idle, phase)))
    for metric in CATALOGUE:
        if metric.kind != "gauge":
            values.append((metric.key, metric.label, metric.unit, summary.numbers.get(metric.key)))
            continue
        gauge = summary.gauges.get(metric.key)
        for part in metric.statistics:
            values.append(
                (f"{metric.key}.{part}", f"{metric.label}, {part}", metric.unit, gauge and getattr(gauge, part))
            )
    return [*values, ("runs", "Runs", "", len(side.runs))]
