"""The SQL with which a database's owner makes a writing and a reading role. It holds no password."""

from slurm_gpustats.store.database import Database


def role_sql(reader: Database, writer: Database, writer_is_known: bool) -> str | None:
    """Returns the statements that make the two roles, or None for SQLite, which has no roles."""
    if writer.sqlite_path:
        return None
    name = writer.url.database or "sgpu"
    writing = (writer_is_known and writer.url.username) or "sgpu_writer"
    reading = reader.url.username if reader.url.username not in (None, writing) else "sgpu_reader"
    if writer.backend == "postgresql":
        name, writing, reading = ('"' + str(word).replace('"', '""') + '"' for word in (name, writing, reading))
        return f"""\
CREATE ROLE {writing} LOGIN PASSWORD 'WRITER_PASSWORD';
CREATE ROLE {reading} LOGIN PASSWORD 'READER_PASSWORD' CONNECTION LIMIT 50;
CREATE DATABASE {name} OWNER {writing} ENCODING 'UTF8' TEMPLATE template0;
\\connect {name}
REVOKE CREATE ON SCHEMA public FROM PUBLIC;
GRANT CREATE ON SCHEMA public TO {writing};
ALTER DEFAULT PRIVILEGES FOR ROLE {writing} GRANT SELECT ON TABLES TO {reading};
GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reading};"""
    name, writing, reading = ("`" + str(word).replace("`", "``") + "`" for word in (name, writing, reading))
    return f"""\
CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb4;
CREATE USER {writing}@'%' IDENTIFIED BY 'WRITER_PASSWORD';
CREATE USER {reading}@'%' IDENTIFIED BY 'READER_PASSWORD' WITH MAX_USER_CONNECTIONS 50;
GRANT ALL ON {name}.* TO {writing}@'%';
GRANT SELECT ON {name}.* TO {reading}@'%';"""
