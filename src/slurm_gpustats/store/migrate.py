"""Brings a database to this release's schema."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from slurm_gpustats.errors import InputError
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.rejudge import move_days, rejudge
from slurm_gpustats.store.schema import REVISION, metadata
from slurm_gpustats.store.writer import site_calendar

# A server goes on with the statement of a migration that was killed, and two admins may start one each.
_WAIT_FOR_OTHERS = {
    "postgresql": "SELECT pg_advisory_xact_lock(1936158837)",
    "mysql": "SELECT GET_LOCK(MD5(CONCAT('sgpu ', DATABASE())), 86400)",
}


def migrate(
    database: Database,
    file_mode: int = 0o644,
    settings: Settings | None = None,
    rejudge_all: bool = False,
    progress: Callable[[int], None] | None = None,
) -> str | None:
    """Creates or upgrades the tables, and returns the revision that they had before.

    A new SQLite file gets `file_mode`, whatever the umask.
    With `settings`, the site gets its time zone, and stored runs their causes and their days in that zone.
    """
    if database.sqlite_path and not os.path.exists(database.sqlite_path):
        os.close(os.open(database.sqlite_path, os.O_CREAT | os.O_WRONLY, file_mode))
        os.chmod(database.sqlite_path, file_mode)
    with database.connect(check_schema=False) as connection:
        before = database.revision(connection)
        if before != REVISION:
            _upgrade(database, connection)
        if settings:
            site_calendar(connection, settings, may_go_back=True)
            rejudge(connection, settings, rejudge_all, progress)
            move_days(connection, settings, progress=progress)
    return before


def _upgrade(database: Database, connection: sa.Connection) -> None:
    """If this is cut off, PostgreSQL and SQLite undo all of it. The others carry on when it is run again."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    with ExitStack() as stack, connection.begin():
        if database.backend == "mysql":
            from slurm_gpustats.store.backends.mysql import skipping_what_is_done  # PyMySQL is an extra

            stack.enter_context(skipping_what_is_done(connection.engine))
        if wait := _WAIT_FOR_OTHERS.get(database.backend):
            connection.exec_driver_sql(wait)
        tables = set(sa.inspect(connection).get_table_names())
        if "alembic_version" not in tables and (taken := sorted(tables & metadata.tables.keys())):
            raise InputError(
                f"the database {database.name} has another program's table {taken[0]}; give sgpu a database of its own"
            )
        command.upgrade(config, "head")
