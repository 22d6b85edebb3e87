"""`sgpu compare`."""

import os
from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.report import show_report
from slurm_gpustats.errors import CheckFailedError
from slurm_gpustats.job_views.compare.rows import checks_of, differences
from slurm_gpustats.job_views.compare.sides import sides
from slurm_gpustats.job_views.compare.table import comparison_data, comparison_for_screen
from slurm_gpustats.query.filter_words import words
from slurm_gpustats.render.forms import OutputOptions


def compare(
    a: Annotated[
        str | None, typer.Argument(metavar="A", help="The baseline: a job, array, step, run id or run's name.")
    ] = None,
    b: Annotated[str | None, typer.Argument(metavar="B", help="What to hold against it.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Take your last two Slurm jobs of this name.")
    ] = None,
    user: Annotated[str | None, typer.Option("-u", "--user", metavar="USER", help="With --name: this user's.")] = None,
    fail_if: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Exit 4 if it holds, or a run did not complete.")
    ] = None,
    clusters: o.Clusters = None,
    verbose: o.Verbose = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    config: o.Config = None,
) -> None:
    """Set two runs, arrays or steps side by side. --csv lists the keys for conditions.

    \b
    progress.per_second<-5%      B's rate is more than 5% below A's
    gpu_util_percent.mean<-10%   B is more than a tenth below A
    gpu_util_percent.mean<-10    B is more than 10 points below A
    gpu_util_percent.mean<60     B itself is below 60
    elapsed_seconds>+5%          B took more than 5% longer
    """

    context, wanted = Context(config), OutputOptions(as_json, as_csv).checked()
    first, second = sides(context.finder, a, b, context.clusters(words(clusters)), name, user or str(os.geteuid()))
    rows = differences(first, second)
    checks = checks_of(fail_if or (), first, second, rows)
    for_screen = comparison_for_screen(first, second, rows, checks, verbose)
    show_report(comparison_data(first, second, rows, checks), wanted, for_screen=lambda _: for_screen)
    if failures := [f"{each.condition} ({each.detail})" for each in checks if each.failed]:
        raise CheckFailedError(f"failed: {'; '.join(failures)}")
