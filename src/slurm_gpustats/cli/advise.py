"""`sgpu advise`."""

import os
import sys
import time
from contextlib import nullcontext
from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.report import show_report
from slurm_gpustats.errors import InputError
from slurm_gpustats.job_views.advice import advice_forms, backtest_report
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.runs import RunRow
from slurm_gpustats.query.adviser import Adviser, history
from slurm_gpustats.query.filter_words import parse_filter, words
from slurm_gpustats.render.forms import OutputOptions
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm.ids import parse_job_refs

_YEAR_SECONDS = 365 * 86400.0


def advise(
    job: Annotated[str | None, typer.Argument(metavar="JOBID", help="A job or an array.", show_default=False)] = None,
    name: Annotated[str | None, o.option("--name", metavar="NAME", help="Your newest job with this name.")] = None,
    backtest: Annotated[bool, o.option("--backtest", help="How the advice would have done on past jobs.")] = False,
    history: Annotated[
        str | None, o.option("--history", metavar="FILE", help="Back-test on this output of sacct -P; - is stdin.")
    ] = None,
    users: Annotated[
        list[str] | None, o.option("-u", "--user", metavar="LIST", help="Whose jobs, for --name or --backtest.")
    ] = None,
    start: Annotated[
        str | None, o.option("-S", "--starttime", metavar="TIME", help="Back-test from here; else a year, or FILE.")
    ] = None,
    end: o.End = None,
    clusters: o.Clusters = None,
    as_json: o.Json = False,
    as_csv: Annotated[bool, o.option("--csv", help="The back-test as CSV.")] = False,
    config: o.Config = None,
) -> None:
    """What to ask sbatch for next time, from a job and its like runs."""
    context, wanted = Context(config), OutputOptions(as_json, as_csv).checked()
    if (job is not None) + (name is not None) + backtest != 1:
        raise InputError("give one of a job id, --name NAME and --backtest")
    where = parse_filter(users, start=start, end=end)
    if history is not None:
        if not backtest:
            raise InputError("--history belongs to --backtest")
        _show_backtest_of_file(history, where._replace(clusters=words(clusters)), wanted)
        return
    where = where._replace(clusters=context.clusters(words(clusters)))
    if backtest:
        _show_backtest(context, where, wanted)
        return
    if start or end or as_csv or len(where.users) > (job is None):
        raise InputError("-S, -E and --csv belong to --backtest, and -u takes one user for --name")
    refs = parse_job_refs([job] if job is not None else [])
    if len(refs) != (job is not None):
        raise InputError("advice is for one job or array at a time; give one id")
    adviser = Adviser(context.finder)
    if refs:
        result, advice = adviser.for_id(refs[0], where.clusters)
    else:
        result, advice = adviser.for_name(name or "", (where.users or [str(os.geteuid())])[0], where.clusters)
    output.present(advice_forms(result.runs[0].run, advice), wanted)


def _show_backtest(context: Context, where: Filter, wanted: OutputOptions) -> None:
    from slurm_gpustats.advice.backtest import backtest

    end = min(time.time(), where.end or time.time())
    start = end - _YEAR_SECONDS if where.start is None else where.start
    if start >= end:
        raise InputError("-S must be in the past, and before -E")
    result = backtest(history(context.finder, where, start, end), context.settings.findings)
    show_report(backtest_report(result, start, end), wanted)


def _show_backtest_of_file(path: str, where: Filter, wanted: OutputOptions) -> None:
    from slurm_gpustats.advice.backtest import backtest
    from slurm_gpustats.advice.history_file import read_history

    def is_wanted(run: RunRow) -> bool:
        in_window = (where.start or 0) <= (run.start or 0) < (where.end or float("inf"))
        on_cluster = not (where.clusters and run.info.cluster) or run.info.cluster in where.clusters
        return in_window and on_cluster and (not where.users or run.info.user in where.users)

    name = "standard input" if path == "-" else path
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            result = backtest((run for run in read_history(file) if is_wanted(run)), FindingSettings())
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    if result.span is None:
        raise InputError(
            f"{name} has no job that ended" + ("" if where == Filter() else " and passes -S, -E, -u and -M")
        )
    show_report(backtest_report(result, where.start or result.span[0], where.end or result.span[1]), wanted)
