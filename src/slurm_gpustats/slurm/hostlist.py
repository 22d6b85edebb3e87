"""Slurm's lists with ranges, such as gpu[01-04,7],login."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from slurm_gpustats.errors import InputError

MOST_NAMES = 200_000
_MOST_CHARACTERS = 100 * MOST_NAMES
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_Part = str | list[tuple[range, int]]
"""Plain text, or the ranges within one pair of brackets, each with the width of its numbers."""


def expand(text: str) -> list[str]:
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise InputError(f"the list {text!r:.200} has an unmatched bracket; write it like gpu[01-04,7]")
    items = [_parts(item) for item in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text)]
    # The size is worked out first, since a short text can stand for billions of names.
    counts = [_count(parts) for parts in items]
    size = sum(count * sum(map(_width, parts)) for count, parts in zip(counts, items, strict=True))
    if sum(counts) > MOST_NAMES or size > _MOST_CHARACTERS:
        raise InputError(f"the list {text!r:.200} is too long; narrow it to {MOST_NAMES:,} names")
    return [name for parts in items for name in map("".join, product(*map(_texts, parts)))]


def compress(names: Iterable[str]) -> str:
    parsed = sorted({_split(name) for name in names})
    items = []
    for prefix, group in groupby(parsed, key=lambda each: each[0]):
        numbers = [digits for _, _, digits in group]
        if "" in numbers:
            items.append(prefix)
            numbers.remove("")
        if numbers:
            items.append(prefix + (numbers[0] if len(numbers) == 1 else f"[{_ranges(numbers)}]"))
    return ",".join(items)


def natural_order(name: str) -> tuple[str, int, str]:
    """A sort key that puts n2 before n10."""
    return name.rstrip("0123456789"), len(name), name


def _parts(item: str) -> list[_Part]:
    pieces = re.split(r"\[([^\]]*)\]", item)
    return [list(map(_span, piece.split(","))) if at % 2 else piece for at, piece in enumerate(pieces)]


def _span(text: str) -> tuple[range, int]:
    found = _SPAN.fullmatch(text.strip())
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise InputError(f"{text!r:.200} is not a range; write it like gpu[01-04,7]")
    return range(int(found[1]), int(found[2] or found[1]) + 1), len(found[1])


def _count(parts: list[_Part]) -> int:
    count = 1
    for spans in (part for part in parts if not isinstance(part, str)):
        count = min(count * sum(len(numbers) for numbers, _ in spans), MOST_NAMES + 1)
    return count


def _width(part: _Part) -> int:
    return len(part) if isinstance(part, str) else max(width for _, width in part)


def _texts(part: _Part) -> list[str]:
    return [part] if isinstance(part, str) else [str(each).zfill(width) for numbers, width in part for each in numbers]


def _split(name: str) -> tuple[str, tuple[int, int], str]:
    """A name's prefix, a sort key for its trailing number, and that number's digits."""
    digits = name[len(name.rstrip("0123456789")) :][-9:]
    return name[: len(name) - len(digits)], (len(digits), int(digits or 0)), digits


def _ranges(numbers: list[str]) -> str:
    spans = [[numbers[0], numbers[0]]]
    for digits in numbers[1:]:
        first, last = spans[-1]
        if digits == str(int(last) + 1).zfill(len(first)):
            spans[-1][1] = digits
        else:
            spans.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
