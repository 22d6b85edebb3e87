"""The chart that suits a report's rows. It draws what the report ranks by."""

from collections import Counter
from typing import Any

from slurm_gpustats.model.finding import LOSS_CAUSES
from slurm_gpustats.model.queue import FIT_GIB
from slurm_gpustats.render.html import page
from slurm_gpustats.render.report import Report, Row
from slurm_gpustats.reports.periods import PERIODS

_MOST_BARS = 30
_BLUE, _ORANGE, _GREY, _RED = "#2a78c2", "#e08a1e", "#aab3bd", "#c8372d"
# Warm colours for idle time, and cool ones for GPUs that worked poorly.
_CAUSE_COLORS = (
    *("#b2341f", "#e0661e", "#f09b4a", "#e8c04d", "#c98a2b", "#8f5a2a", "#d98fa0"),
    *("#2a78c2", "#1f4e8c", "#52b3c9", "#2e8b78", "#8fb4e0", "#7a6bc4", "#a0429c", _GREY),
)
_LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
_UNMEASURED = {"color": _GREY, "opacity": 0.6, "pattern": {"shape": "/"}}
Series = tuple[str, list[Any], dict[str, Any]]


def report_figure(report: Report) -> page.Figure | None:
    first, rows = report.rows[0], report.rows[:_MOST_BARS]
    if "hours" in first:
        return _hourly(report.rows)
    if period := next((name for name in PERIODS if name in first), None):
        return _demand_over_time(report.rows, period) if "held_gpus" in first else over_time(report.rows, period)
    naming = [
        column
        for column in report.columns[:2]
        if column.unit == "text" and column.key != "mode" and (column.key != "cause" or "jobs" not in first)
    ]
    names = [page.text(" ".join(str(row.get(each.key) or each.unknown) for each in naming)) for row in rows]
    is_unknown = (row.get("lost_gpu_hours", 0) is None or row.get("busy_percent", 0) is None for row in rows)
    names = [f"{name} (not measured)" if unknown else name for name, unknown in zip(names, is_unknown, strict=True)]
    if "lost_by_cause" in first:
        return _bars(names, "Lost GPU-hours", _by_cause([[row] for row in rows]))
    if "lost_gpu_hours" in first:
        return _bars(names, "Lost GPU-hours", [_series("lost", rows, "lost_gpu_hours", _ORANGE)])
    if "held_gpus" in first:
        return _bars(names, "GPUs, on average", _demand([[row] for row in rows]), is_stacked=False)
    if "job_size" in first:
        return _fits([row for row in report.rows if row["job_size"] == "all"])
    if "held_percent" in first:
        series = [
            _series("held", rows, "held_percent", _GREY),
            _series("running a kernel", rows, "busy_percent", _BLUE),
        ]
        return _bars(names, "% of the GPUs' time", series, is_stacked=False)
    if "problems" in first:
        hit = [len(row["jobs"]) for row in rows]
        return _bars(names, "Jobs hit", [("jobs", hit, {"color": _ORANGE})])
    if "snoozes" in first:
        return _bars(names, "Hours snoozed", [_series("snoozed", rows, "snoozed_hours", _BLUE)])
    if "action" in first:
        counts = Counter(row["action"] for row in report.rows)
        return _bars(list(counts), "Actions", [("actions", list(counts.values()), {"color": _BLUE})])
    return None


def over_time(rows: list[Row], period: str, height: int = 340) -> page.Figure:
    """The hours held in each period: those lost by cause, the rest, and those that were not measured."""
    groups = _by_period(rows, period)
    series = _by_cause(list(groups.values()))
    if rows and "gpu_hours" in rows[0]:
        kept = [_sum(its, "measured_gpu_hours") - _sum(its, "lost_gpu_hours") for its in groups.values()]
        series.append(("not lost", kept, {"color": "#cfdcea"}))
        if any(unmeasured := [_sum(its, "unmeasured_gpu_hours") for its in groups.values()]):
            series.append(("not measured", unmeasured, _UNMEASURED))
    data = [
        {"type": "bar", "name": name, "x": list(groups), "y": values, "marker": marker}
        for name, values, marker in series
    ]
    axes = {"xaxis": {"type": "category" if period == "month" else "date"}, "yaxis": {"title": {"text": "GPU-hours"}}}
    return {"data": data, "layout": {"barmode": "stack", "height": height, "legend": _LEGEND, **axes}}


def _by_period(rows: list[Row], period: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row[period]):
        groups.setdefault(row[period], []).append(row)
    return groups


def _by_cause(groups: list[list[Row]]) -> list[Series]:
    def hours(row: Row, cause: str) -> float:
        by_cause = row.get("lost_by_cause") or {row["cause"]: row["lost_gpu_hours"]}
        return by_cause.get(cause) or 0.0

    series = (
        (cause, [sum(hours(row, cause) for row in rows) for rows in groups], {"color": color})
        for cause, color in zip(LOSS_CAUSES, _CAUSE_COLORS, strict=True)
    )
    return [each for each in series if any(each[1])]


def _demand(groups: list[list[Row]]) -> list[Series]:
    parts = {"held": _BLUE, "idle": _ORANGE, "free": _GREY, "waited_for": _RED}
    return [
        (
            {"idle": "held but idle", "free": "unheld"}.get(key, key.replace("_", " ")),
            [None if all(row[f"{key}_gpus"] is None for row in rows) else _sum(rows, f"{key}_gpus") for rows in groups],
            {"color": color},
        )
        for key, color in parts.items()
    ]


def _demand_over_time(rows: list[Row], period: str) -> page.Figure:
    groups = _by_period(rows, period)
    data = [
        {"mode": "lines+markers", "name": name, "x": list(groups), "y": values, "marker": marker}
        for name, values, marker in _demand(list(groups.values()))
    ]
    axis = {"title": {"text": "GPUs, on average"}, "rangemode": "tozero"}
    return {"data": data, "layout": {"height": 340, "legend": _LEGEND, "yaxis": axis}}


def _fits(rows: list[Row]) -> page.Figure:
    data = [
        {"mode": "lines+markers", "name": page.text(row["model"]), "x": FIT_GIB}
        | {"y": [row[f"fits_{gib}_gib_percent"] for gib in FIT_GIB]}
        for row in rows
    ]
    axes = {"xaxis": {"title": {"text": "GPU memory, GiB"}, "tickvals": FIT_GIB}}
    axes["yaxis"] = {"title": {"text": "% of GPU-hours that would fit"}, "range": (0, 103)}
    return {"data": data, "layout": {"height": 340, "legend": _LEGEND, "showlegend": True, **axes}}


def _series(name: str, rows: list[Row], key: str, color: str) -> Series:
    return name, [row[key] for row in rows], {"color": color}


def _sum(rows: list[Row], key: str) -> float:
    return sum(row[key] or 0.0 for row in rows)


def _bars(names: list[str], unit: str, series: list[Series], is_stacked: bool = True) -> page.Figure:
    data = [
        {"type": "bar", "orientation": "h", "name": name, "y": names, "x": values, "marker": marker}
        for name, values, marker in series
    ]
    axes = {
        "xaxis": {"title": {"text": unit}},
        "yaxis": {"autorange": "reversed", "type": "category", "automargin": True},
    }
    height = 150 + len(names) * (26 if is_stacked else 14 * len(series) + 10)
    layout = {"barmode": "stack" if is_stacked else "group", "height": height, "legend": _LEGEND, "showlegend": True}
    return {"data": data, "layout": layout | axes}


def _hourly(rows: list[Row]) -> page.Figure:
    """Both lines are shares of all the cluster's GPUs, so the work can never be drawn above what was held."""
    data = [
        {"mode": "lines+markers", "name": f"{page.text(row['cluster'])}: {name}"}
        | {"x": [hour["hour"][:19] for hour in row["hours"]]}
        | {"y": [hour[key] and 100 * hour[key] / row["gpus"] for hour in row["hours"]]}
        for row in rows
        for name, key in (("held", "held_gpus"), ("running a kernel", "busy_gpus"))
    ]
    axis = {"title": {"text": "% of all GPUs"}, "range": [0, 103]}
    return {"data": data, "layout": {"height": 360, "legend": _LEGEND, "yaxis": axis}}
