"""A list of jobs, with sacct's habits."""

from slurm_gpustats.core.records import Job
from slurm_gpustats.views.fields import Field, all_fields
from slurm_gpustats.views.table import Layout, TextColumn, aligned, as_csv, from_rows, parsable


def list_lines(jobs: list[Job], fields: list[Field], layout: Layout) -> list[str]:
    if layout.parsable:
        return parsable([field.title for field in fields], [field.raw(jobs) for field in fields], layout)
    return aligned([TextColumn(each.title, each.texts(jobs), each.left, each.width) for each in fields], layout.header)


def list_csv(jobs: list[Job], fields: list[Field], header: bool = True) -> str:
    return as_csv([field.key for field in fields], [field.raw(jobs) for field in fields], header)


def format_help() -> list[str]:
    return from_rows(
        ("Field", "Key in CSV (accepted too)"), [(field.title, field.key) for field in all_fields()], (0, 1)
    )
