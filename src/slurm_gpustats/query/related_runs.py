"""The runs that belong with a job: its restarts, and the last time that its owner ran the same work."""

from slurm_gpustats.accounting.requeues import earlier_attempts
from slurm_gpustats.advice.like_runs import ANY, name_pattern
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import REQUEUE_STATES
from slurm_gpustats.model.queries import RowQuery
from slurm_gpustats.model.runs import Run, RunRow, window_start
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import JobResult, results_from
from slurm_gpustats.slurm.ids import parse_job_refs

_OWN_SOURCES = (RunSource.RUN, RunSource.IMPORT)
_MOST_CANDIDATES = 50


def with_restarts(finder: JobFinder, job: JobResult) -> JobResult:
    """Widens the result of one run to all runs of its job, if that was requeued. It still shows that run."""
    run, site = job.runs[0].run, finder.sources.site
    if job.group or len(job.runs) > 1 or not site or run.source in _OWN_SOURCES:
        return job
    clusters = [run.info.cluster] if run.info.cluster else []
    stored = site.rows(RowQuery(Filter(raw_job_ids=[run.info.job_id], clusters=clusters), gauges=[]))
    if len(stored) < 2 and run.info.state not in REQUEUE_STATES:
        return job
    [same_id] = finder.named(parse_job_refs([run.id]), clusters).values()
    for last in sorted(same_id, key=lambda each: (each.info.state == "PENDING", window_start(each)), reverse=True):
        runs = [*earlier_attempts(last, same_id), last]
        if len(runs) > 1 and run.run_id in {each.run_id for each in runs}:
            whole = results_from(finder, {JobRef(run_id=last.run_id): runs}).jobs[0]
            return job._replace(group=whole.group and whole.group._replace(id=run.id))
    return job


def previous_run(finder: JobFinder, runs: list[Run]) -> RunRow | None:
    """Returns the owner's last run before these that has the same name, but for its counters and dates."""
    first = min(runs, key=window_start)
    info, pattern = first.info, name_pattern(first.info)
    source = finder.sources.personal() if first.source in _OWN_SOURCES else finder.sources.site
    if not (source and info.name and first.start) or info.uid is None:
        return None
    where = Filter(uid=info.uid, clusters=[info.cluster] if info.cluster else [], end=first.start - 1)
    where = where._replace(name_part=max(pattern.split(ANY), key=len))
    rows = source.rows(RowQuery(where, [], "-end", _MOST_CANDIDATES))
    alike = [row for row in rows if name_pattern(row.info) == pattern and row.usage.measured]
    return max(alike, key=window_start, default=None)
