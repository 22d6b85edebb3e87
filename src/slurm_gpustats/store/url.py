"""Reads a database's URL. No error repeats any of it, since a misread part may belong to the password."""

import os
import re

import sqlalchemy as sa

from slurm_gpustats.errors import InputError

_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql", "sqlite": "pysqlite"}
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}
_HELP = "write it like sqlite:////var/lib/sgpu/sgpu.db or postgresql://USER@HOST/sgpu"
_OPTIONS_WITH_AT = re.compile(r"ssl.*|host|unix_socket|user|pass.*|options|application_name")
_ONE_AT = "the database URL has more than one @; write an @ in the password as %40"


def parse_url(text: str | sa.URL) -> sa.URL:
    """Checks a database URL, and sets the driver that we use for its backend."""
    if isinstance(text, str) and not text.isprintable():
        raise InputError(f"the database URL has a line break or an unprintable character; {_HELP}")
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        is_cut_at_password = str(text).count("@") > 1
        raise InputError(_ONE_AT if is_cut_at_password else f"the database URL cannot be understood; {_HELP}") from None
    backend = _ALIASES.get(url.get_backend_name(), url.get_backend_name())
    if backend not in _DRIVERS:
        raise InputError(f"{backend} databases are not supported; {_HELP}")
    if backend == "sqlite" and not os.path.isabs(url.database or ""):
        raise InputError(f"an SQLite URL needs an absolute path, so four slashes; {_HELP}")
    if backend != "sqlite" and isinstance(text, str) and _has_stray_at(text, url):
        raise InputError(_ONE_AT)
    return url.set(drivername=f"{backend}+{_DRIVERS[backend]}")


def secrets_of(url: sa.URL) -> list[str]:
    in_query = [value for name, values in url.normalized_query.items() if "pass" in name for value in values]
    return [secret for secret in (url.password, *in_query) if secret]


def _has_stray_at(text: str, url: sa.URL) -> bool:
    """A password ends at its first @, so the rest of it would pass for the host, the database or an option."""
    if url.password is None:
        return "@" in (url.host or "")
    place, _, options = text.partition("://")[2].partition(":")[2].partition("@")[2].partition("?")
    names = [option.partition("=")[0] for option in options.split("&") if "@" in option]
    return "@" in place or not all("@" not in name and _OPTIONS_WITH_AT.fullmatch(name) for name in names)
