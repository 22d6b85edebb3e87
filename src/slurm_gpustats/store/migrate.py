"""Brings a database to this release's schema."""

import os
from collections.abc import Callable
from pathlib import Path

from alembic import command
from alembic.config import Config

from slurm_gpustats.model.settings import Settings
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.rejudge import rejudge
from slurm_gpustats.store.schema import REVISION


def migrate(
    database: Database,
    file_mode: int = 0o644,
    settings: Settings | None = None,
    rejudge_all: bool = False,
    progress: Callable[[int], None] | None = None,
) -> str | None:
    """Creates or upgrades the tables, and returns the revision that they had before.

    A new SQLite file gets `file_mode`, whatever the umask.
    With `settings`, stored runs that lack their causes get them.
    """
    if database.sqlite_path and not os.path.exists(database.sqlite_path):
        os.close(os.open(database.sqlite_path, os.O_CREAT | os.O_WRONLY, file_mode))
        os.chmod(database.sqlite_path, file_mode)
    with database.connect(check_schema=False) as connection:
        before = database.revision(connection)
        if before != REVISION:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            with connection.begin():
                command.upgrade(config, "head")
        if settings:
            rejudge(connection, settings, rejudge_all, progress)
    return before
