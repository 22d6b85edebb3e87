"""Splits lines into cells."""

import csv
from typing import NamedTuple

import numpy as np

from slurm_gpustats.formats.logs.rows import Flags
from slurm_gpustats.formats.logs.shapes import LONGEST_CELL, Cells, cells_between

Columns = dict[int, Cells]

DELIMITERS = (";", "\t", "|", ",")
SPACES = " "
DCGM = "dcgm"  # spaces, but the first cell has two words, such as "GPU 0"
_NEW_CELL = "\0"  # no line has one


class Splitter(NamedTuple):
    delimiter: str
    """One of DELIMITERS, SPACES or DCGM."""
    width: int = 0
    """The cells that a row has. Empty cells after these are dropped."""

    def columns(self, lines: list[str], wanted: list[int]) -> tuple[Flags, Columns]:
        """Which lines have a row's number of cells, and those lines' cells in the wanted columns."""
        text = "\n".join(lines)
        ends = _CellEnds(text, self.delimiter) if self.delimiter in DELIMITERS and '"' not in text else None
        if ends is None or ends.counts.max() > self.width:  # then not every delimiter ends a cell
            ends = _CellEnds("\n".join([_NEW_CELL.join(self.cells(line)) for line in lines]), _NEW_CELL)
        fits = ends.counts == self.width
        kept = np.repeat(fits, ends.counts)
        starts, stops = (each[kept].reshape(-1, self.width) for each in (np.append(0, ends.at[:-1] + 1), ends.at))
        return fits, {
            position: cells_between(ends.text, starts[:, position], stops[:, position]) for position in wanted
        }

    def cells(self, line: str) -> list[str]:
        if self.delimiter == SPACES:
            return line.replace(",", " ").split()
        if self.delimiter == DCGM:
            words = line.split()
            return [" ".join(words[:2]), *words[2:]] if words and words[0].startswith("GPU") else []
        if '"' in line:
            try:
                cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error:
                return []
        else:
            cells = line.split(self.delimiter)
            if len(cells) > self.width > 0 and self.delimiter == "," and line.count(", ") == self.width - 1:
                # nvidia-smi follows each of its commas with a space, which tells them from decimal commas.
                return line.rstrip(",").split(", ")
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        return cells


class _CellEnds:
    def __init__(self, text: str, delimiter: str) -> None:
        self.text = np.frombuffer(f"{text}\n{'x' * LONGEST_CELL}".encode(), np.uint8)
        self.at = np.flatnonzero((self.text == ord(delimiter)) | (self.text == ord("\n")))
        self.counts = np.diff(np.flatnonzero(self.text[self.at] == ord("\n")), prepend=-1)
        """The cells of each line."""
