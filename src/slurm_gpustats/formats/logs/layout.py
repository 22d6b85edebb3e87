"""Finds a log's header and turns the lines under it into rows. Any other line is counted and skipped."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.formats import dcgmi
from slurm_gpustats.formats.logs import columns as names
from slurm_gpustats.formats.logs.cells import JunkError, cell_reader, may_be_cut
from slurm_gpustats.formats.logs.columns import Column
from slurm_gpustats.formats.logs.stamps import StampReader
from slurm_gpustats.formats.logs.text import Lines
from slurm_gpustats.model.enums import ReadingSource

_DELIMITERS = (";", "\t", "|", ",")
_UNITS_LINE = re.compile(r"\s*(#\s*(Idx|YYYY|HH:MM).*|I[Dd](\s+\D*)?)")
_LINES_BEFORE_HEADER = 200_000
_LONGEST_HEADER = 20_000


class Row(NamedTuple):
    line: int
    time: float | None
    gpu: str | None
    values: dict[str, float | None]
    labels: dict[str, str]
    after_header: bool


class Layout:
    """How to split a log's lines into cells, and which cell holds which label or metric."""

    def __init__(self, columns: list[Column | None], split: Callable[[str], list[str]], source: ReadingSource) -> None:
        self.split, self.source, self.width = split, source, len(columns)
        known = [(position, column) for position, column in enumerate(columns) if column]
        self.labels = {column.key: position for position, column in known if column.key in names.LABELS}
        by_rank = sorted((each for each in known if each[1].key not in names.LABELS), key=lambda each: -each[1].rank)
        self.metrics = [(position, column.key, cell_reader(column)) for position, column in by_rank]


class RowReader:
    """Iterates over a log's rows. `columns` is the option --columns, for a log without a header."""

    def __init__(self, lines: Lines, columns: str | None, date_order: str | None) -> None:
        self._lines, self._date_order = lines, date_order
        self._given = columns.split(",") if columns else None
        self._header = ""
        self._earlier_cells: list[str] = []
        self.layout: Layout | None = None
        self.stamps = StampReader(date_order, looks_european=False)
        self.skipped = 0
        self.first_skipped: tuple[int, str] | None = None
        if self._given:
            _check_given(self._given)

    def __iter__(self) -> Iterator[Row]:
        after_header = False
        for line in self._lines:
            if line == self._header:
                after_header = True
            elif row := self._row(line, after_header):
                after_header = False
                yield row
            elif self._take_header(line):
                after_header = True
            elif self._given and not self._earlier_cells and (row := self._try_given(line)):
                yield row
            elif line.strip(' \t,;|"') and not _UNITS_LINE.fullmatch(line):
                self._skip(line)

    def why_empty(self) -> str:
        """The error message for a log in which no row was found."""
        example = f" (line {self.first_skipped[0]} is {self.first_skipped[1]!r})" if self.first_skipped else ""
        if self.first_skipped and not self.layout and not self.first_skipped[1].expandtabs().isprintable():
            return f"it is not text{example}; save a spreadsheet as CSV, and unpack any archive but gzip"
        if self._given:
            return f"no line fits the {len(self._given)} of --columns{example}; name each column, with _ to ignore one"
        if self.layout:
            return f"it has a header but no rows that fit it{example}"
        if not self.first_skipped:
            return "it is empty"
        return f"it has no header that names GPU metrics{example}; name them, like --columns timestamp,utilization.gpu"

    def _row(self, line: str, after_header: bool) -> Row | None:
        layout = self.layout
        cells = layout.split(line) if layout else []
        while layout and len(cells) > layout.width and not cells[-1].strip():
            cells.pop()
        if not layout or len(cells) != layout.width or not line.strip(' \t,;|"'):
            return None
        if self._lines.is_unfinished and self._earlier_cells and may_be_cut(cells[-1], self._earlier_cells[-1]):
            return None
        try:
            values: dict[str, float | None] = {}
            for position, key, read in layout.metrics:
                if (value := read(cells[position])) is not None or key not in values:
                    values[key] = value
            labels = {key: cells[position].strip() for key, position in layout.labels.items()}
            stamp = f"{labels[names.DATE]} {labels.get(names.TIME)}" if names.DATE in labels else labels.get(names.TIME)
            time = None if stamp is None else self.stamps.read(stamp)
        except JunkError:
            return None
        gpu = labels.get(names.INDEX, labels.get(names.UUID, labels.get(names.BUS)))
        if gpu is not None and not (gpu.isdigit() or gpu.startswith(("GPU", "MIG")) or names.INDEX not in labels):
            return None
        self._earlier_cells = cells
        return Row(self._lines.number, time, gpu, values, labels, after_header)

    def _take_header(self, line: str) -> bool:
        layout = len(line) < _LONGEST_HEADER and (_dcgm_layout(line) or _dmon_layout(line) or _query_layout(line))
        if not layout or not layout.metrics:
            return False
        if not self._earlier_cells:
            self.stamps = StampReader(self._date_order, looks_european=";" in line)
        self._header, self.layout = line, layout
        return True

    def _try_given(self, line: str) -> Row | None:
        """Reads the line by the names in --columns, and keeps the first delimiter that fits."""
        columns = [names.query_column(name) for name in self._given or ()]
        for delimiter in _DELIMITERS:
            self.layout = Layout(columns, _splitter(delimiter, len(columns)), ReadingSource.LOG)
            self.stamps = StampReader(self._date_order, looks_european=delimiter == ";")
            if row := self._row(line, False):
                return row
        self.layout = None
        return None

    def _skip(self, line: str) -> None:
        self.skipped += 1
        self.first_skipped = self.first_skipped or (self._lines.number, line.strip()[:70])
        if not self._earlier_cells and self.skipped > _LINES_BEFORE_HEADER:
            raise InputError(self.why_empty())


def _check_given(given: list[str]) -> None:
    for name in given:
        # Fields that we do not use are fine, but any other unknown name is probably a typo.
        if not names.query_column(name) and name.strip() not in ("", "_") and not _is_other_field(name.strip()):
            hint = suggestion(name, list(names.QUERY_COLUMNS)) or ";"
            raise InputError(f"--columns names the unknown field {name!r}{hint} write _ for a column to ignore")
    columns = [names.query_column(name) for name in given]
    if not any(column and column.key not in names.LABELS for column in columns):
        raise InputError("--columns names no metric; use nvidia-smi's names, such as utilization.gpu")


def _is_other_field(name: str) -> bool:
    """Whether the name looks like a real nvidia-smi field that we do not use."""
    others = (
        "pstate",
        "fan.",
        "pcie.",
        "pci.",
        "driver_",
        "serial",
        "count",
        "vbios",
        "clocks",
        "ecc.",
        "mig.",
        "compute",
    )
    return name.startswith(others)


def _splitter(delimiter: str, width: int) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        if '"' in line:
            try:
                return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                return []
        cells = line.split(delimiter)
        if len(cells) > width and delimiter == "," and line.count(", ") == width - 1:
            # nvidia-smi follows each of its commas with a space, which tells them from decimal commas.
            return line.rstrip(",").split(", ")
        return cells

    return split


def _query_layout(line: str) -> Layout | None:
    """The layout for a header of `nvidia-smi --query-gpu`, by the delimiter that gives most known titles."""
    if "--" in line:  # the command that made the log is often pasted above it
        return None
    best, most_known = None, 0
    for delimiter in _DELIMITERS:
        titles = _splitter(delimiter, len(line))(line)
        while titles and not titles[-1].strip():
            titles.pop()
        columns = [names.query_column(title) for title in titles]
        known = len(columns) - columns.count(None)
        if known > most_known:
            best, most_known = Layout(columns, _splitter(delimiter, len(columns)), ReadingSource.LOG), known
    return best


def _words(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _dmon_layout(line: str) -> Layout | None:
    titles = _words(line.lower().replace("#", " "))
    if not line.lstrip().startswith("#") or "gpu" not in titles[:3] or "pid" in titles:
        return None
    columns = [names.DMON_COLUMNS.get(title) for title in titles]
    return Layout(columns, _words, ReadingSource.LOG) if 2 * sum(map(bool, columns)) > len(columns) else None


def _dcgm_layout(line: str) -> Layout | None:
    titles = dcgmi.parse_header(line)
    if not titles:
        return None

    def split(row: str) -> list[str]:
        words = row.split()
        return [" ".join(words[:2]), *words[2:]] if words and words[0].startswith("GPU") else []

    return Layout([names.DCGM_COLUMNS.get(title.lower()) for title in ("entity", *titles)], split, ReadingSource.DCGM)
