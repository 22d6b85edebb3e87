"""The settings and the sources that a command works with."""

import os
from functools import cache, cached_property

from slurm_gpustats.cli.output import warn
from slurm_gpustats.core.errors import InputError, UnreachableError
from slurm_gpustats.core.query import Source
from slurm_gpustats.core.settings import Settings, load_settings, socket_path
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.tasks import databases
from slurm_gpustats.tasks.query import JobFinder, Sources


class Context:
    leading_config: str | None = None
    """From `sgpu --config FILE COMMAND`."""

    def __init__(self, config: str | None) -> None:
        self.config = config or self.leading_config

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.config)

    @cached_property
    def finder(self) -> JobFinder:
        site = self._site()
        if site is None and not os.path.exists(databases.personal_path()):
            raise InputError(databases.NOT_SET_UP)
        return JobFinder(self.settings, Sources(site, cache(_personal)), warn)

    def clusters(self, given: list[str] | None, everywhere: bool = False) -> list[str]:
        """As in sacct, the local cluster unless others are named."""
        if everywhere or (given and {"all", "-1"} & set(given)):
            return []
        return given or list(filter(None, [self.settings.cluster or local_cluster()]))

    def _site(self) -> Source | None:
        settings, path = self.settings, socket_path(self.settings, self.config)
        has_url = settings.database or (settings.writer_url_file and os.access(settings.writer_url_file, os.R_OK))
        if os.path.exists(path):
            from slurm_gpustats.service.client import ServiceClient

            return ServiceClient(path, cache(self._database) if has_url else None)
        if not has_url and settings.writer_url_file:
            raise UnreachableError(f"the query service at {path} is not running; tell an admin")
        return self._database() if has_url else None

    def _database(self) -> Source:
        from slurm_gpustats.store.database import Database
        from slurm_gpustats.store.reader import Reader

        viewer = None
        if self.settings.private:
            from slurm_gpustats.slurm.rights import viewer_for

            viewer = viewer_for(os.geteuid(), self.settings.service.admins)
        return Reader(Database(self.settings.database or databases.writer_url(self.settings), timeout=300), viewer)


def _personal() -> Source | None:
    if not os.path.exists(databases.personal_path()):
        return None
    from slurm_gpustats.store.reader import Reader

    return Reader(databases.open_personal(writable=False))
