"""A list of jobs, laid out as sacct does it."""

from collections.abc import Callable, Sequence
from typing import Any

from slurm_gpustats.batches import batches
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.views.fields import Field, all_fields
from slurm_gpustats.views.table import Layout, TextColumn, aligned, as_csv, from_rows, parsable

_CHUNK = 128


def list_lines(runs: Sequence[ListedRun], fields: list[Field], layout: Layout) -> list[str]:
    if layout.parsable:
        return parsable([field.title for field in fields], _columns(runs, fields, Field.raw), layout)
    columns = zip(fields, _columns(runs, fields, Field.texts), strict=True)
    return aligned([TextColumn(field.title, cells, field.left, field.width) for field, cells in columns], layout.header)


def list_csv(runs: Sequence[ListedRun], fields: list[Field], header: bool = True) -> str:
    return as_csv([field.key for field in fields], _columns(runs, fields, Field.raw), header)


def _columns(
    runs: Sequence[ListedRun], fields: list[Field], cells: Callable[[Field, Sequence[ListedRun]], list[Any]]
) -> list[list[Any]]:
    """Returns each field's cells.

    It takes a few runs at a time, so that they stay in the CPU's cache between fields.
    """
    columns: list[list[Any]] = [[] for _ in fields]
    for chunk in batches(runs, _CHUNK):
        for column, field in zip(columns, fields, strict=True):
            column += cells(field, chunk)
    return columns


def format_help() -> list[str]:
    """The lines of --helpformat."""
    return from_rows(
        ("Field", "Key in CSV (accepted too)"), [(field.title, field.key) for field in all_fields()], (0, 1)
    )
