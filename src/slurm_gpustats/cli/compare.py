"""`sgpu compare`."""

from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.report import show_report
from slurm_gpustats.cli.show import Shape, not_found
from slurm_gpustats.core.errors import CheckFailedError, InputError
from slurm_gpustats.core.records import Job
from slurm_gpustats.views.table import Layout


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: a job id or a run id.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to hold against it.")],
    fail_if: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Exit 4 if it holds; repeatable.")
    ] = None,
    clusters: o.Clusters = None,
    verbose: o.Verbose = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    config: o.Config = None,
) -> None:
    """Set two runs side by side. --csv lists the keys for conditions.

    \b
    gpu_util_percent.mean<-10%   B is more than a tenth below A
    gpu_util_percent.mean<-10    B is more than 10 points below A
    gpu_util_percent.mean<60     B itself is below 60
    elapsed_seconds>+5%          B took more than 5% longer
    """
    from slurm_gpustats.analysis.compare import check, differences
    from slurm_gpustats.views.job_json import job_json
    from slurm_gpustats.views.reports import comparison

    context, shape = Context(config), Shape(as_json, as_csv).checked()
    first, second = (_one_run(context, text, context.clusters(o.words(clusters))) for text in (a, b))
    rows = differences(first, second)
    checks = [check(condition, rows) for condition in fail_if or ()]
    data, for_screen = comparison(first, second, rows, checks, verbose)
    show_report(
        data._replace(about={"jobs": [job_json(first), job_json(second)], **data.about}), shape, Layout(), for_screen
    )
    if failures := [f"{each.condition} ({each.detail})" for each in checks if each.failed]:
        raise CheckFailedError(f"failed: {'; '.join(failures)}")


def _one_run(context: Context, text: str, clusters: list[str]) -> Job:
    from slurm_gpustats.analysis.story import newest_runs
    from slurm_gpustats.slurm.ids import parse_job_refs

    refs = parse_job_refs([text])
    runs = newest_runs([run for its in context.finder.named(refs, clusters, timelines=False).values() for run in its])
    if not runs:
        raise not_found(refs)
    if len(runs) > 1:
        raise InputError(f"{text} names {len(runs)} runs; choose one, such as {runs[0].id}")
    return runs[0]
