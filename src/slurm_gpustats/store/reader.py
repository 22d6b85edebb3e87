"""Answers queries from the database, within what a viewer may see."""

from collections.abc import Callable
from typing import Any

from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.privacy import SUMS, Limits
from slurm_gpustats.store import spells
from slurm_gpustats.store.data_source import Access, DataSource, Query
from slurm_gpustats.store.database import Database


class Reader(DataSource):
    """The DataSource that reads the database. A query that matches more than `most_jobs` runs is refused.

    It asks for the caller's `limits` at each query, since a site can turn private while a process runs.
    """

    def __init__(self, database: Database, limits: Callable[[], Limits] = Limits, most_jobs: int | None = None) -> None:
        self._database, self._limits, self._most_jobs = database, limits, most_jobs

    def ask(self, query: Query, *arguments: Any) -> Any:
        limits = self._limits()
        limits.check(query.refused_by)
        with self._database.connect() as connection:
            return query.answer(self, Access(connection, limits.on(query.cut_by), limits, self._most_jobs), *arguments)

    def past_runs(self, where: Filter, spell_seconds: float) -> tuple[spells.EndedRuns, list[spells.PastRun]]:
        """Returns the number of ended runs, and those that may have had such a spell. The service does not offer it."""
        viewer = self._limits().on(SUMS)
        with self._database.connect() as connection:
            count = spells.count_ended(connection, where, viewer)
            return count, list(spells.past_runs(connection, where, viewer, spell_seconds))
