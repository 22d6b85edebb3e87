"""A migrated database, with short ways to write to it and to read it back."""

import functools
import time
from pathlib import Path
from unittest import mock

from alembic import command

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import RowQuery, RunQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.migrate import migrate
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.store.schema import marks
from slurm_gpustats.store.writer import Writer
from support import machine


class Store:
    def __init__(self, url, server=None):
        self.url, self.server = url, server
        self.database = Database(url, writable=True)
        self.reader = Reader(Database(url))
        if self.database.sqlite_path and not Path(self.database.sqlite_path).exists():
            Path(self.database.sqlite_path).write_bytes(_sqlite_template())
            self.date_install()
        else:
            migrate(self.database)

    @classmethod
    def on(cls, server):
        """A new database on this server."""
        store = cls(server.copy_database(_template_on(server)), server)
        store.date_install()
        return store

    def date_install(self):
        """A copy would else have been installed when its template was."""
        with self.database.connect() as connection, connection.begin():
            connection.execute(marks.update().where(marks.c.name == "installed").values(moment=time.time()))

    def deliver(self, *records):
        with self.database.connect() as connection:
            return [Writer(connection, Settings(timezone="UTC")).deliver(record) for record in records]

    def sync(self, *infos, since=0):
        with self.database.connect() as connection:
            return Writer(connection, Settings(timezone="UTC")).apply_accounting(list(infos), since)

    def runs(self, **where):
        """Credited, oldest first."""
        found = self.reader.runs(RunQuery(Filter(**where), timelines=True))
        return sorted(map(credit, found), key=lambda run: (run.seen, run.info.job_id))

    def listed(self):
        return sorted(self.reader.rows(RowQuery()), key=lambda run: (run.seen, run.info.job_id))

    def sql(self, text):
        with self.database.connect(check_schema=False) as connection, connection.begin():
            result = connection.exec_driver_sql(text)
            return [tuple(row) for row in result] if result.returns_rows else None

    def count(self, table):
        return self.sql(f"SELECT COUNT(*) FROM {table}")[0][0]


def migrate_to(database, revision):
    """Migrates as far as this revision, and no further."""
    upgrade = command.upgrade
    with mock.patch.object(command, "upgrade", lambda config, _: upgrade(config, revision)):
        migrate(database)


@functools.cache
def _sqlite_template():
    """The migrations run once in each process, and the tests get copies of what they made."""
    with machine.temporary_folder() as folder:
        migrate(Database(f"sqlite:///{folder}/template.db", writable=True))
        return (folder / "template.db").read_bytes()


@functools.cache
def _template_on(server):
    server.sql("CREATE DATABASE migrated")
    migrate(Database(server.url("migrated"), writable=True))
    return "migrated"
