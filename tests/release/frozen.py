"""What a release left behind, as freeze.py saved it, and how to put it back in place."""

import base64
import json
import os
import runpy
from datetime import date, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

FIXTURES = Path(__file__).parent / "fixtures"
NEUTRAL_FOLDER, NEUTRAL_VENV, NEUTRAL_BOOT = "/opt/sgpu", "/opt/sgpu/venv", "@BOOT_ID@"
DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}
_FROM_TEXT = {datetime: datetime.fromisoformat, date: date.fromisoformat, bytes: base64.b64decode}


def boot_id():
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def connect(url):
    url = sa.make_url(url)
    return sa.create_engine(url.set(drivername=DRIVERS[url.drivername]), poolclass=sa.NullPool).begin()


class Release:
    def __init__(self, folder):
        self.folder = folder

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def text(self, name, folder, venv=""):
        """As if it had been installed there."""
        text = (self.folder / name).read_text()
        return text.replace(NEUTRAL_VENV, str(venv)).replace(NEUTRAL_FOLDER, str(folder))

    def write_settings(self, path, folder, url=None):
        own_file = f"sqlite:///{folder}/sgpu.db"
        path.write_text(self.text("sgpu.toml", folder).replace(own_file, url or own_file))
        (folder / "writer.url").write_text(url or own_file)
        (folder / "writer.url").chmod(0o600)

    def write_hooks(self, site):
        for name in ("prolog.sh", "epilog.sh"):
            (site.etc / name).write_text(self.text(name, site.folder, site.venv))

    def write_spool(self, site):
        # A claim's and a stop file's times are the job's start and end, and git keeps no times.
        for name, modified in self.json("spool_times").items():
            path = site.spool / name
            path.write_text(self.text(f"spool/{name}", site.folder).replace(NEUTRAL_BOOT, boot_id()))
            os.utime(path, (modified, modified))

    def write_database(self, url):
        """By the release's own migrations, so that an edit to today's copies cannot hide."""
        with connect(url) as connection:
            with Operations.context(MigrationContext.configure(connection)):
                for migration in sorted(self.folder.glob("migrations/*.py")):
                    runpy.run_path(migration)["upgrade"]()
            connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
            for name, rows in self.json("database").items():
                table = sa.Table(name, sa.MetaData(), autoload_with=connection)
                connection.execute(table.delete())
                for row in rows:
                    connection.execute(table.insert(), {key: _typed(table.c[key], row[key]) for key in row})


def _typed(column, value):
    return _FROM_TEXT.get(column.type.python_type, lambda same: same)(value)


# Oldest first.
RELEASES = sorted(map(Release, FIXTURES.glob("*")), key=lambda release: release.json("about")["window"])
