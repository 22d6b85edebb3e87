"""The options that several commands share, spelled as sacct spells them."""

import time
from typing import Annotated

import typer

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.ids import parse_job_refs, parse_states
from slurm_gpustats.slurm.times import parse_time


def new_app(help: str | None = None) -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"]}
    return typer.Typer(help=help, context_settings=settings, pretty_exceptions_enable=False, rich_markup_mode=None)


def option(*names: str, help: str, metavar: str | None = None) -> object:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Words = list[str] | None
Config = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="The settings; else $SGPU_CONFIG, else /etc/sgpu/sgpu.toml."),
]
Users = Annotated[Words, option("-u", "--user", "--uid", metavar="LIST", help="Of these users.")]
AllUsers = Annotated[bool, typer.Option("-a", "--allusers", help="Of all users.")]
Accounts = Annotated[Words, option("-A", "--accounts", metavar="LIST", help="In these accounts.")]
Partitions = Annotated[Words, option("-r", "--partition", metavar="LIST", help="In these partitions.")]
Qos = Annotated[Words, option("-q", "--qos", metavar="LIST", help="With these QOS.")]
States = Annotated[Words, option("-s", "--state", metavar="LIST", help="In these states, such as R or FAILED.")]
Names = Annotated[Words, option("--name", metavar="LIST", help="With these names.")]
JobIds = Annotated[Words, option("-j", "--jobs", metavar="LIST", help="With these ids: 7, 7_3, 7+1.")]
Nodes = Annotated[Words, option("-N", "--nodelist", metavar="LIST", help="On these nodes; ranges work.")]
Clusters = Annotated[Words, option("-M", "--clusters", metavar="LIST", help="On these clusters, or all.")]
Start = Annotated[str | None, option("-S", "--starttime", metavar="TIME", help="From 2026-11-05, 14:30, now-2days.")]
End = Annotated[str | None, option("-E", "--endtime", metavar="TIME", help="Until this time.")]
Month = Annotated[str | None, option("--month", metavar="YYYY-MM", help="In this month.")]

Json = Annotated[bool, option("--json", help="As JSON.")]
Csv = Annotated[bool, option("--csv", help="As CSV.")]
Html = Annotated[str | None, option("--html", metavar="FILE", help="Also write a self-contained page.")]
Plot = Annotated[bool, option("--plot", help="Draw the timelines in the terminal.")]
Verbose = Annotated[bool, option("-v", "--verbose", help="Show everything.")]
Trailing = Annotated[bool, option("-p", "--parsable", help="Raw values, each followed by |.")]
Parsable = Annotated[bool, option("-P", "--parsable2", help="Raw values, with | between them.")]
NoHeader = Annotated[bool, option("-n", "--noheader", help="Leave out the header.")]
Delimiter = Annotated[str, option("--delimiter", metavar="TEXT", help="In place of |, with -p or -P.")]
Sort = Annotated[str | None, option("--sort", metavar="LIST", help="By these fields; -Field for highest first.")]


def words(given: Words) -> list[str]:
    """Splits the values of a repeatable, comma-separated option into one list."""
    return [word.strip() for each in given or () for word in each.split(",") if word.strip()]


def parse_filter(
    users: Words,
    accounts: Words,
    partitions: Words,
    qos: Words,
    states: Words,
    names: Words,
    job_ids: Words,
    nodes: Words,
    start: str | None,
    end: str | None,
) -> Filter:
    now = time.time()
    where = Filter(
        refs=parse_job_refs(job_ids or []),
        users=words(users),
        accounts=words(accounts),
        partitions=words(partitions),
        qos=words(qos),
        states=parse_states(words(states)),
        names=words(names),
        nodes=[node for each in nodes or () for node in hostlist.expand(each)],
        start=None if start is None else parse_time(start, now),
        end=None if end is None else parse_time(end, now),
    )
    if where.start is not None and where.end is not None and where.start > where.end:
        raise InputError(f"-S {start} is after -E {end}; swap them")
    if not all(
        word.isprintable() for word in (*where.users, *where.accounts, *where.partitions, *where.qos, *where.nodes)
    ):
        raise InputError("a user, account, partition, QOS or node is named with an unprintable character; retype it")
    return where
