"""The hours that each run of a list has lost. They come from the daily sums, so that they add up to the reports'."""

from collections.abc import Sequence
from typing import TypeVar, cast

from slurm_gpustats.batches import batches
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import UsageQuery
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.query.finder import JobFinder

_Listed = TypeVar("_Listed", bound=ListedRun)


def with_lost_hours(
    finder: JobFinder, runs: Sequence[_Listed], days: Sequence[str] = (), as_in_reports: bool = False
) -> list[_Listed]:
    """Gives the runs their `lost_gpu_hours`: those from the first to the last of `days`, or else all.

    With `as_in_reports`, a user's own runs get none where there is a site, since its totals leave them out.
    """
    first, last = days or ("1970-01-01", "2999-12-31")
    lost: dict[str | None, float] = {}
    # The user's own database is opened only if it is needed.
    for is_site in (True,) if as_in_reports and finder.sources.site else (True, False):
        refs = [JobRef(run_id=run.run_id) for run in runs if run.usage.measured and run.run_id not in lost]
        if refs and (source := finder.sources.site if is_site else finder.sources.personal()):
            for batch in batches(refs):
                sums = source.usage(UsageQuery(Filter(list(batch)), first, last, ["run_id"]))
                lost |= {row.group[0]: sum(row.lost.values()) / 3600 for row in sums if row.usage.measured}
    return [cast(_Listed, run._replace(lost_gpu_hours=lost.get(run.run_id))) for run in runs]
