"""The kinds of chart that reports draw, as Plotly's figures. The page escapes their labels."""

from collections import Counter
from typing import Any

from slurm_gpustats.batches import grouped
from slurm_gpustats.render.finding_words import cause_title
from slurm_gpustats.render.report import Report, Row

Figure = dict[str, Any]
Series = tuple[str, list[Any], dict[str, Any]]
"""Its name, its values and Plotly's marker for it."""
BLUE, ORANGE, GREY, RED = "#2a78c2", "#e08a1e", "#aab3bd", "#c8372d"
LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
_MOST_BARS = 30


def first_rows(report: Report, measured: str | None = None, columns: int = 2) -> tuple[list[str], list[Row]]:
    """Returns the names of as many rows as a chart has room for, and those rows.

    A row's name is the text in its first columns. It says so if the row's `measured` figure is unknown.
    """
    rows, naming = report.rows[:_MOST_BARS], [each for each in report.columns[:columns] if each.unit == "text"]
    names, times = [], Counter[str]()
    for row in rows:
        values = ((each, row.get(each.key)) for each in naming)
        name = " ".join(cause_title(each.key, value) or str(value or each.unknown) for each, value in values)
        name += f" ({row['part']})" if row.get("part") else ""
        times[name] += 1  # Plotly would pile up the bars of one name
        name += f" ({times[name]})" if times[name] > 1 else ""
        names.append(name + (" (not measured)" if measured and row[measured] is None else ""))
    return names, rows


def saying_what_is_cut(figure: Figure, rows: int) -> Figure:
    """Makes a chart of `first_rows` say so, if the table has more."""
    first: Figure = next(iter(figure["data"]), {})
    if first.get("orientation") != "h" or not len(first["y"]) == _MOST_BARS < rows:
        return figure
    unit = figure["layout"]["xaxis"]["title"]["text"]
    axis = {"title": {"text": f"{unit}: the first {_MOST_BARS} of {rows:,} rows"}}
    return figure | {"layout": figure["layout"] | {"xaxis": axis}}


def series(name: str, rows: list[Row], key: str, color: str = BLUE) -> Series:
    """Returns one figure of each row."""
    return name, [row[key] for row in rows], {"color": color}


def by_period(rows: list[Row], period: str) -> dict[str, list[Row]]:
    """Groups the rows by their day, week or month, the earliest first."""
    return grouped(sorted(rows, key=lambda row: row[period]), lambda row: row[period])


def period_names(groups: dict[str, list[Row]]) -> list[str]:
    """Returns the labels for the groups of `by_period`, which mark a part of a week or month."""
    return [f"{name} (part)" if rows[0].get("part") else name for name, rows in groups.items()]


def period_axis(period: str) -> dict[str, Any]:
    """Returns the axis for `period_names`."""
    return {"type": "date" if period == "day" else "category", "automargin": True}


def total(rows: list[Row], key: str) -> float:
    """Adds up what is known of one figure."""
    return sum(row[key] or 0.0 for row in rows)


def line(name: str, x: Any, y: Any) -> dict[str, Any]:
    """Returns one line for `lines`."""
    return {"mode": "lines+markers", "name": name, "x": x, "y": y}


def lines(data: list[dict[str, Any]], height: int = 340, **layout: Any) -> Figure:
    """Draws lines. `layout` has Plotly's settings, such as those of the axes."""
    return {"data": data, "layout": {"height": height, "legend": LEGEND, **layout}}


def bars(names: list[str], unit: str, parts: list[Series], is_stacked: bool = True) -> Figure:
    """Draws a horizontal bar for each name. Its parts are stacked, or else side by side."""
    data = [
        {"type": "bar", "orientation": "h", "name": name, "y": names, "x": values, "marker": marker}
        for name, values, marker in parts
    ]
    axes = {
        "xaxis": {"title": {"text": unit}},
        "yaxis": {"autorange": "reversed", "type": "category", "automargin": True},
    }
    height = 150 + len(names) * (26 if is_stacked else 14 * len(parts) + 10)
    layout = {"barmode": "stack" if is_stacked else "group", "height": height, "legend": LEGEND, "showlegend": True}
    return {"data": data, "layout": layout | axes}
