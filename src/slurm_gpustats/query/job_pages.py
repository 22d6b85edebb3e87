"""One page of a list of jobs, which the database sorts and cuts, so that a long list costs no more than a short one."""

from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import ROW_ORDERS, RowQuery, RunQuery
from slurm_gpustats.model.runs import Run
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import judged
from slurm_gpustats.query.lost_hours import with_lost_hours


class JobPage(NamedTuple):
    runs: list[Run]
    has_more: bool


def job_page(
    finder: JobFinder, where: Filter, order: str, size: int, number: int, with_findings: bool, days: list[str]
) -> JobPage:
    """`order` is one of ROW_ORDERS, with a leading - for the highest first. Each run of a requeued job is listed.

    `days` are as in RowQuery. The runs have the hours that they lost in those, or else in all.
    """
    if order.removeprefix("-") not in ROW_ORDERS:
        raise InputError(f"jobs cannot be sorted by {order!r}; choose one of {', '.join(ROW_ORDERS)}")
    source = finder.sources.site or finder.sources.personal()
    rows = source.rows(RowQuery(where, [], order, size + 1, (number - 1) * size, days)) if source else []
    places = {row.run_id: place for place, row in enumerate(rows[:size])}
    where = where._replace(start=None, end=None) if days else where
    query = RunQuery(where._replace(refs=[JobRef(run_id=run_id) for run_id in places]), timelines=with_findings)
    runs = sorted(finder.runs(query, duplicates=True) if places else [], key=lambda run: places.get(run.run_id, size))
    runs = with_lost_hours(finder, runs, days)
    return JobPage([judged(finder, run).run for run in runs] if with_findings else runs, len(rows) > size)
