"""Columns of text as a table, as sacct's parsable output, and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slurm_gpustats.render.terminal import cut, printable

_FORMULA_STARTS = ("=", "+", "-", "@")


class TextColumn(NamedTuple):
    title: str
    cells: list[str]
    left: bool = False
    width: int | None = None
    """A fixed width, to which cells are cut. Without one, the column is as wide as its cells."""


class Layout(NamedTuple):
    """sacct's options for the shape of a list."""

    format: str | None = None
    parsable: bool = False
    trailing: bool = False
    delimiter: str = "|"
    header: bool = True
    sort: str | None = None


def aligned(columns: Sequence[TextColumn], header: bool = True, rule: bool = True, gap: str = " ") -> list[str]:
    """Lays columns out as a table. `rule` puts a line of dashes under the header."""
    patterns, texts = [], []
    for title, cells, left, fixed in columns:
        width = fixed or max(len(title), max(map(len, cells), default=0))
        heading = [title, "-" * width] if rule else [title]
        column = heading + cells if header else cells
        texts.append([cut(text, width) for text in column] if fixed else column)
        patterns.append(f"%{-width if left else width}s")
    pattern = gap.join(patterns)
    return [pattern % row for row in zip(*texts, strict=True)]


def from_rows(titles: Sequence[str], rows: Sequence[Sequence[str]], left: Iterable[int] = (0,)) -> list[str]:
    """Lays rows out as a table. `left` holds the positions of the columns that align left."""
    columns = [TextColumn(title, [row[i] for row in rows], i in left) for i, title in enumerate(titles)]
    return aligned(columns, rule=False, gap="  ")


def positions_by(count: int, keys: Sequence[tuple[Sequence[Any], bool]]) -> list[int]:
    """Sorts the positions of rows by columns, each given with whether it descends. Unknown values come last."""
    positions = list(range(count))
    for column, descending in reversed(keys):
        known = sorted((at for at in positions if column[at] is not None), key=column.__getitem__, reverse=descending)
        positions = known + [at for at in positions if column[at] is None]
    return positions


def raw_cells(values: Sequence[Any]) -> list[str]:
    """Formats values for programs: numbers in their key's unit, and an empty cell for what is unknown."""
    return ["" if v is None else f"{v:.12g}" if type(v) is float else _raw_text(v) for v in values]


def parsable(titles: Sequence[str], columns: Sequence[Sequence[Any]], layout: Layout) -> list[str]:
    """Returns lines as sacct's -p and -P give them. A delimiter inside a value is escaped."""
    delimiter, cells = layout.delimiter, []
    spelled_out = "".join(f"\\x{ord(character):02x}" for character in delimiter)
    for values in columns:
        texts = raw_cells(values)
        cells.append([text.replace(delimiter, spelled_out) for text in texts] if delimiter in "".join(texts) else texts)
    rows: list[Sequence[str]] = [titles] if layout.header else []
    rows += zip(*cells, strict=True)
    line_end = delimiter if layout.trailing else ""
    return [delimiter.join(row) + line_end for row in rows]


def as_csv(keys: Sequence[str], columns: Sequence[Sequence[Any]], header: bool = True) -> str:
    # A spreadsheet would run text that starts like a formula.
    defused = (
        ["'" + v if type(v) is str and v.lstrip().startswith(_FORMULA_STARTS) else v for v in values]
        for values in columns
    )
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    if header:
        writer.writerow(keys)
    writer.writerows(zip(*map(raw_cells, defused), strict=True))
    return output.getvalue()


def _raw_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else printable(str(value))
