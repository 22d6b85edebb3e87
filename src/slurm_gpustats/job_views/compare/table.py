"""The columns and notes of `sgpu compare`."""

from slurm_gpustats.job_views.compare.rows import Check, Difference, Side
from slurm_gpustats.job_views.fields.job_json import jobs_json
from slurm_gpustats.model.metrics import MEMORY, POWER, TEMPERATURE, UTIL
from slurm_gpustats.render.report import Column, Report, cell_text

_HEADLINE = (
    *("elapsed_seconds", "gpu_count", "gpu_hours", "coverage", "idle_seconds.total", "idle_seconds.startup"),
    *(f"{UTIL}.mean", f"{UTIL}.p50", "sm_activity_percent.mean", "tensor_activity_percent.mean", f"{MEMORY}.max"),
    *("memory_activity_percent.mean", f"{POWER}.mean", "energy_joules", f"{TEMPERATURE}.max", "sm_clock_mhz.mean"),
)
_NUMBERS = ("a", "b", "change", "change_percent", "change_points")


def comparison_data(a: Side, b: Side, differences: list[Difference], checks: list[Check]) -> Report:
    """The comparison for programs."""
    rows = [{key: getattr(each, key) for key in ("key", *_NUMBERS)} for each in differences]
    about = {
        "jobs": jobs_json([*a.runs, *b.runs]),
        "checks": [check._asdict() for check in checks],
        "compared": [{"id": side.id, "kind": side.kind, "name": side.name} for side in (a, b)],
    }
    return Report("", [Column("key", "Key"), *(Column(key, key, "") for key in _NUMBERS)], rows, about=about)


def comparison_for_screen(
    a: Side, b: Side, differences: list[Difference], checks: list[Check], verbose: bool
) -> Report:
    has_array = "array" in (a.kind, b.kind)
    shown = [
        {"figure": each.label, "a": cell_text(each.a, each.unit), "b": cell_text(each.b, each.unit)}
        | {"change": _change(each)}
        for each in differences
        if (has_array if each.key == "runs" else verbose or each.key in _HEADLINE)
        and (each.a is not None or each.b is not None)
    ]
    columns = [Column("figure", "Figure"), Column("a", f"A: {a.id}"), Column("b", f"B: {b.id}")]
    notes = ["An array's Elapsed and GPUs are means over its runs. Its hours, idle time and energy are sums."]
    notes = notes if has_array else []
    notes += [
        f"{side.id} overlapped another step, so its hours, idle time and energy leave out the time that they shared."
        for side in (a, b)
        if side.kind == "step" and any(step.overlapped for step in side.runs[0].steps if step.id == side.id)
    ]
    notes += [f"{'FAILED' if check.failed else 'passed'}: {check.condition} ({check.detail})" for check in checks]
    title = f"{a.name or a.id} against {b.name or b.id}"
    return Report(title, [*columns, Column("change", "B against A", "cell")], shown, notes)


def _change(difference: Difference) -> str:
    if difference.change_points is None:
        return cell_text(difference.change_percent, "change")
    points = round(difference.change_points)
    return f"{points:+} point{'' if abs(points) == 1 else 's'}"
