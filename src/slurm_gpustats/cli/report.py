"""`sgpu report`."""

import sys
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.show import OutputOptions
from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.queries import GROUPINGS
from slurm_gpustats.query.defaults import in_month
from slurm_gpustats.views.table import Layout

if TYPE_CHECKING:
    from slurm_gpustats.views.report_table import Report


class Kind(StrEnum):
    idle = "idle"
    users = "users"
    accounts = "accounts"
    nodes = "nodes"
    cluster = "cluster"
    health = "health"


def report(
    given: typer.Context,
    kind: Annotated[Kind, typer.Argument(metavar="REPORT", help="One of the six above.", show_default=False)],
    by: Annotated[str | None, typer.Option(metavar="LIST", help=f"Group by any of {', '.join(GROUPINGS)}.")] = None,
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
    idle        allocations ranked by the hours that they lost, with the cause
    users       GPU-hours allocated, idle and unused, energy and cost
    accounts    the same, by account
    nodes       each node's cards, whether jobs hold them or not
    cluster     the same, for the whole cluster
    health      GPUs with errors, that misreport, or that are slow or hot
    """
    from slurm_gpustats.query.reporter import Reporter
    from slurm_gpustats.slurm.times import parse_duration
    from slurm_gpustats.views import reports

    if ((running or idle_for) and kind != Kind.idle) or (by and kind not in (Kind.users, Kind.accounts)):
        raise InputError("--running and --idle-for belong to `report idle`, and --by to `report users` and `accounts`")
    wanted, context = OutputOptions(as_json, as_csv, verbose, html=html).checked(), Context(config)
    users = o.chosen_users(given, users, me, all_users)
    where = o.parse_filter(users, accounts, partitions, qos, states, names, job_ids, nodes, start, end)
    if month is not None:
        where = in_month(where, month, context.settings)
    where = where._replace(clusters=context.clusters(o.chosen_clusters(given, clusters, all_clusters)))
    reporter = Reporter(context.finder, where, default_days=1 if kind in (Kind.nodes, Kind.cluster) else 7)
    for_screen = None
    if running or idle_for:
        seconds = parse_duration(idle_for or "10min")
        result = reports.idle_now_report(reporter.idle_now(seconds, limit), seconds)
    elif kind == Kind.idle:
        result = reports.idle_report(reporter.idle(limit))
    elif kind == Kind.health:
        result = reports.health_report(reporter.health())
        for_screen = reports.health_for_screen
    elif kind == Kind.cluster:
        result = reports.cluster_report(reporter.cluster())
        for_screen = reports.cluster_blocks
    elif kind == Kind.nodes:
        result = reports.nodes_report(reporter.nodes())
        result = reports.cards_report(result) if verbose and not as_json else result
    else:
        groupings = _groupings(by or kind.removesuffix("s"))
        result = reports.usage_report(groupings, reporter.usage(groupings))
    show_report(
        result, wanted, Layout(None, parsable or trailing, trailing, delimiter or "|", not no_header, sort), for_screen
    )


def show_report(
    result: "Report", wanted: OutputOptions, layout: Layout, for_screen: "Callable[[Report], Report] | None" = None
) -> None:
    """Prints or writes a report in the wanted form.

    `for_screen` lays it out anew for people, where that differs from what programs get.
    """
    from slurm_gpustats.views.report_table import report_csv, report_lines, sorted_report
    from slurm_gpustats.views.terminal import detect_terminal

    result = sorted_report(result, layout.sort) if layout.sort else result
    if wanted.html:
        from slurm_gpustats.views.html.page import page
        from slurm_gpustats.views.html.report_page import report_parts

        output.write_file(wanted.html, page(result.title, report_parts(result)))
    if wanted.json:
        output.emit(output.json_text({**result.about, "rows": result.rows}))
    elif wanted.csv:
        output.emit(report_csv(result, layout.header))
    elif wanted.html != "-":
        shown = for_screen(result) if for_screen and not layout.parsable else result
        output.show(report_lines(shown, detect_terminal(sys.stdout), layout))


def _groupings(text: str) -> list[str]:
    groupings = list(dict.fromkeys(o.words([text.lower()])))
    for name in groupings or [""]:
        if name not in GROUPINGS:
            raise InputError(f"--by cannot group by {name!r}{suggestion(name, list(GROUPINGS)) or '; see --help'}")
    return groupings
