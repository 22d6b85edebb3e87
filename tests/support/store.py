"""A migrated database, with short ways to write to it and to read it back."""

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import RowQuery, RunQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.migrate import migrate
from slurm_gpustats.store.reader import Reader
from slurm_gpustats.store.writer import Writer


class Store:
    def __init__(self, url, server=None):
        self.url, self.server = url, server
        self.database = Database(url, writable=True)
        migrate(self.database)
        self.reader = Reader(Database(url))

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
