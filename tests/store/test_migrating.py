"""A migration that is cut off, at any statement, gives the same database when it is run again."""

import contextlib
import itertools

import pytest
import sqlalchemy as sa
from alembic import command

from release.frozen import RELEASES
from slurm_gpustats.errors import InputError
from slurm_gpustats.findings.catalogue import LOSS_CAUSES
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import UsageQuery
from slurm_gpustats.store import sums
from slurm_gpustats.store.database import Database
from slurm_gpustats.store.migrate import migrate
from slurm_gpustats.store.schema import REVISION, metadata
from support.databases import VIEWS
from support.store import migrate_to

RELEASED_CAUSES = LOSS_CAUSES[: LOSS_CAUSES.index("other") + 1]
CHANGES = ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE")


class Killed(BaseException):
    """Not an Exception, so the connection is dropped as it is. That is all that a server sees of a kill."""


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def new_url(request, tmp_path):
    if request.param == "sqlite":
        numbers = itertools.count()
        return lambda: f"sqlite:///{tmp_path}/{next(numbers)}.db"
    return request.getfixturevalue(request.param).start().new_database


@contextlib.contextmanager
def killed_after(count):
    def step(connection, cursor, statement, *_):
        nonlocal count
        count -= statement.lstrip().startswith(CHANGES)
        if not count:
            cursor.close()  # or SQLite would keep its lock
            raise Killed

    sa.event.listen(sa.Engine, "after_cursor_execute", step)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", step)


def migrate_with_every_cut(url, revisions, monkeypatch):
    """Each try gets one statement further than the last. Returns the number of cuts."""
    cuts, upgrade = 0, command.upgrade
    for revision in revisions:
        with monkeypatch.context() as patch:  # one at a time, or an engine that undoes it all would repeat too much
            patch.setattr(command, "upgrade", lambda config, _, revision=revision: upgrade(config, f"{revision:04}"))
            for count in itertools.count(1):
                with contextlib.suppress(Killed), killed_after(count):
                    migrate(Database(url, writable=True))
                    break
                cuts += 1
    return cuts


def contents(url):
    with Database(url).connect() as connection:
        about = sa.inspect(connection)
        return {
            name: (
                [column["name"] for column in about.get_columns(name)],
                [] if name in VIEWS else sorted(index["name"] for index in about.get_indexes(name)),
                sorted(
                    str(row[:1] if name == "marks" else row)  # one is the time of the install
                    for row in connection.exec_driver_sql(f"SELECT * FROM {name}")
                ),
            )
            for name in (*metadata.tables, *VIEWS)
        }


@pytest.mark.slow
@pytest.mark.parametrize("is_new", [True, False], ids=["the first", "the others, on a release's data"])
def test_each_migration_resumes_after_each_of_its_statements(new_url, monkeypatch, is_new):
    cut, whole = new_url(), new_url()
    for url in () if is_new else (cut, whole):
        RELEASES[0].write_database(url)
    cuts = migrate_with_every_cut(cut, [1] if is_new else range(2, int(REVISION) + 1), monkeypatch)
    for url in (cut, whole):
        migrate(Database(url, writable=True))
    assert (cuts > 25, contents(cut)) == (True, contents(whole))


def test_an_earlier_databases_cards_are_nvidias_and_its_blocks_get_their_days(new_url):
    url = new_url()
    database = Database(url, writable=True)
    RELEASES[0].write_database(url)
    migrate_to(database, "0008")
    with database.connect(check_schema=False) as connection, connection.begin():
        connection.exec_driver_sql("INSERT INTO kept_card_days VALUES (20000), (-626)")
        for table in ("card_days", "card_load_days"):
            values = "(20000, 0, 'of a day'), (-626, 0, 'of a block')"
            connection.exec_driver_sql(f"INSERT INTO {table} (day, position, cluster) VALUES {values}")
    migrate_to(database, "0011")
    with database.connect(check_schema=False) as connection:

        def rows(select):
            return sorted(map(tuple, connection.exec_driver_sql(select)))

        assert rows("SELECT day, days FROM kept_card_periods") == [(20000, 1), (20000, 32)]
        for table in ("card_periods", "card_load_periods"):
            assert rows(f"SELECT day, days, cluster FROM {table}") == [
                (20000, 1, "of a day"),
                (20000, 32, "of a block"),
            ]
        assert rows("SELECT vendor FROM gpus UNION SELECT vendor FROM cards") == [("nvidia",)]


def test_the_causes_of_pruned_runs_go_from_their_columns_to_rows(new_url):
    database = Database(new_url(), writable=True)
    migrate_to(database, "0011")
    causes = [each for each in RELEASED_CAUSES if each != "stalls"]
    lost = {cause: 10.0 + number for number, cause in enumerate(causes)}
    with database.connect(check_schema=False) as connection, connection.begin():
        for position, user in enumerate(["ann", "ann", "bob"]):
            connection.exec_driver_sql(
                "INSERT INTO run_days (run_id, position, day, first_day, first_model, user_name, "
                f"allocated_gpu_seconds, {', '.join(f'lost_{cause}' for cause in lost)}) VALUES "
                f"('r1', {position}, '2026-09-21', 1 = 1, 1 = 1, '{user}', 900, {', '.join(map(str, lost.values()))})"
            )
        view = sorted(connection.exec_driver_sql("SELECT * FROM sgpu_daily_usage"))
    migrate(database)
    with database.connect() as connection:
        rows = sums.usage(connection, UsageQuery(Filter(), "2026-09-21", "2026-09-21", ["user"]), None)
        assert sorted(connection.exec_driver_sql("SELECT * FROM sgpu_daily_usage")) == view
    assert {row.group[0]: row.lost for row in rows} == {
        "ann": {key: 2 * each for key, each in lost.items()},
        "bob": lost,
    }


def test_another_programs_table_is_not_taken_for_ours(new_url):
    database = Database(new_url(), writable=True)
    with database.connect(check_schema=False) as connection, connection.begin():
        connection.exec_driver_sql("CREATE TABLE runs (theirs INT)")
    with pytest.raises(InputError, match="another program's table runs"):
        migrate(database)
