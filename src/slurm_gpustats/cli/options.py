"""The options that several commands share, spelled as sacct spells them."""

import os
import time
from contextlib import suppress
from typing import Annotated

import typer

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.ids import parse_job_refs, parse_states
from slurm_gpustats.slurm.times import parse_time

_MOST_NAMES = 2000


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
Users = Annotated[Words, option("-u", "--user", "--uid", metavar="LIST", help="Of these users; -1 for all.")]
Me = Annotated[bool, typer.Option("--me", help="Of yourself.")]
AllUsers = Annotated[bool, typer.Option("-a", "--allusers", help="Of all users.")]
Accounts = Annotated[Words, option("-A", "--accounts", metavar="LIST", help="In these accounts.")]
Partitions = Annotated[Words, option("-r", "--partition", metavar="LIST", help="In these partitions.")]
Qos = Annotated[Words, option("-q", "--qos", metavar="LIST", help="With these QOS.")]
States = Annotated[Words, option("-s", "--state", metavar="LIST", help="In these states, such as R or FAILED.")]
Names = Annotated[Words, option("--name", metavar="LIST", help="With these names.")]
JobIds = Annotated[Words, option("-j", "--jobs", metavar="LIST", help="With these ids: 7, 7_3, 7_[1-3], 7+1.")]
Nodes = Annotated[Words, option("-N", "--nodelist", metavar="LIST", help="On these nodes; ranges work.")]
Clusters = Annotated[Words, option("-M", "--clusters", metavar="LIST", help="On these clusters, or all.")]
AllClusters = Annotated[bool, typer.Option("-L", "--allclusters", hidden=True)]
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


def chosen_users(given: typer.Context, users: Words, me: bool, all_users: bool) -> Words:
    """The users that -u, --me and -a mean, or None for all of them."""
    named = words(users) + ([str(os.geteuid())] if me else [])
    return None if "-1" in named or (all_users and _is_last(given, "all_users", users=users, me=me)) else named


def chosen_clusters(given: typer.Context, clusters: Words, all_clusters: bool) -> list[str]:
    return ["all"] if all_clusters and _is_last(given, "all_clusters", clusters=clusters) else words(clusters)


def _is_last(given: typer.Context, name: str, **rivals: object) -> bool:
    """Whether an option came after those that contradict it. As in sacct, the later one wins."""
    order = list(given.params)  # Typer fills these in the order of the command line
    return all(order.index(name) > order.index(rival) for rival, value in rivals.items() if value)


def _with_ranges(given: Words) -> list[str]:
    """sacct reads gpu[1-2] as gpu1 and gpu2 in a list of names. The text itself counts too: a job can be so named."""
    names = words(given)
    for text in given or ():
        with suppress(InputError):
            names += hostlist.expand(text) if "[" in text and " " not in text else []
    if len(names) > _MOST_NAMES:
        raise InputError(f"a list has more than {_MOST_NAMES:,} names; narrow it")
    return names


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
        accounts=_with_ranges(accounts),
        partitions=_with_ranges(partitions),
        qos=words(qos),
        states=parse_states(words(states)),
        names=_with_ranges(names),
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
