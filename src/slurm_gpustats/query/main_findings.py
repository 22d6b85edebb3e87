"""The main finding of each run in a list. It needs the runs' GPUs and timelines, which a list's rows lack."""

from collections.abc import Sequence

from slurm_gpustats.batches import batches
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import RowQuery, RunQuery
from slurm_gpustats.model.runs import ListedRun, Run
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import judged

_RUNS_AT_ONCE = 100  # so that a long list never has all its timelines in memory


def rows_with_findings(finder: JobFinder, query: RowQuery, duplicates: bool) -> list[ListedRun]:
    """Returns the same rows as `finder.rows`, each with its `finding`."""
    rows: list[ListedRun] = []
    for batch in batches(finder.rows(query, duplicates, timelines=True), _RUNS_AT_ONCE):
        whole = _whole_runs(finder, batch)
        for row in batch:
            run = whole.get(row.run_id)  # it is gone if a sync has just merged it
            rows.append(row._replace(finding=judged(finder, run).run.finding if run else None))
    return rows


def _whole_runs(finder: JobFinder, rows: Sequence[ListedRun]) -> dict[str, Run]:
    runs = {row.run_id: row for row in rows if isinstance(row, Run)}
    for is_site in (True, False):  # the user's own database is opened only if it is needed
        refs = [JobRef(run_id=row.run_id) for row in rows if row.run_id not in runs]
        if refs and (source := finder.sources.site if is_site else finder.sources.personal()):
            runs |= {run.run_id: finder.credited(run) for run in source.runs(RunQuery(Filter(refs), timelines=True))}
    return runs
