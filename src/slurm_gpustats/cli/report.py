"""`sgpu report`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.model.enums import ReportKind
from slurm_gpustats.model.queries import GROUPINGS
from slurm_gpustats.query.defaults import in_month
from slurm_gpustats.query.filter_words import Words, parse_filter, words
from slurm_gpustats.render.forms import OutputOptions
from slurm_gpustats.render.table import Layout

if TYPE_CHECKING:
    from slurm_gpustats.render.report import Report


def report(
    given: typer.Context,
    kind: Annotated[ReportKind, typer.Argument(metavar="REPORT", help="One of those above.", show_default=False)],
    by: Annotated[
        str | None, typer.Option(metavar="LIST", help=f"Group by {', '.join(GROUPINGS)}, cause, day, week or month.")
    ] = None,
    fields: Annotated[
        Words, o.option("-o", "--format", metavar="LIST", help="Columns, by title or key; +X adds.")
    ] = None,
    running: Annotated[bool, typer.Option("--running", help="With idle: who is idle right now.")] = False,
    idle_for: Annotated[str | None, typer.Option(metavar="TIME", help="With --running: for how long (10min).")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="With idle: this many rows.")] = 20,
    month: o.Month = None,
    start: o.Start = None,
    end: o.End = None,
    users: o.Users = None,
    all_users: o.AllUsers = False,
    me: o.Me = False,
    accounts: o.Accounts = None,
    partitions: o.Partitions = None,
    qos: o.Qos = None,
    states: o.States = None,
    names: o.Names = None,
    job_ids: o.JobIds = None,
    nodes: o.Nodes = None,
    clusters: o.Clusters = None,
    all_clusters: o.AllClusters = False,
    sort: o.Sort = None,
    trailing: o.Trailing = False,
    parsable: o.Parsable = False,
    delimiter: o.Delimiter = "|",
    no_header: o.NoHeader = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    html: o.Html = None,
    verbose: o.Verbose = False,
    config: o.Config = None,
) -> None:
    """Where the GPU-hours go: all users, the last 7 days (nodes, cluster: 24 hours).

    \b
    users       who lost the most GPU-hours, why, and the trend
    accounts    the same, by account
    idle        the same, by job
    demand      the queue beside the GPUs that were held, idle and unheld
    models      each model's use, wait, and the memory that its jobs need
    statement   one account's month on one page; -A names it
    nodes       each node's cards, whether jobs hold them or not
    cluster     the same, for the whole cluster
    health      GPUs with errors, that misreport, or that are slow or hot
    actions     warnings, cancels and snoozes of idle jobs
    """
    from slurm_gpustats.reports.card_reports import cards_report
    from slurm_gpustats.reports.named_reports import ReportRequest, named_report

    request = ReportRequest(kind, by, running, idle_for, limit).checked()
    wanted, context = OutputOptions(as_json, as_csv, verbose, html=html).checked(), Context(config)
    users = o.chosen_users(given, users, me, all_users)
    calendar = context.finder.calendar
    where = parse_filter(users, accounts, partitions, qos, states, names, job_ids, nodes, start, end, calendar.zone)
    if month is not None:
        where = in_month(where, month, calendar)
    where = where._replace(clusters=context.clusters(o.chosen_clusters(given, clusters, all_clusters)))
    result, for_screen = named_report(context.finder, where, request)
    if kind == ReportKind.nodes and verbose and not as_json:
        result = cards_report(result)
    show_report(
        result,
        wanted,
        Layout(",".join(words(fields)) or None, parsable or trailing, trailing, delimiter or "|", not no_header, sort),
        for_screen,
    )


def show_report(
    result: "Report", wanted: OutputOptions, layout: Layout, for_screen: "Callable[[Report], Report] | None" = None
) -> None:
    """Prints or writes a report in the wanted form.

    `for_screen` lays it out anew for people, where that differs from what programs get.
    """
    from slurm_gpustats.render.report import report_forms, sorted_report

    result = sorted_report(result, layout.sort) if layout.sort else result
    if layout.format:
        result, for_screen = result.with_format(layout.format.split(",")), None
    shown = result.for_people(wanted.verbose)

    def page() -> str:
        from slurm_gpustats.render.html.page import page
        from slurm_gpustats.reports.page import report_parts

        return page(result.title, report_parts(shown))

    output.present(report_forms(result, lambda: for_screen(result) if for_screen else shown, layout, page), wanted)
