"""Splits a list: into batches, as itertools.batched does from Python 3.12, or into groups by a key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
Key = TypeVar("Key")
IDS_PER_QUERY = 500
"""As many ids as every database and sacct take in one query."""


def batches(items: Sequence[T], size: int = IDS_PER_QUERY) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """Returns the items that have each key, in their order. Unlike itertools.groupby, it needs no sorted input."""
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
