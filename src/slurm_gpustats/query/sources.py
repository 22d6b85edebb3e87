"""Opens the data that the settings point to: the service or the site's database, and the user's own database."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.queries import DataSource
from slurm_gpustats.model.settings import Settings, socket_path
from slurm_gpustats.query.finder import JobFinder, Sources
from slurm_gpustats.store import locations

if TYPE_CHECKING:
    from slurm_gpustats.store.reader import Reader


def open_finder(settings: Settings, config: str | None, warn: Callable[[str], None]) -> JobFinder:
    """Returns a JobFinder over the site's data and the user's own.

    `config` is the settings file that was named, if any. `warn` is called with trouble that does not stop a query.
    """
    site = _open_site(settings, config)
    if site is None and not os.path.exists(locations.personal_path()):
        raise InputError(locations.NOT_SET_UP)
    return JobFinder(settings, Sources(site, cache(_open_personal)), warn)


def _open_site(settings: Settings, config: str | None) -> DataSource | None:
    path = socket_path(settings, config)
    has_url = settings.database or (settings.writer_url_file and os.access(settings.writer_url_file, os.R_OK))
    if os.path.exists(path):
        from slurm_gpustats.service.client import ServiceClient

        return ServiceClient(path, cache(lambda: open_reader(settings)) if has_url else None)
    if not has_url and settings.writer_url_file:
        raise UnreachableError(f"the query service at {path} is not running; tell an admin")
    return open_reader(settings) if has_url else None


def open_reader(settings: Settings) -> "Reader":
    """Opens the site's database itself, with the caller's rights."""
    # Imported late, since importing SQLAlchemy takes longer than a whole query through the service.
    from slurm_gpustats.store.database import Database
    from slurm_gpustats.store.reader import Reader

    viewer = None
    if settings.private:
        from slurm_gpustats.slurm.rights import viewer_for

        viewer = viewer_for(os.geteuid(), settings.service.admins)
    return Reader(Database(settings.database or locations.writer_url(settings), timeout=300), viewer)


def _open_personal() -> DataSource | None:
    if not os.path.exists(locations.personal_path()):
        return None
    from slurm_gpustats.store.reader import Reader

    return Reader(locations.open_personal(writable=False))
