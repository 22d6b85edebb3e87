"""Opens the data that the settings point to: the service or the site's database, and the user's own database."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.privacy import Limits
from slurm_gpustats.query.finder import JobFinder, Sources
from slurm_gpustats.service.client import ServiceClient
from slurm_gpustats.settings.site import Settings, socket_path
from slurm_gpustats.store import locations
from slurm_gpustats.store.data_source import DataSource

if TYPE_CHECKING:
    from slurm_gpustats.store.reader import Reader


def open_finder(settings: Settings, config: str | None, warn: Callable[[str], None]) -> JobFinder:
    """Returns a JobFinder over the site's data and the user's own.

    `config` is the settings file that was named, if any. `warn` is called with trouble that does not stop a query.
    """
    return JobFinder(settings, open_sources(settings, config, cache(warn)), warn)  # every query would repeat a warning


def open_sources(settings: Settings, config: str | None, warn: Callable[[str], None]) -> Sources:
    site = _open_site(settings, config, warn)
    if site is None and not os.path.exists(locations.personal_path()):
        raise InputError(locations.NOT_SET_UP)
    return Sources(site, cache(_open_personal))


def _open_site(settings: Settings, config: str | None, warn: Callable[[str], None]) -> DataSource | None:
    path, has_url = socket_path(settings, config), locations.can_read(settings, config)
    if os.path.exists(path):
        return ServiceClient(path, cache(lambda: open_reader(settings, config, warn)) if has_url else None, warn)
    if not has_url and (settings.database or settings.writer_url_file):
        raise UnreachableError(f"the query service at {path} is not running; tell an admin")
    return open_reader(settings, config, warn) if has_url else None


def open_reader(settings: Settings, config: str | None, warn: Callable[[str], None]) -> "Reader":
    """Opens the site's database itself, with the caller's rights."""
    from slurm_gpustats.slurm.private_data import ask_ahead

    if os.geteuid() != 0 and settings.private is not False:
        ask_ahead()
    # Imported late, since importing SQLAlchemy takes longer than a whole query through the service.
    from slurm_gpustats.service.gate import Gate
    from slurm_gpustats.store.database import Database

    gate = Gate(settings, Database(locations.query_url(settings, config), timeout=300))

    def limits() -> Limits:
        found = gate.limits(os.geteuid())
        if found.warning:
            warn(found.warning)
        return found

    return gate.reader(limits)


def _open_personal() -> DataSource | None:
    if not os.path.exists(locations.personal_path()):
        return None
    from slurm_gpustats.store.reader import Reader

    return Reader(locations.open_personal(writable=False))
