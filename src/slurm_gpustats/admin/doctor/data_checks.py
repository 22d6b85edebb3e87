"""Checks of the database, and of what has and has not reached it."""

import os
import time
from collections.abc import Iterator
from typing import Any

from slurm_gpustats import units
from slurm_gpustats.admin.doctor.node_checks import file_system_of, is_networked
from slurm_gpustats.admin.doctor.policy_checks import check_alerts, check_policy
from slurm_gpustats.admin.nodes import Status, node_states, only_cluster
from slurm_gpustats.admin.site import Site
from slurm_gpustats.errors import SgpuError
from slurm_gpustats.model.diagnosis import Check, failed, passed, skipped, warned
from slurm_gpustats.settings.paths import reader_url_path
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.store import roles, upkeep
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.locations import open_for_writing, serving_url

_SYNC_SECONDS = 3600.0
_MOST_NAMED_NODES = 5
_ROLES = "`sgpu admin install` prints the SQL for the roles."
_SERVER = "Use PostgreSQL or MariaDB: see --database in `sgpu admin install --help`."


def check_database(settings: Settings, site: Site, config: str) -> Iterator[Check]:
    as_reader = settings.database and os.geteuid() != 0 and not os.access(settings.writer_url_file or "/", os.W_OK)
    try:
        database = Database(settings.database or "") if as_reader else open_for_writing(settings, timeout=20)
        if database.sqlite_path:
            yield _sqlite(database.sqlite_path, site)
        with database.connect() as connection:
            yield passed("database", f"{database.name} answers, with this release's schema")
            yield skipped("writer", "only root can try it") if as_reader else _writer(connection)
            if not database.sqlite_path:
                yield from _server(connection, as_writer=not as_reader)
            yield from _arrivals(connection, site, settings)
            yield _clocks(connection)
            yield from check_policy(connection, settings)
            yield from check_alerts(connection, settings)
    except SgpuError as error:
        cause, _, cure = str(error).rpartition("; ")
        yield failed("database", cause or cure, f"{cure[:1].upper()}{cure[1:]}.")
        return
    if not database.sqlite_path:
        yield _reader(settings, config)


def _sqlite(path: str, site: Site) -> Check:
    nodes, kind = site.addresses(), file_system_of(path)
    if is_networked(kind):
        return failed("sqlite", f"{path} is on {kind}, where SQLite's locks cannot be trusted", _SERVER)
    if len(nodes) > 1:
        report = failed if len(set(nodes.values())) > 1 else warned
        return report("sqlite", f"SQLite serves one machine, and this cluster has {len(nodes)} GPU nodes", _SERVER)
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o644
    if mode & 0o002:
        return failed("sqlite", f"any user can change {path}", f"Run `chmod o-w {path}`.")
    return passed("sqlite", "SQLite suits this one machine")


def _writer(connection: Any) -> Check:
    if locked := roles.unchangeable_tables(connection):
        return failed("writer", f"the writer cannot change {', '.join(locked)}", _ROLES)
    return passed("writer", "the writer can change rows")


def _reader(settings: Settings, config: str) -> Check:
    if not (settings.database or os.path.exists(reader_url_path(config))):
        return passed("reader", "users cannot reach the database from this machine")
    who = "any user" if settings.database else "the service"
    try:
        with Database(serving_url(settings, config, None), timeout=20).connect() as connection:
            changeable = roles.changeable_tables(connection)
    except SgpuError as error:
        return failed("reader", str(error), _ROLES)
    if changeable:
        return failed("reader", f"{who} can change {', '.join(changeable)} by the URL to read by", _ROLES)
    return passed("reader", f"{who} can read, and cannot change a row")


def _server(connection: Any, as_writer: bool) -> Iterator[Check]:
    if encoding := connection.info.get("narrow_encoding"):
        message = f"the database's encoding is {encoding}, so other characters in names are stored as ?"
        yield warned("encoding", message, "Dump it, and restore it into one made with ENCODING 'UTF8'.")
    if as_writer and roles.can_change_schema(connection):
        cure = "Set owner_url_file, and run `sgpu admin install`, which prints the SQL."
        yield warned("owner", "every node has the password of a role that can drop the tables", cure)
    elif as_writer:
        yield passed("owner", "nodes cannot change the schema")


def _arrivals(connection: Any, site: Site, settings: Settings) -> Iterator[Check]:
    """Checks that every node with GPU jobs is reporting, and that sync runs."""
    now, states = (
        time.time(),
        node_states(connection, site, settings.cluster or local_cluster() or only_cluster(connection)),
    )
    if quiet := [state.node for state in states if state.status == Status.QUIET]:
        cure = "`sgpu admin nodes` says what was expected. Run the doctor there, or retire a node that is gone."
        yield failed("silent_nodes", f"no word from {hostlist.compress(quiet)}", cure)
    else:
        yield passed("silent_nodes", "no node has gone silent")
    if missing := [state.node for state in states if state.status == Status.UNMEASURED]:
        message = f"the latest GPU job on {hostlist.compress(missing)} was not reported, though the node is in touch"
        yield warned("unreported_jobs", message, "Run `sgpu admin doctor --job --sbatch=--nodelist=NODE` there.")
    synced = upkeep.latest_sync(connection)
    if synced is None or now - synced > _SYNC_SECONDS:
        when = f"last ran {units.duration(now - synced)} ago" if synced else "has never run"
        yield warned(
            "sync",
            f"sync {when}, so reports lack arrays and shard sizes",
            "On one machine, enable sgpu-sync.timer, which `sgpu admin install --units DIR` writes.",
        )
    else:
        yield passed("sync", f"sync ran {units.duration(now - synced)} ago")


def _clocks(connection: Any) -> Check:
    """Checks the nodes' clocks against the controller's, by the last day's jobs."""
    wrong = [
        f"{node} is {abs(offset):.0f} s {'fast' if offset > 0 else 'slow'}"
        for node, offset in upkeep.wrong_clocks(connection, time.time() - 86400).items()
    ]
    if not wrong:
        return passed("clocks", "no recent job shows a node's clock to be off")
    more = f", and {len(wrong) - _MOST_NAMED_NODES} more are off" if len(wrong) > _MOST_NAMED_NODES else ""
    message = f"by Slurm's times, the clock of {', '.join(wrong[:_MOST_NAMED_NODES])}{more}"
    return warned(
        "clocks", message, "Check its time service. Jobs get Slurm's times, but cards' hours keep the node's."
    )
