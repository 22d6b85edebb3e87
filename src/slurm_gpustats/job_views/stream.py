"""A list's runs with all their figures, a few at a time, so that memory does not grow with the list."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_gpustats.batches import batches
from slurm_gpustats.job_views.fields.table import sort_values, sorted_positions
from slurm_gpustats.job_views.listing import list_order, unsorted_runs
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.runs import Run
from slurm_gpustats.query.finder import JobFinder

_IDS_AT_ONCE = 250
_GPUS_AT_ONCE = 100


class _Entry(NamedTuple):
    run_id: str
    job_id: int | None
    gpu_count: int
    unmeasured: Run | None
    """Set for a job that only Slurm knows. It cannot be loaded from the database later, so it is kept here."""


def runs_in_order(finder: JobFinder, where: Filter, duplicates: bool, sort: str | None) -> Iterator[list[Run]]:
    """Yields a list's runs in batches. It first sorts them by their totals, and then loads each batch whole."""
    order, entries, values = list_order(sort), [], list[tuple[Any, ...]]()
    # Named jobs may be known to Slurm alone, so they are not looked for by the stored ids.
    for job_ids in [[]] if where.refs else batches(finder.job_ids(where), _IDS_AT_ONCE):
        rows = unsorted_runs(finder, where._replace(raw_job_ids=list(job_ids)), duplicates, [], order)
        values += sort_values(rows, order)
        entries += [
            _Entry(
                row.run_id, row.info.job_id, row.gpu_count, row if isinstance(row, Run) and not row.node_runs else None
            )
            for row in rows
        ]
    page: list[_Entry] = []
    for position in sorted_positions(values, order):
        page.append(entries[position])
        if sum(entry.gpu_count for entry in page) >= _GPUS_AT_ONCE:
            yield _loaded(finder, where, page)
            page = []
    yield _loaded(finder, where, page)


def _loaded(finder: JobFinder, where: Filter, page: Sequence[_Entry]) -> list[Run]:
    stored = [entry for entry in page if entry.unmeasured is None]
    # Slurm can give an unsynced job's runs other ids than the stored ones, so a job is loaded by its own id.
    job_ids: list[int | None] = [entry.job_id for entry in stored if entry.job_id is not None]
    refs = [JobRef(run_id=entry.run_id) for entry in stored if entry.job_id is None]
    filters = [Filter(raw_job_ids=job_ids, clusters=where.clusters)] * bool(job_ids) + [Filter(refs)] * bool(refs)
    runs = {run.run_id: run for each in filters for run in finder.runs(RunQuery(each, True), duplicates=True)}
    found = (entry.unmeasured or runs.get(entry.run_id) for entry in page)
    return [run for run in found if run]  # one is gone if a sync has just merged it
