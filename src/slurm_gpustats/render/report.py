"""A report's rows as text, CSV and JSON."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from slurm_gpustats import units
from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.render.forms import Forms
from slurm_gpustats.render.table import Layout, TextColumn, aligned, as_csv, parsable, positions_by
from slurm_gpustats.render.terminal import Terminal, printable

Row = dict[str, Any]
_WIDTH = 100


class Column(NamedTuple):
    key: str
    """The row's key. A dotted one, such as power_watts.mean, names a value in a nested dict."""
    title: str
    unit: str = "text"
    widest: int | None = None
    wraps: bool = False
    """Whether long text continues on further lines. Only the last column can wrap."""
    unknown: str = units.UNKNOWN


class Report(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = []
    about: Row = {}
    """What the JSON has beside its rows."""
    shown: list[Column] = []
    """What people see, where that is not `columns`."""
    more: list[Column] = []
    """What --verbose adds to that."""
    total: Row | None = None
    scope: str = ""
    """Its filters, in words."""
    bar: str | None = None
    """The key that is also drawn as a bar in each line."""
    headlines: dict[str, tuple[str, str]] = {}
    sections: list[Any] = []
    """Further Reports, shown below it."""
    when_empty: str = ""
    """What to say if there are no rows, where the usual words would mislead."""
    rows_left_out: int = 0
    """How many more rows match. `total` includes them."""
    count_left_out: Callable[[], int] | None = None
    """Stands for `rows_left_out` where counting them is slow. Only JSON calls it."""
    hints: list[str] = []
    """Notes that name flags or commands, which only a terminal shows."""

    @property
    def is_cut(self) -> bool:
        """Whether more rows match than it has."""
        return bool(self.rows_left_out or self.count_left_out)

    def document(self) -> Row:
        """Returns its JSON."""
        left_out = self.count_left_out() if self.count_left_out else self.rows_left_out
        return {**self.about, "total": self.total or {}, "rows_left_out": left_out, "rows": self.rows}

    def for_people(self, verbose: bool = False) -> "Report":
        shown = self.shown or self.columns
        more = [column for column in self.more if verbose and column not in shown]
        return self._replace(columns=shown + more, shown=[], more=[], bar=None if more else self.bar)

    def column(self, name: str) -> Column:
        """Finds a column by its key or any of its titles, or else makes one for a key of the rows."""
        columns = [*self.shown, *self.more, *self.columns]
        first = flattened(self.rows[0]) if self.rows else {}
        columns += [Column(key, key, "decimal" if isinstance(value, float) else "text") for key, value in first.items()]
        known = {_plain(spelling): column for column in reversed(columns) for spelling in (column.key, column.title)}
        known |= {_plain(column.title): column for column in self.columns}
        found = known.get(_plain(name)) or next(
            (each for each in columns if _plain(each.title).startswith(_plain(name) or "?")), None
        )
        if found is None:
            hint = suggestion(name, [column.key for column in columns]) or "; --csv shows the keys"
            raise InputError(f"this report has no column {name!r}{hint}")
        return found

    def with_format(self, names: list[str]) -> "Report":
        """Applies -o. A leading + adds to the usual columns."""
        chosen = [self.column(name.removeprefix("+")) for name in names]
        if names[0].startswith("+"):
            return self._replace(columns=self.columns + chosen, shown=(self.shown or self.columns) + chosen, more=[])
        return self._replace(columns=chosen, shown=[], more=[], bar=None)


def rows_from(keys: Collection[str], columns: list[list[Any]]) -> list[Row]:
    """Turns a column for each key into rows."""
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]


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


def report_forms(
    report: Report, for_people: Callable[[], Report], layout: Layout, page: Callable[[], str] | None = None
) -> Forms:
    """Returns a report's forms. Programs get its own columns, and the text is that of `for_people`."""
    return Forms(
        lambda terminal: report_lines(for_people(), terminal, layout),
        report.document,
        lambda: report_csv(report, layout.header, only_columns=bool(layout.format)),
        page,
        (lambda: _parsable_lines(report, layout)) if layout.parsable else None,
    )


def _parsable_lines(report: Report, layout: Layout) -> list[str]:
    values = ([value_at(row, column.key) for row in report.rows] for column in report.columns)
    flat = [[_joined(v) if isinstance(v, list | dict) else v for v in column] for column in values]
    return parsable([column.title for column in report.columns], flat, layout)


def report_lines(report: Report, terminal: Terminal, layout: Layout) -> list[str]:
    """Returns the report as text for people."""
    values = [[value_at(row, column.key) for row in report.rows] for column in report.columns]
    columns, foot = [], foot_cells(report) if layout.header else []
    for position, (column, its_values) in enumerate(zip(report.columns, values, strict=True)):
        cells = [column.unknown if value is None else cell_text(value, column.unit) for value in its_values]
        cells += [line[position] for line in foot]
        too_wide = column.widest and any(len(cell) > column.widest for cell in cells)
        columns.append(TextColumn(column.title, cells, column.unit == "text", column.widest if too_wide else None))
    table = aligned(columns, layout.header)
    if report.bar and report.rows and layout.header:
        table[2 : 2 + len(report.rows)] = _with_bars(table[2:], [row[report.bar] for row in report.rows])
    if report.columns[-1].wraps:
        indent = len(table[0]) - max(map(len, (columns[-1].title, *columns[-1].cells))) if table else 0
        table = [part for line in table for part in _wrapped(line, indent, terminal)]
    if not layout.header:
        return table
    notes = terminal.paragraphs([*report.notes, *report.hints])
    body = table if report.rows else [report.when_empty or "Nothing to report."]
    head = [
        terminal.paint(printable(report.title), "bold"),
        *(terminal.wrap(printable(report.scope)) if report.scope else []),
    ]
    if report.headlines:
        head += [
            "",
            *(f"{label:13}{printable(', '.join(filter(None, parts)))}" for label, parts in report.headlines.items()),
        ]
    for section in report.sections:
        body += ["", *report_lines(section.for_people(), terminal, layout)] if section.rows else []
    return [*head, "", *body, *([""] if notes else []), *notes]


def foot_cells(report: Report, text: Callable[[Row, Column], str] | None = None) -> list[list[str]]:
    """Returns the last lines of a table: the hours of any rows that are left out, and the total of two or more."""
    total = report.total
    if not total or (len(report.rows) < 2 and not report.is_cut):
        return []
    lines = {"Total": total}
    if report.is_cut:
        summed = [each.key for each in report.columns if each.unit == "h" and total.get(each.key) is not None]
        rest = {key: max(0.0, total[key] - sum(row.get(key) or 0.0 for row in report.rows)) for key in summed}
        lines = {f"{report.rows_left_out:,} more" if report.rows_left_out else "Others": rest} | lines
    return [
        [
            (text(row, each) if text else cell_text(value_at(row, each.key), each.unit))
            if each.key.partition(".")[0] in row and (position or each.unit not in ("text", "time"))
            else label * (position == 0)
            for position, each in enumerate(report.columns)
        ]
        for label, row in lines.items()
    ]


def _with_bars(lines: list[str], values: list[float | None]) -> list[str]:
    """Draws each line's value as a bar, in the room that is left of 100 columns."""
    room, top = max(0, min(30, _WIDTH - len(lines[0]) - 1)), max(filter(None, values), default=1.0)
    return [
        f"{line} {'?' if value is None else '█' * round(room * value / top)}"
        for line, value in zip(lines, values, strict=False)
    ]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower().replace("%", "percent")))


def report_csv(report: Report, header: bool = True, only_columns: bool = False) -> str:
    rows = [flattened(row) for row in report.rows]
    keys = [] if only_columns else list(dict.fromkeys(key for row in rows for key in row))
    keys = keys or [column.key for column in report.columns]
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
    keys = []
    for name in order.split(","):
        key = report.column(name.lstrip("+-")).key
        values = (value_at(row, key) for row in report.rows)
        keys.append(([len(value) if isinstance(value, dict) else value for value in values], name.startswith("-")))
    return report._replace(rows=[report.rows[at] for at in positions_by(len(report.rows), keys)])


def _wrapped(line: str, indent: int, terminal: Terminal) -> list[str]:
    if not line.strip("- "):
        return [line[: terminal.width]]
    # There is always room for a UUID on one line.
    return terminal._replace(width=max(terminal.width, indent + 40)).wrap(line[indent:], " " * indent, line[:indent])


def _joined(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}x{count['count'] if isinstance(count, dict) else count}" for key, count in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
