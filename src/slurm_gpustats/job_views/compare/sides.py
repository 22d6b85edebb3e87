"""Finds what each side of `sgpu compare` names: a run, an array, a step, or a run that was given a name."""

from slurm_gpustats.errors import InputError, JobNotFoundError
from slurm_gpustats.job_views.compare.rows import Side, side_of_array, side_of_run, side_of_step
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import RowQuery
from slurm_gpustats.model.runs import Run, window_start
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.query.job_results import results_from
from slurm_gpustats.slurm.ids import looks_like_jobs, parse_job_refs


def sides(
    finder: JobFinder, a: str | None, b: str | None, clusters: list[str], name: str | None, user: str
) -> tuple[Side, Side]:
    """Returns A and B or, with `name`, the last two Slurm jobs of that name and user.

    A or B can be the name of a run of `sgpu run`, and then means the newest. Twice the same means the two newest.
    """
    if name and a is None and b is None:
        return _last_two(finder, name, user, clusters)
    if a is None or b is None or name is not None:
        raise InputError("name two runs, as in `sgpu compare 7 8`, or give --name alone for the last two of that name")
    first = _id_of(finder, a, skip=int(a == b))
    return _side(finder, first, clusters), _side(finder, _id_of(finder, b, skip=0), clusters)


def _last_two(finder: JobFinder, name: str, user: str, clusters: list[str]) -> tuple[Side, Side]:
    """Returns the last two Slurm jobs of this name that have started, the older first. An array is one job."""
    rows = finder.rows(RowQuery(Filter(users=[user], names=[name], clusters=clusters), gauges=[]))
    jobs: dict[tuple[str | None, int | None], str] = {}
    for row in sorted(rows, key=lambda row: (row.info.submit or window_start(row), row.info.job_id or 0), reverse=True):
        if row.start is not None and row.source not in (RunSource.RUN, RunSource.IMPORT):
            array = row.info.array_job_id
            jobs.setdefault((row.info.cluster, array or row.info.job_id), str(array or row.run_id))
    if len(jobs) < 2:
        owner = f"uid {user}" if user.isdigit() else user
        raise JobNotFoundError(f"{owner} has {'only one job' if jobs else 'no job'} with GPUs that is named {name!r}")
    newer, older = (_side(finder, text, [key[0]] if key[0] else clusters) for key, text in list(jobs.items())[:2])
    return older, newer


def _id_of(finder: JobFinder, text: str, skip: int) -> str:
    if looks_like_jobs(text.strip()) or not text.strip():
        return text.strip()
    personal = finder.sources.personal()
    rows = personal.rows(RowQuery(Filter(names=[text]), gauges=[])) if personal else []
    named = sorted((row for row in rows if row.info.name == text), key=window_start, reverse=True)
    if len(named) > skip:
        return named[skip].run_id
    if named:
        raise JobNotFoundError(f"only one run of yours is named {text!r}, so there is none to compare it with")
    raise InputError(
        f"{text!r} is not a job id, and no run of yours has that name from `sgpu run --name`; for a Slurm job's name, "
        "use --name"
    )


def _side(finder: JobFinder, text: str, clusters: list[str]) -> Side:
    job, _, step = text.partition(".")
    refs = parse_job_refs([job])
    if len(refs) > 1 or "," in step:
        raise InputError(f"{text} names several jobs; choose one, such as {refs[0].written}")
    results = results_from(finder, finder.named(refs, clusters, timelines=False)).all_found()
    runs, group = [run for run, _ in results.runs], results.jobs[0].group
    if group and group.kind == "array" and not step:
        return side_of_array(group.id, group.runs, group.summary, group.usage)
    if len(runs) > 1:
        example = f"{runs[0].id}.{step}" if step else runs[0].id
        raise InputError(f"{text} names {len(runs)} runs; choose one, such as {example}")
    return _step(runs[0], step) if step else side_of_run(runs[0])


def _step(run: Run, label: str) -> Side:
    wanted = f"{run.id}.{int(label) if label.isdigit() else label}"
    if step := next((step for step in run.steps if step.id == wanted), None):
        return side_of_step(run, step)
    known = [step.id or "" for step in run.steps]
    has = f"it has {', '.join(known[:6])}{', …' if known[6:] else ''}" if known else "its steps were not recorded"
    raise JobNotFoundError(f"job {run.id} has no figures for step {wanted}; {has}")
