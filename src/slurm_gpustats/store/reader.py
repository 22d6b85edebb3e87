"""Answers queries from the database, within what a viewer may see."""

import sqlalchemy as sa

from slurm_gpustats.core import query as queries
from slurm_gpustats.core.errors import InputError
from slurm_gpustats.core.records import Job
from slurm_gpustats.store import rows, sums
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.filters import run_conditions
from slurm_gpustats.store.loading import batches, with_gpus, with_stays
from slurm_gpustats.store.schema import marks


class Reader:
    def __init__(self, database: Database, viewer: queries.Viewer | None = None, most_jobs: int | None = None) -> None:
        self._database, self._viewer, self._most_jobs = database, viewer, most_jobs

    def about(self) -> queries.About:
        with self._database.connect() as connection:
            installed_at = connection.scalar(sa.select(marks.c.moment).where(marks.c.name == "installed"))
        return queries.About(installed_at, self._viewer)

    def jobs(self, query: queries.JobQuery) -> list[Job]:
        # With their GPUs, runs are summed up afresh, so the stored sums need not be read.
        columns, build = (rows.RUN_HEAD, rows.run_head) if query.gpus else rows.whole_runs(query.gauges)
        found: dict[str, Job] = {}
        with self._database.connect() as connection:
            for refs in list(batches(query.where.refs)) or [[]]:
                conditions = run_conditions(query.where._replace(refs=list(refs)), self._viewer, lenient=True)
                select = sa.select(*columns).where(*conditions).limit(self._most_jobs and self._most_jobs + 1)
                found |= {row[0]: build(row) for row in connection.execute(select).all()}
                if self._most_jobs and len(found) > self._most_jobs:
                    raise InputError(f"more than {self._most_jobs:,} jobs match; narrow the query with -S, -E or -u")
            jobs = sorted(found.values(), key=lambda job: job.run_id)
            return with_gpus(connection, with_stays(connection, jobs), query.timelines) if query.gpus else jobs

    def usage(self, query: queries.UsageQuery) -> list[queries.UsageRow]:
        with self._database.connect() as connection:
            return sums.usage(connection, query, self._viewer)

    def losses(self, query: queries.LossQuery) -> list[queries.LossRow]:
        with self._database.connect() as connection:
            return sums.losses(connection, query, self._viewer)

    def cards(self, query: queries.Filter) -> queries.CardReport:
        from slurm_gpustats.store.hardware import card_report

        with self._database.connect() as connection:
            return card_report(connection, query)

    def health(self, query: queries.Filter) -> queries.HealthReport:
        from slurm_gpustats.store.hardware import health_report

        with self._database.connect() as connection:
            return health_report(connection, query, self._viewer)
