"""One page of a list of jobs, which the database sorts and cuts, so that a long list costs no more than a short one."""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.queries import ROW_ORDERS, RowQuery, RunQuery
from slurm_gpustats.model.runs import ListedRun, Run, RunRow, window_end, window_start
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import judged
from slurm_gpustats.query.lost_hours import with_lost_hours
from slurm_gpustats.query.matching_runs import meets
from slurm_gpustats.store.criteria import AllOf, criteria_of
from slurm_gpustats.store.data_source import DataSource

_MOST_OWN_RUNS = 5000
# What the database sorts by. A user's own runs have no lost hours in a site's list, and so come last by those.
_SORT_VALUES: dict[str, Callable[[RunRow], Any]] = {
    "end": window_end,
    "start": window_start,
    "id": lambda row: row.info.job_id,
    "name": lambda row: row.info.name,
    "user": lambda row: row.info.user,
    "state": lambda row: row.info.state,
    "gpu_count": lambda row: row.gpu_count,
    "gpu_hours": lambda row: row.usage.allocated,
    "gpu_util_percent": lambda row: row.summary.mean(UTIL),
    "lost_gpu_hours": lambda row: None,
}


class JobPage(NamedTuple):
    runs: list[Run]
    has_more: bool
    own_count: int = 0
    """How many of the whole list's runs are from the user's own database, and so are no part of the site's sums."""


def all_pages(finder: JobFinder, where: Filter, days: list[str]) -> list[ListedRun]:
    """Returns the runs of every page of a list, in no order, and without their findings."""
    rows = finder.rows(RowQuery(where._replace(states=[]) if days else where), duplicates=True)
    in_state = AllOf(criteria_of(Filter(states=where.states if days else [])))
    return with_lost_hours(finder, [row for row in rows if meets(row, in_state)], days, as_in_reports=True)


def job_page(
    finder: JobFinder, where: Filter, order: str, size: int, number: int, with_findings: bool, days: list[str]
) -> JobPage:
    """`order` is one of ROW_ORDERS, with a leading - for the highest first. Each run of a requeued job is listed.

    `days` are as in RowQuery. The runs have the hours that they lost in those, or else in all.
    """
    if order.removeprefix("-") not in ROW_ORDERS:
        raise InputError(f"jobs cannot be sorted by {order!r}; choose one of {', '.join(ROW_ORDERS)}")
    query = RowQuery(where, [UTIL], order, size + 1, (number - 1) * size, days)
    source, personal = finder.sources.site or finder.sources.personal(), finder.sources.personal()
    own = personal.rows(query._replace(limit=_MOST_OWN_RUNS, offset=0)) if personal and finder.sources.site else []
    rows = _merged_page(source, query, own) if source else []
    places = {row.run_id: place for place, row in enumerate(rows[:size])}
    where = where._replace(start=None, end=None) if days else where
    whole = RunQuery(where._replace(refs=[JobRef(run_id=run_id) for run_id in places]), timelines=with_findings)
    runs = sorted(finder.runs(whole, duplicates=True) if places else [], key=lambda run: places.get(run.run_id, size))
    runs = [judged(finder, run).run for run in runs] if with_findings else runs
    runs = with_lost_hours(finder, runs, days, as_in_reports=True)  # last, since judging gives a whole run's
    return JobPage(runs, len(rows) > size, len(own))


def _merged_page(source: DataSource, query: RowQuery, own: list[RunRow]) -> list[RunRow]:
    """Any of the user's own rows may lie on earlier pages, so the source's are read from that much earlier."""
    earlier, order = min(len(own), query.offset), query.order or ""
    rows = source.rows(query._replace(offset=query.offset - earlier, limit=query.limit + earlier))
    is_descending, value_of = order.startswith("-"), _SORT_VALUES[order.removeprefix("-")]

    def key(row: RunRow) -> tuple[bool, Any]:
        value = value_of(row)
        return (value is None) != is_descending, 0 if value is None else value  # unknown comes last, either way

    return list(heapq.merge(rows, own, key=key, reverse=is_descending))[earlier : earlier + query.limit]
