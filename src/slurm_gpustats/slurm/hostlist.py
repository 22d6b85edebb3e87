"""Slurm's lists with ranges, such as gpu[01-04,7],login."""

import re
from collections.abc import Iterable
from itertools import groupby

from slurm_gpustats.errors import InputError

_MOST_NAMES = 200_000


def expand(text: str) -> list[str]:
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise InputError(f"the list {text!r} has an unmatched bracket; write it like gpu[01-04,7]")
    return [name for item in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text) for name in _expand_item(item)]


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


def _expand_item(item: str) -> list[str]:
    names = [""]
    for position, part in enumerate(re.split(r"\[([^\]]*)\]", item)):
        endings = [name for span in part.split(",") for name in _numbers(span)] if position % 2 else [part]
        if len(names) * len(endings) > _MOST_NAMES:
            raise InputError(f"the list {item!r} is too long; narrow its ranges")
        names = [name + ending for name in names for ending in endings]
    return names


def _numbers(span: str) -> list[str]:
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span.strip())
    if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < _MOST_NAMES:
        raise InputError(f"{span!r} is not a range; write it like gpu[01-04,7]")
    return [str(number).zfill(len(found[1])) for number in range(int(found[1]), int(found[2] or found[1]) + 1)]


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
