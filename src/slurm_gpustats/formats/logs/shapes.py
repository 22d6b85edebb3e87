"""A column's cells as one array of bytes, grouped by shape.

A cell's shape is its text with 0 for each digit: `56.12 W` and `71.09 W` are both `00.00 W`. A column has few shapes.
So each shape is parsed once, and only the digits are read from every cell, for all cells at once.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from slurm_gpustats.formats.logs.rows import Floats, Integers

Cells = NDArray[np.bytes_]

LONGEST_CELL = 200
_ZERO = ord("0")
_WORD = 8  # cells are compared eight bytes at a time


def cells_of(texts: Sequence[str]) -> Cells:
    return np.array([text.encode()[:LONGEST_CELL] for text in texts], np.bytes_)


def text_of(cell: bytes) -> str:
    return cell.decode(errors="replace")


def cells_between(text: NDArray[np.uint8], starts: Integers, ends: Integers) -> Cells:
    """`text` must go on for LONGEST_CELL bytes after the last start."""
    lengths = np.minimum(ends - starts, LONGEST_CELL)
    width = max(1, int(lengths.max(initial=0)))
    cells: Cells = np.lib.stride_tricks.sliding_window_view(text, width).view(f"S{width}")[:, 0][starts]
    for position in range(int(lengths.min(initial=width)), width):
        letters_of(cells)[:, position] *= lengths > position
    return cells


def letters_of(cells: Cells) -> NDArray[np.uint8]:
    """The same memory, with a row of bytes for each cell."""
    return cells.view(np.uint8).reshape(len(cells), cells.itemsize)


def alike(*columns: Cells) -> list[Integers]:
    """The rows in groups that are equal in all these columns, in the order in which each group first occurs."""
    padded = (cells.astype(f"S{-(-cells.itemsize // _WORD) * _WORD}") for cells in columns)
    words = [word for cells in padded for word in letters_of(cells).view(np.uint64).T if (word != word[:1]).any()]
    if not words:
        return [np.arange(len(columns[0]))] if len(columns[0]) else []
    order = np.lexsort(words)
    breaks = np.flatnonzero(np.any([np.diff(word[order]) for word in words], axis=0)) + 1
    return sorted(np.split(order, breaks), key=lambda rows: rows[0])


def by_shape(cells: Cells) -> Iterator[tuple[bytes, Integers]]:
    """Each shape, with the positions of its cells."""
    shapes = cells.copy()
    digits = letters_of(shapes) - _ZERO  # bytes below "0" wrap around to high numbers
    letters_of(shapes)[:] -= digits * (digits <= 9)
    return ((bytes(shapes[positions[0]]), positions) for positions in alike(shapes))


def digit_places(shape: bytes, start: int, end: int) -> list[int]:
    return [place for place in range(start, end) if shape[place] == _ZERO]


def whole_numbers(cells: Cells, places: list[int]) -> Floats:
    """The number that each cell's digits in these places spell."""
    numbers, letters = np.zeros(len(cells)), letters_of(cells)
    for place in places:
        numbers = numbers * 10 + (letters[:, place] - _ZERO)
    return numbers
