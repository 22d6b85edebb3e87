"""A report's rows as text, CSV and JSON."""

from typing import Any, NamedTuple

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model import units
from slurm_gpustats.views.table import Layout, TextColumn, aligned, as_csv, parsable
from slurm_gpustats.views.terminal import Terminal, printable

Row = dict[str, Any]


class Column(NamedTuple):
    key: str
    """The row's key. A dotted one, such as power_watts.mean, names a value in a nested dict."""
    title: str
    unit: str = "text"
    widest: int | None = None
    wraps: bool = False
    """Whether long text continues on further lines. Only the last column can wrap."""


class Report(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = []
    about: Row = {}
    """What the JSON has beside its rows."""


def value_at(row: Row, key: str) -> Any:
    if key in row:
        return row[key]
    outer, _, inner = key.partition(".")
    return (row.get(outer) or {}).get(inner)


def cell_text(value: Any, unit: str) -> str:
    if value is None:
        return units.UNKNOWN
    if unit == "text":
        return printable(_joined(value)) or "none"
    if unit == "time":  # ISO 8601, in the local time zone
        return str(value)[:16].replace("T", " ")
    if unit == "cell":  # already formatted, and aligned as a number is
        return str(value)
    if unit in ("change", "points"):
        return f"{value:+z.0f}{'%' if unit == 'change' else ''}"
    if unit == "decimal":
        return units.hours(value)
    return units.percent(100 * value) if unit == "ratio" else units.quantity(value, unit)


def report_lines(report: Report, terminal: Terminal, layout: Layout) -> list[str]:
    values = [[value_at(row, column.key) for row in report.rows] for column in report.columns]
    if layout.parsable:
        flat = [[_joined(v) if isinstance(v, list | dict) else v for v in column] for column in values]
        return parsable([column.title for column in report.columns], flat, layout)
    columns = []
    for column, its_values in zip(report.columns, values, strict=True):
        cells = [cell_text(value, column.unit) for value in its_values]
        too_wide = column.widest and any(len(cell) > column.widest for cell in cells)
        columns.append(TextColumn(column.title, cells, column.unit == "text", column.widest if too_wide else None))
    table = aligned(columns, layout.header)
    if report.columns[-1].wraps:
        indent = len(table[0]) - max(map(len, (columns[-1].title, *columns[-1].cells))) if table else 0
        table = [part for line in table for part in _wrapped(line, indent, terminal)]
    if not layout.header:
        return table
    notes = [line for note in report.notes for line in terminal.wrap(printable(note))]
    body = table if report.rows else ["Nothing to report."]
    return [terminal.paint(printable(report.title), "bold"), "", *body, *([""] if notes else []), *notes]


def report_csv(report: Report, header: bool = True) -> str:
    rows = [flattened(row) for row in report.rows]
    keys = list(dict.fromkeys(key for row in rows for key in row)) or [column.key for column in report.columns]
    return as_csv(keys, [[row.get(key) for row in rows] for key in keys], header)


def flattened(row: Row, prefix: str = "") -> Row:
    """Objects become dotted keys. Lists of objects, which CSV cannot hold, are left out."""
    flat: Row = {}
    for key, value in row.items():
        if isinstance(value, dict) and key != "xids":
            flat |= flattened(value, f"{prefix}{key}.")
        elif not (isinstance(value, list) and value and isinstance(value[0], dict)):
            flat[prefix + key] = _joined(value) if isinstance(value, list | dict) else value
    return flat


def sorted_report(report: Report, order: str) -> Report:
    """Sorts the rows by a --sort list of column keys or titles. Unknown values come last."""
    rows = report.rows
    keys = {spelling.lower(): column.key for column in report.columns for spelling in (column.key, column.title)}
    for name in reversed(order.split(",")):
        key = keys.get(name.lstrip("+-").lower())
        if key is None:
            raise InputError(f"this report has no column {name!r}{suggestion(name, list(keys))}")
        known = [(value, row) for row in rows if (value := value_at(row, key)) is not None]
        known.sort(key=lambda pair: len(pair[0]) if isinstance(pair[0], dict) else pair[0], reverse=name[0] == "-")
        rows = [row for _, row in known] + [row for row in rows if value_at(row, key) is None]
    return report._replace(rows=rows)


def _wrapped(line: str, indent: int, terminal: Terminal) -> list[str]:
    if not line.strip("- "):
        return [line[: terminal.width]]
    # There is always room for a UUID on one line.
    return terminal._replace(width=max(terminal.width, indent + 40)).wrap(line[indent:], " " * indent, line[:indent])


def _joined(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}x{count['count'] if isinstance(count, dict) else count}" for key, count in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
