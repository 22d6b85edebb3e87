"""The SQL with which a database's administrator makes the roles, and what a role turns out to be allowed."""

import re
from typing import NamedTuple

import sqlalchemy as sa

from slurm_gpustats.store.schema import metadata

_ROWS = "SELECT, INSERT, UPDATE, DELETE"


class Roles(NamedTuple):
    database: str
    owner: str | None
    """It alone can change the schema. Without one, the writer owns the tables."""
    writer: str
    reader: str


def role_sql(backend: str, roles: Roles, writer_exists: bool = False) -> str:
    """The statements that make the roles, with a word in capitals for each password.

    With `writer_exists`, they add the owner to a database that the writer has owned so far.
    """
    mark = '"' if backend == "postgresql" else "`"
    quoted = Roles._make(word and mark + word.replace(mark, 2 * mark) + mark for word in roles)
    lines = (_postgresql if backend == "postgresql" else _mysql)(quoted, writer_exists)
    return "\n".join(line if line.startswith("\\") else f"{line};" for line in lines)


def _postgresql(roles: Roles, writer_exists: bool) -> list[str]:
    name, owner, writer, reader = roles
    lines = [f"CREATE ROLE {owner} LOGIN PASSWORD 'OWNER_PASSWORD'"] if owner else []
    if not writer_exists:
        lines += [
            f"CREATE ROLE {writer} LOGIN PASSWORD 'WRITER_PASSWORD'",
            f"CREATE ROLE {reader} LOGIN PASSWORD 'READER_PASSWORD' CONNECTION LIMIT 50",
            f"CREATE DATABASE {name} OWNER {owner or writer} ENCODING 'UTF8' TEMPLATE template0",
        ]
    lines.append(f"\\connect {name}")
    if writer_exists:
        lines += [f"REASSIGN OWNED BY {writer} TO {owner}", f"REVOKE CREATE ON SCHEMA public FROM {writer}"]
    lines += ["REVOKE CREATE ON SCHEMA public FROM PUBLIC", f"GRANT CREATE ON SCHEMA public TO {owner or writer}"]
    for rights, role in [(_ROWS, writer)] * bool(owner) + [("SELECT", reader)]:
        lines += [
            f"ALTER DEFAULT PRIVILEGES FOR ROLE {owner or writer} GRANT {rights} ON TABLES TO {role}",
            f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}",
        ]
    return lines


def _mysql(roles: Roles, writer_exists: bool) -> list[str]:
    name, owner, writer, reader = roles
    lines = [f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb4"]
    if owner:
        lines += [f"CREATE USER {owner}@'%' IDENTIFIED BY 'OWNER_PASSWORD'", f"GRANT ALL ON {name}.* TO {owner}@'%'"]
    if writer_exists:
        return [*lines, f"REVOKE ALL ON {name}.* FROM {writer}@'%'", f"GRANT {_ROWS} ON {name}.* TO {writer}@'%'"]
    return [
        *lines,
        f"CREATE USER {writer}@'%' IDENTIFIED BY 'WRITER_PASSWORD'",
        f"CREATE USER {reader}@'%' IDENTIFIED BY 'READER_PASSWORD' WITH MAX_USER_CONNECTIONS 50",
        f"GRANT {_ROWS if owner else 'ALL'} ON {name}.* TO {writer}@'%'",
        f"GRANT SELECT ON {name}.* TO {reader}@'%'",
    ]


def can_change_schema(connection: sa.Connection) -> bool:
    """Whether this connection to a server may make, alter or drop tables."""
    with connection.begin():
        if connection.dialect.name == "postgresql":
            owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'runs'::regclass"
            may_create = "SELECT has_schema_privilege(current_schema(), 'CREATE')"
            return any(connection.exec_driver_sql(question).scalar() for question in (owns, may_create))
        grants = [row[0].replace("\\", "") for row in connection.exec_driver_sql("SHOW GRANTS")]
    ours = re.escape(connection.engine.url.database or "")
    return any(re.match(rf"GRANT .*\b(ALL|CREATE|ALTER|DROP)\b.* ON (\*|`{ours}`)\.", grant) for grant in grants)


def unchangeable_tables(connection: sa.Connection) -> list[str]:
    return sorted(metadata.tables.keys() - set(changeable_tables(connection)))


def changeable_tables(connection: sa.Connection) -> list[str]:
    """The tables whose rows this connection may change. It tries, with statements that match no row."""
    changeable = []
    for table in metadata.sorted_tables:
        column = next(iter(table.c))
        nothing = sa.select(column).where(sa.false())
        for statement in (
            table.delete().where(sa.false()),
            table.update().where(sa.false()).values({column: column}),
            table.insert().from_select([column], nothing),
        ):
            try:
                connection.execute(statement)
                changeable.append(table.name)
                break
            except sa.exc.DBAPIError as error:
                if error.connection_invalidated:
                    raise
            finally:
                connection.rollback()
    return changeable
