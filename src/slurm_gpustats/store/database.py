"""Opens connections, and turns the database's errors into ours, with any password removed."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.store.schema import REVISION

_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql", "sqlite": "pysqlite"}
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}
_CONNECT_SECONDS = 5
_URL_HELP = "write it like sqlite:////var/lib/sgpu/sgpu.db or postgresql://USER@HOST/sgpu"


class SchemaError(InputError):
    """The database is of another release. Nothing in it has been touched."""


def is_database_trouble(error: Exception) -> bool:
    """Whether the fault is the database's, so that a retry may work, rather than that of a record that none would take.

    A clash of keys counts as the database's: it comes from a race, and goes away.
    """
    return isinstance(error, sa.exc.DBAPIError) and not isinstance(error, sa.exc.DataError)


def parse_url(text: str | sa.URL) -> sa.URL:
    """Checks a database URL, and sets the driver that we use for its backend."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"the database URL cannot be understood; {_URL_HELP}") from None
    backend = _ALIASES.get(url.get_backend_name(), url.get_backend_name())
    if backend not in _DRIVERS:
        raise InputError(f"{backend} databases are not supported; {_URL_HELP}")
    if backend == "sqlite" and not os.path.isabs(url.database or ""):
        raise InputError(f"an SQLite URL needs an absolute path, so four slashes; {_URL_HELP}")
    if "@" in (url.host or ""):
        raise InputError("the database URL has more than one @; write an @ in the password as %40")
    return url.set(drivername=f"{backend}+{_DRIVERS[backend]}")


class Database:
    """A database to connect to.

    It holds no connection between uses unless given a `pool_size`, so that 2,000 nodes fit an ordinary server.
    """

    def __init__(self, url: str | sa.URL, writable: bool = False, timeout: float = 60.0, pool_size: int = 0) -> None:
        self.url = parse_url(url)
        self.backend = self.url.get_backend_name()
        self.sqlite_path = self.url.database if self.backend == "sqlite" else None
        self.has_password = bool(self._secrets())
        shown = self.url._replace(drivername=self.backend, password=None, query=sa.util.EMPTY_DICT)
        self.name = self.sqlite_path or shown.render_as_string()
        self._writable, self._timeout, self._pool_size = writable, timeout, pool_size
        self._engine: sa.Engine | None = None

    @classmethod
    def at_path(cls, path: str, writable: bool) -> "Database":
        return cls(sa.URL.create("sqlite", database=path), writable)

    @contextmanager
    def connect(self, check_schema: bool = True) -> Iterator[sa.Connection]:
        if self.sqlite_path and check_schema:
            self._check_file(self.sqlite_path)
        self._engine = self._engine or self._create_engine()
        try:
            with self._engine.connect() as connection:
                if self.sqlite_path:
                    self._limit_time(connection)
                if check_schema:
                    self._check_schema(connection)
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cure = "check the file and its disk" if self.sqlite_path else "check the server, and the URL's rights"
            raise UnreachableError(f"cannot use the database {self.name}: {self._cause(error)}; {cure}") from None

    def revision(self, connection: sa.Connection) -> str | None:
        """Returns the schema's revision, or None without our tables.

        Raises SchemaError for a newer release's schema.
        """
        try:
            found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        except sa.exc.DBAPIError:
            connection.rollback()
            if sa.inspect(connection).has_table("alembic_version"):
                raise
            found = None
        connection.rollback()
        if found is not None and not (found.isdigit() and len(found) == len(REVISION) and found <= REVISION):
            raise SchemaError(
                f"the database {self.name} has schema {found}, from a newer release than this one ({REVISION}); "
                "upgrade sgpu"
            )
        return found

    def is_outdated(self) -> bool:
        with self.connect(check_schema=False) as connection:
            return self.revision(connection) != REVISION

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    def _check_schema(self, connection: sa.Connection) -> None:
        if (found := self.revision(connection)) != REVISION:
            state = f"the older schema {found}" if found else "none of sgpu's tables"
            raise SchemaError(f"the database {self.name} has {state}; an admin must run `sgpu admin migrate`")

    def _limit_time(self, connection: sa.Connection) -> None:
        """Makes SQLite abort a reader's queries after the timeout, since it has no time limit of its own."""
        if not self._writable:
            deadline = time.monotonic() + self._timeout
            sqlite: Any = connection.connection.driver_connection
            sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)

    def _check_file(self, path: str) -> None:
        try:
            os.stat(path)
        except OSError as error:
            cure = (
                "an admin makes it with `sgpu admin migrate`"
                if isinstance(error, FileNotFoundError)
                else "ask an admin"
            )
            raise UnreachableError(f"cannot open the database {path}: {error.strerror}; {cure}") from None

    def _create_engine(self) -> sa.Engine:
        url, options = self.url, dict[str, Any](poolclass=sa.NullPool)
        if self._pool_size:
            options = {"pool_size": self._pool_size, "max_overflow": 0, "pool_pre_ping": True, "pool_recycle": 3600}
        if self.sqlite_path:
            # It stays in rollback-journal mode: WAL would need files that a reading user cannot create.
            mode = "rwc" if self._writable else "ro"
            url = url.set(database=f"file:{quote(self.sqlite_path)}", query={"mode": mode, "uri": "true"})
        else:
            options["isolation_level"] = "READ COMMITTED" if self._writable else "REPEATABLE READ"
        if self.backend == "postgresql":
            options["paramstyle"] = "numeric_dollar"  # for the RawCursor
        try:
            engine = sa.create_engine(url, connect_args=self._connect_arguments(), hide_parameters=True, **options)
        except ImportError:
            raise InputError(
                f"the driver for {self.name} is missing; install sgpu with its [{self.backend}] extra"
            ) from None
        if self.sqlite_path:
            # Python's sqlite3 would begin no transaction for a read or for DDL.
            begin = "BEGIN IMMEDIATE" if self._writable else "BEGIN"
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        return engine

    def _connect_arguments(self) -> dict[str, Any]:
        seconds = max(1, round(self._timeout))
        if self.backend == "sqlite":
            return {"timeout": min(20, seconds), "isolation_level": None, "check_same_thread": False}
        arguments: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS}
        if self.backend == "mysql":
            arguments |= {"read_timeout": seconds, "write_timeout": seconds, "charset": "utf8mb4"}
            # A node that dies in mid-write must not keep its job's lock.
            arguments["init_command"] = f"SET SESSION wait_timeout = {max(60, min(seconds, 86400))}"
        else:
            from psycopg import RawCursor

            # The usual cursor parses a long statement, such as our inserts, anew each time.
            arguments["cursor_factory"] = RawCursor
            milliseconds = min(seconds * 1000, 2**31 - 1)
            limits = f"-c statement_timeout={milliseconds} -c idle_in_transaction_session_timeout={milliseconds}"
            arguments |= {"options": limits, "tcp_user_timeout": milliseconds, "client_encoding": "utf8"}
        return {name: value for name, value in arguments.items() if name not in self.url.query}

    def _secrets(self) -> list[str]:
        in_query = [value for name, values in self.url.normalized_query.items() if "pass" in name for value in values]
        return [secret for secret in (self.url.password, *in_query) if secret]

    def _cause(self, error: Exception) -> str:
        lines = str(getattr(error, "orig", None) or error).strip().splitlines()
        cause = lines[0] if lines else type(error).__name__
        for secret in self._secrets():
            cause = cause.replace(secret, "***")
        return cause
