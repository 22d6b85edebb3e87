import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from slurm_gpustats.model.cards import Card, CardHour, CardRecord, CardSums
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.schema import metadata
from support.measuring import START, accounted, node_record

DAY = 86400


def test_the_migrations_make_the_schema(store):
    with store.database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts={"compare_type": False}), metadata) == []


def test_migrate_again_changes_nothing(cli, store):
    cli.use(store)
    store.deliver(node_record())
    assert cli("admin", "migrate").out.startswith("It is up to date")
    assert len(store.runs()) == 1


def test_a_newer_database_is_refused_and_untouched(cli, store):
    cli.use(store)
    store.deliver(node_record())
    store.sql("UPDATE alembic_version SET version_num = '9999'")
    for command in (["7"], ["report", "users"], ["admin", "migrate"], ["admin", "prune", "--runs=1s", "--apply"]):
        assert "from a newer release" in cli(*command, status=2).err
    assert (store.sql("SELECT version_num FROM alembic_version"), store.count("runs")) == ([("9999",)], 1)


def test_prune_takes_timelines_first_and_never_the_daily_sums(cli, store):
    cli.use(store)
    now = time.time()
    store.deliver(*(node_record(days, start=now - days * DAY) for days in (1, 100, 1000)))
    store.deliver(node_record(2000, start=now - 2000 * DAY, ending=None))
    report = cli("report", "users", "-S", "now-3000days", "--json").out
    assert cli("admin", "prune").out.startswith("Would remove 2 timelines, 1 run")
    assert (store.count("timelines"), store.count("runs")) == (4, 4)
    cli("admin", "prune", "--apply")
    assert [(run.info.job_id, bool(run.gpus[0].timeline)) for run in store.runs()] == [
        (2000, True),
        (100, False),
        (1, True),
    ]
    assert (store.count("gpus"), cli("report", "users", "-S", "now-3000days", "--json").out) == (3, report)
    assert "no timeline kept" in cli(100).out


def test_an_older_copy_of_a_ledger_changes_nothing(store):
    hour = START // 3600 * 3600
    for seconds in (100, 300, 200):
        sums = CardSums(held_seconds=seconds, util_seconds=seconds, util_sum=40 * seconds)
        with store.database.connect() as connection:
            deliver_cards(
                connection, CardRecord([Card("GPU-a", "n1", seen=hour + seconds)], [CardHour("GPU-a", hour, sums)])
            )
    columns = "node, held_gpu_hours, gpu_util_percent_mean, energy_kwh"
    assert store.sql(f"SELECT {columns} FROM sgpu_card_hours") == [("n1", pytest.approx(300 / 3600), 40, None)]


def test_the_views_keep_unknown_apart_from_zero(store):
    store.deliver(node_record(1, seconds=3600, loads=(0, 50)))
    store.sync(accounted(2, seconds=3600))
    columns = "gpu_hours, measured_gpu_hours, idle_gpu_hours, unused_gpu_hours"
    for view in ("sgpu_jobs", "sgpu_daily_usage"):
        assert store.sql(f"SELECT {columns} FROM {view} ORDER BY gpu_hours") == [(1, 0, None, None), (2, 2, 1, 1.5)]
