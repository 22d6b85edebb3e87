"""Finds the site's database and the user's own. SQLAlchemy is imported only once one of them is opened."""

import os
from typing import TYPE_CHECKING

from slurm_gpustats.errors import InputError
from slurm_gpustats.settings.paths import reader_url_path
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.text_files import open_text

if TYPE_CHECKING:
    from slurm_gpustats.store.database import Database

_LONGEST_URL = 2**16
NOT_SET_UP = "no database is set; an admin runs `sgpu admin install`, or name the settings with --config or SGPU_CONFIG"


def writer_url(settings: Settings) -> str:
    if settings.writer_url_file:
        return read_url_file(settings.writer_url_file)
    if not settings.database:
        raise InputError(NOT_SET_UP)
    return settings.database


def query_url(settings: Settings, config: str | None) -> str:
    """Returns the URL that a command reads by: the reader's if it is at hand, and else the writer's."""
    return reader_url(settings, config) or writer_url(settings)


def serving_url(settings: Settings, config: str | None, url_file: str | None) -> str:
    """Returns the URL for the service or the portal. They take any user's input, so never the writer's by default."""
    if url := read_url_file(url_file) if url_file else reader_url(settings, config):
        return url
    if not settings.writer_url_file:
        raise InputError(NOT_SET_UP)
    raise InputError(
        f"there is no URL to read by, and the writer's is not for serving users; put the reading role's in "
        f"{url_file or reader_url_path(config)}, with mode 600"
    )


def can_read(settings: Settings, config: str | None) -> bool:
    """Whether this user has a way to the database itself, and not only through the service."""
    if settings.database and settings.database.startswith("sqlite:///"):
        path = settings.database.removeprefix("sqlite:///")
        return os.access(path, os.R_OK) or not os.path.exists(path)  # opening it says what is missing
    files = filter(None, (reader_url_path(config), settings.writer_url_file))
    return bool(settings.database) or any(os.access(path, os.R_OK) for path in files)


def reader_url(settings: Settings, config: str | None) -> str | None:
    """Returns the reading role's URL, from the settings or else from its own file."""
    path = reader_url_path(config)
    return settings.database or (read_url_file(path) if os.access(path, os.R_OK) else None)


def read_url_file(path: str) -> str:
    try:
        with open(path, "rb") as file, open_text(file) as text:
            return text.read(_LONGEST_URL).strip()
    except OSError as error:
        cure = "only root may" if isinstance(error, PermissionError) else "run this where the file is, or make it"
        raise InputError(f"cannot read the database URL in {path}: {error.strerror}; {cure}") from None


def open_for_writing(settings: Settings, timeout: float = 60.0) -> "Database":
    from slurm_gpustats.store.database import Database

    return Database(writer_url(settings), writable=True, timeout=timeout)


def open_as_owner(settings: Settings) -> "Database":
    """Opens the database with the right to change its schema, and all the time that this may take."""
    from slurm_gpustats.store.database import Database

    url = read_url_file(settings.owner_url_file) if settings.owner_url_file else writer_url(settings)
    return Database(url, writable=True, timeout=86400)


def personal_path() -> str:
    """Where `sgpu run` and `sgpu import --save` keep a user's own runs."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.abspath(os.path.join(data, "sgpu", "runs.db"))


def open_personal(writable: bool) -> "Database":
    from slurm_gpustats.store.database import Database

    path = personal_path()
    database = Database.at_path(path, writable)
    # A user's own file has no admin, so it is brought up to this release's schema on first use.
    if writable or database.is_outdated():
        from slurm_gpustats.store.migrate import migrate  # Alembic is slow to import

        try:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            migrate(Database.at_path(path, writable=True), 0o600, Settings())
        except OSError as error:
            raise InputError(f"cannot make {path}: {error.strerror}; point XDG_DATA_HOME elsewhere") from None
    return database
