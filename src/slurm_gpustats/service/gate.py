"""Gives each user a reader with their rights. The service, the site's portal and a direct query all go through it."""

import time
from collections.abc import Callable

from slurm_gpustats.model.filters import Filter, JobRef, Viewer
from slurm_gpustats.model.privacy import PRIVATE_DATA, Limits, Privacy
from slurm_gpustats.model.queries import RowQuery
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.private_data import FRESH_SECONDS, site_privacy
from slurm_gpustats.slurm.rights import Rights
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.reader import Reader


class Gate:
    def __init__(self, settings: Settings, database: Database, most_jobs: int | None = None) -> None:
        self._settings, self._database, self._most_jobs = settings, database, most_jobs
        self._whole = Reader(database)
        self._noted: tuple[float, list[str]] | None = None
        self.rights = Rights(settings.service.admins)

    def _privacy(self) -> Privacy:
        if self._noted is None or time.monotonic() - self._noted[0] > FRESH_SECONDS:
            self._noted = time.monotonic(), self._whole.about().private_data
        return site_privacy(self._settings, self._noted[1])

    def limits(self, uid: int) -> Limits:
        if uid == 0 or self._settings.private is False:
            return Limits()
        privacy = self._privacy()
        return Limits(privacy, self.rights.of(uid) if privacy.hides() else None)

    def reader(self, limits: Callable[[], Limits]) -> Reader:
        return Reader(self._database, limits, self._most_jobs)

    def limits_for_job(self, uid: int, ref: JobRef) -> Limits:
        """Returns limits that do for this job. Anyone may see their own, so for that one Slurm need not be asked."""
        if uid != 0 and all(row.info.uid == uid for row in self._whole.rows(RowQuery(Filter([ref]), gauges=[]))):
            return Limits(Privacy(PRIVATE_DATA), Viewer(uid))
        return self.limits(uid)
