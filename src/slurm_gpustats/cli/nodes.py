"""`sgpu admin nodes` and `sgpu admin retire`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.report import show_report
from slurm_gpustats.errors import CheckFailedError, InputError
from slurm_gpustats.model.privacy import NODES
from slurm_gpustats.render.forms import OutputOptions
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.render.table import Layout
from slurm_gpustats.render.terminal import iso_time
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.store.locations import query_url, writer_url
from slurm_gpustats.units import plural

if TYPE_CHECKING:
    from slurm_gpustats.admin.nodes import NodeState

_NOTES = {
    "quiet": "quiet: run `sgpu admin doctor` there. If the node is gone for good, run `sgpu admin retire NODE`.",
    "unmeasured": "unmeasured: check its hooks. `sgpu admin doctor --job --sbatch=--nodelist=NODE` there clears this.",
    "unheard": "unheard: it has had no GPU job since the install. `sgpu admin inventory` there would report at once.",
    "removed": "removed: Slurm has no such GPU node. Its cards count until `sgpu admin retire NODE`, or for 30 days.",
}


def nodes(
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    parsable: o.Parsable = False,
    no_header: o.NoHeader = False,
    config: o.Config = None,
) -> None:
    """List every GPU node with its last contact. Exits 4 if one is quiet, or misses its jobs."""
    from slurm_gpustats.admin.nodes import Status, node_states
    from slurm_gpustats.admin.site import Site

    wanted = OutputOptions(as_json, as_csv).checked()
    with _connected(Context(config), writable=False) as (connection, cluster):
        states = node_states(connection, Site(), cluster)
    columns = [Column("node", "Node"), Column("status", "Status"), Column("slurm_state", "Slurm")]
    columns += [Column("last_contact", "Last contact", "time", unknown="never"), Column("release", "Release")]
    columns += [Column("backlog", "Backlog", ""), Column("clock_offset_seconds", "Clock s", "points")]
    notes = [f"{state.node}: {state.cause}." for state in states if state.cause and state.status != Status.RETIRED]
    notes += [f"{it.node}: {plural(it.contact.set_aside, 'file')} set aside." for it in states if it.contact.set_aside]
    notes += [note for status, note in _NOTES.items() if any(state.status == status for state in states)]
    report = Report("GPU nodes", columns, list(map(_row, states)), notes, {"cluster": cluster})
    show_report(report, wanted, Layout(parsable=parsable, header=not no_header))
    if quiet := [state.node for state in states if state.status == Status.QUIET]:
        raise CheckFailedError(f"no word from {hostlist.compress(quiet)}")
    if unmeasured := [state.node for state in states if state.status == Status.UNMEASURED]:
        raise CheckFailedError(f"the latest GPU job on {hostlist.compress(unmeasured)} was not measured")


def retire(
    names: Annotated[str, typer.Argument(metavar="NODES", help="Such as gpu[01-04].", show_default=False)],
    config: o.Config = None,
) -> None:
    """Stop counting these nodes and their cards. Their history stays, and one that reports again is back."""
    from slurm_gpustats.admin.nodes import retire_nodes
    from slurm_gpustats.admin.site import Site

    if not (listed := hostlist.expand(names)):
        raise InputError("name the nodes to retire; `sgpu admin nodes` lists them")
    with _connected(Context(config), writable=True) as (connection, cluster):
        cards = retire_nodes(connection, Site(), cluster, listed)
    output.show([f"Retired {hostlist.compress(listed)}, with {plural(cards, 'card')}."])


@contextmanager
def _connected(context: Context, writable: bool) -> Iterator[tuple[Any, str | None]]:
    from slurm_gpustats.admin.nodes import only_cluster
    from slurm_gpustats.service.gate import Gate
    from slurm_gpustats.store.database import Database

    settings = context.settings
    database = Database(writer_url(settings) if writable else query_url(settings, context.config), writable)
    Gate(settings, database).limits(os.geteuid()).check(NODES)
    with database.connect() as connection:
        yield connection, next(iter(context.clusters(None)), None) or only_cluster(connection)


def _row(state: "NodeState") -> dict[str, Any]:
    contact = state.contact
    return {
        "node": state.node,
        "status": state.status,
        "slurm_state": state.slurm_state,
        "last_contact": contact.contact_at and iso_time(contact.contact_at),
        "release": contact.release,
        "backlog": contact.backlog,
        "clock_offset_seconds": None if contact.clock_offset_seconds is None else round(contact.clock_offset_seconds),
        "set_aside": contact.set_aside,
        "cause": state.cause,
    }
