"""Turns the text of a log's cell into a number."""

import re
from collections.abc import Callable
from functools import lru_cache

from slurm_gpustats.formats.logs.columns import UNIT_FACTORS, Column

_NUMBER = re.compile(r"([+-]?[\d.,'’\s\ufffd]*\d\.?(?:e[+-]?\d+)?)[\s\ufffd]*([a-z%°]*)")
_GROUPED = re.compile(r"\d{1,3}(?:[.,]\d{3})+")
_BLANK = re.compile(r"|-+|#?n/?[aw]|nan|null|none|\[.*\]|<<<.*>>>|not supported|unknown error|err!|.*\.\.\.")
_WORDS = {"active": 1.0, "not active": 0.0}


class JunkError(ValueError):
    """The cell is neither a number nor one of the ways of saying that there is none."""


def cell_reader(column: Column) -> Callable[[str], float | None]:
    """A function that reads the column's cells in the metric's unit. It gives None for a blank, or raises JunkError."""

    @lru_cache(maxsize=4096)  # a log repeats few values many times
    def read(cell: str) -> float | None:
        text = cell.strip().strip("'").lower()
        if text in _WORDS:
            return _WORDS[text] * column.factor
        if _BLANK.fullmatch(text):
            return None
        found = _NUMBER.fullmatch(text)
        if not found or (found[2] and found[2] not in UNIT_FACTORS):
            raise JunkError(cell)
        factor = UNIT_FACTORS[found[2]] if found[2] else column.factor
        return _number(found[1], column.whole and factor == column.factor) * factor

    return read


def may_be_cut(cell: str, earlier: str) -> bool:
    """Whether a file's very last cell looks cut short, judging by the same column's cell a line earlier."""
    shape, earlier_shape = (re.sub(r"^\d+", "0", text.strip()) for text in (cell, earlier))
    if re.sub(r"\d", "0", shape) != re.sub(r"\d", "0", earlier_shape):
        return len(shape) < len(earlier_shape) and earlier.strip()[:1].isdigit()
    return cell.strip().isdigit() and len(cell.strip()) < len(earlier.strip()) and int(cell) != 0


def _number(text: str, whole: bool) -> float:
    digits = re.sub(r"['’\s\ufffd]", "", text)
    if whole and _GROUPED.fullmatch(digits):
        digits = re.sub(r"[.,]", "", digits)
    elif "," in digits:  # whichever of "," and "." comes last is the decimal mark
        digits = (
            digits.replace(",", "")
            if digits.rfind(".") > digits.rfind(",")
            else digits.replace(".", "").replace(",", ".")
        )
    try:
        return float(digits)
    except ValueError:
        raise JunkError(text) from None
