"""The options that several commands share, spelled as sacct spells them."""

import os
from typing import Annotated

import typer

from slurm_gpustats.query.filter_words import Words, words


def new_app(help: str | None = None) -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"]}
    return typer.Typer(help=help, context_settings=settings, pretty_exceptions_enable=False, rich_markup_mode=None)


def option(*names: str, help: str, metavar: str | None = None) -> object:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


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
Search = Annotated[str | None, option("--search", metavar="TEXT", help="With this in their name, in any case.")]
WorkDir = Annotated[str | None, option("--workdir", metavar="DIR", help="Working in this folder, or under it.")]
JobIds = Annotated[Words, option("-j", "--jobs", metavar="LIST", help="With these ids: 7, 7_3, 7_[1-3], 7+1.")]
Nodes = Annotated[Words, option("-N", "--nodelist", metavar="LIST", help="On these nodes; ranges work.")]
Clusters = Annotated[Words, option("-M", "--clusters", metavar="LIST", help="On these clusters, or all.")]
AllClusters = Annotated[bool, typer.Option("-L", "--allclusters", hidden=True)]
Start = Annotated[str | None, option("-S", "--starttime", metavar="TIME", help="From 2026-11-05, 14:30, now-2days.")]
End = Annotated[str | None, option("-E", "--endtime", metavar="TIME", help="Until this time.")]
Month = Annotated[str | None, option("--month", metavar="YYYY-MM", help="In this month.")]
Node = Annotated[str | None, option("--node", metavar="NAME", help="Slurm's name for this node; else slurm.conf's.")]

UrlFile = Annotated[str | None, typer.Option(metavar="FILE", help="Holds the URL to read by, kept from users.")]
Json = Annotated[bool, option("--json", help="As JSON.")]
Csv = Annotated[bool, option("--csv", help="As CSV.")]
Html = Annotated[str | None, option("--html", metavar="FILE", help="Also write a self-contained page.")]
Plot = Annotated[bool, option("--plot", help="Draw the timelines in the terminal.")]
Timeline = Annotated[bool, option("--timeline", help="Each GPU over time; for --csv and --json too.")]
Verbose = Annotated[bool, option("-v", "--verbose", help="Show everything.")]
Trailing = Annotated[bool, option("-p", "--parsable", help="Raw values, each followed by |.")]
Parsable = Annotated[bool, option("-P", "--parsable2", help="Raw values, with | between them.")]
NoHeader = Annotated[bool, option("-n", "--noheader", help="Leave out the header.")]
Delimiter = Annotated[str, option("--delimiter", metavar="TEXT", help="In place of |, with -p or -P.")]
Sort = Annotated[str | None, option("--sort", metavar="LIST", help="By these fields; -Field for highest first.")]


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
