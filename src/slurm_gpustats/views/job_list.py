"""A list of jobs, with sacct's habits."""

from collections.abc import Callable
from typing import Any

from slurm_gpustats.core.records import Job
from slurm_gpustats.views.fields import Field, all_fields
from slurm_gpustats.views.table import Layout, TextColumn, aligned, as_csv, from_rows, parsable

_CHUNK = 128


def list_lines(jobs: list[Job], fields: list[Field], layout: Layout) -> list[str]:
    if layout.parsable:
        return parsable([field.title for field in fields], _columns(jobs, fields, Field.raw), layout)
    columns = zip(fields, _columns(jobs, fields, Field.texts), strict=True)
    return aligned([TextColumn(field.title, cells, field.left, field.width) for field, cells in columns], layout.header)


def list_csv(jobs: list[Job], fields: list[Field], header: bool = True) -> str:
    return as_csv([field.key for field in fields], _columns(jobs, fields, Field.raw), header)


def _columns(jobs: list[Job], fields: list[Field], cells: Callable[[Field, list[Job]], list[Any]]) -> list[list[Any]]:
    """A few jobs at a time, so that they stay in the processor's cache from field to field."""
    columns: list[list[Any]] = [[] for _ in fields]
    for first in range(0, len(jobs), _CHUNK):
        chunk = jobs[first : first + _CHUNK]
        for column, field in zip(columns, fields, strict=True):
            column += cells(field, chunk)
    return columns


def format_help() -> list[str]:
    return from_rows(
        ("Field", "Key in CSV (accepted too)"), [(field.title, field.key) for field in all_fields()], (0, 1)
    )
