"""The parts of a page about a report."""

from typing import Any

from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.views.html import page
from slurm_gpustats.views.report_table import Report, Row, value_at

_MOST_BARS = 30


def report_parts(report: Report) -> list[str]:
    figure = _figure(report) if report.rows else None
    return [page.heading(report.title, report.notes), *([page.chart(figure)] if figure else []), page.table(report)]


def _figure(report: Report) -> page.Figure | None:
    """Returns the chart that suits the report's rows, if there is one."""
    first, rows = report.rows[0], report.rows[:_MOST_BARS]
    if "hours" in first:
        return _hourly(report.rows)
    naming = [column.key for column in report.columns[:2] if column.unit == "text"]
    names = [page.text(" ".join(str(row[key]) for key in naming)) for row in rows]
    if "unused_gpu_hours" in first:
        parts = [_split_hours(row) for row in rows]
        colors = {
            "idle": "#e08a1e",
            "between kernels": "#b9d3ec",
            "kernels running": "#2a78c2",
            "unmeasured": "#c9ced4",
        }
        return _bars(
            names, "GPU-hours", [(name, [p[i] for p in parts], c) for i, (name, c) in enumerate(colors.items())]
        )
    if isinstance(first.get(UTIL), dict):
        return _bars(names, "Utilisation, %", [("mean", [value_at(row, f"{UTIL}.mean") for row in rows], "#2a78c2")])
    return None


def _split_hours(row: Row) -> list[float]:
    """Divides a row's GPU-hours into idle, between kernels, kernels running and unmeasured."""
    idle, unused = row["idle_gpu_hours"] or 0.0, row["unused_gpu_hours"] or 0.0
    return [idle, unused - idle, row["measured_gpu_hours"] - unused, row["unmeasured_gpu_hours"]]


def _bars(names: list[str], unit: str, series: list[tuple[str, list[Any], str]]) -> page.Figure:
    data = [
        {"type": "bar", "orientation": "h", "name": name, "y": names, "x": values, "marker": {"color": color}}
        for name, values, color in series
    ]
    axes = {
        "xaxis": {"title": {"text": unit}},
        "yaxis": {"autorange": "reversed", "type": "category", "automargin": True},
    }
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
    return {"data": data, "layout": {"barmode": "stack", "height": 130 + 26 * len(names), "legend": legend, **axes}}


def _hourly(rows: list[Row]) -> page.Figure:
    data = [
        {"mode": "lines+markers", "name": f"{page.text(row['cluster'])}: {name}"}
        | {"x": [hour["hour"][:19] for hour in row["hours"]], "y": values}
        for row in rows
        for name, values in (
            ("utilisation", [hour[UTIL] for hour in row["hours"]]),
            ("GPUs held", [100 * hour["held_gpus"] / row["gpus"] for hour in row["hours"]]),
        )
    ]
    return {"data": data, "layout": {"height": 360, "yaxis": {"title": {"text": "%"}, "range": [0, 103]}}}
