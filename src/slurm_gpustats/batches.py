"""Splits a long list into batches, as itertools.batched does from Python 3.12."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
IDS_PER_QUERY = 500
"""As many ids as every database and sacct take in one query."""


def batches(items: Sequence[T], size: int = IDS_PER_QUERY) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
