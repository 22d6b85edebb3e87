"""A site has one time zone, whatever that of each machine."""

import time
from datetime import UTC, datetime

import pytest
from pytest import approx

import slurm_gpustats as sgpu
from slurm_gpustats.gpu.simulated import Load, Script, SimulatedCard
from slurm_gpustats.model.calendar import Calendar, local_zone_name
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.replay import SegmentScript, replay
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.store.migrate import migrate
from slurm_gpustats.store.writer import Writer
from support.measuring import accounted, node_record

HOUR, WEST, EAST = 3600, "America/Los_Angeles", "Asia/Kolkata"
# An hour's work and nine idle ones. September ends after 1 h in UTC, and after 8 h in Los Angeles.
START = int(datetime(2026, 9, 30, 23, tzinfo=UTC).timestamp())
HELD_AND_IDLE = {"UTC": [(1, 0), (9, 9)], WEST: [(8, 7), (2, 2)], EAST: [(10, 9)]}
ON_SQLITE = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def machine_in(monkeypatch):
    def move(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move
    move("UTC")


def record_from(zone, script=None):
    settings = Settings(timezone=zone)
    settings = settings._replace(sampler=settings.sampler._replace(interval_seconds=300))
    card = SimulatedCard(Script("GPU-a", [Load(HOUR, 90, 8), Load(9 * HOUR, 0, 8)]))
    gpu = replay(card, "n1", "0", VirtualClock(START), 10 * HOUR, settings, script=script)
    return node_record(start=START, seconds=10 * HOUR, loads=())._replace(gpus=[gpu])


def write(store, record=None, timezone=None, **info):
    """As a courier does or, without a record, sync."""
    with store.database.connect() as connection:
        writer = Writer(connection, Settings(timezone=timezone))
        writer.deliver(record) if record else writer.apply_accounting([accounted(7, START, 10 * HOUR, **info)])


def has_days(store, expected):
    rows = store.sql("SELECT gpu_hours, idle_gpu_hours FROM sgpu_daily_usage ORDER BY day")
    assert [(held, idle or 0) for held, idle in rows] == [approx(day, abs=0.02) for day in expected]


@ON_SQLITE
@pytest.mark.parametrize("node", HELD_AND_IDLE)
@pytest.mark.parametrize("site", HELD_AND_IDLE)
def test_days_are_those_of_the_machine_that_made_the_database(store, machine_in, site, node):
    machine_in(site)
    migrate(store.database, settings=Settings())
    machine_in(node)
    write(store, record_from(node))
    has_days(store, HELD_AND_IDLE[site])
    store.sql("DELETE FROM timelines")
    machine_in("Pacific/Auckland")
    write(store)
    has_days(store, HELD_AND_IDLE[site])


def test_every_door_and_machine_gives_the_same_month(cli, store, machine_in):
    cli.config.write_text(f'database = "{store.url}"')
    machine_in(WEST)
    cli("admin", "migrate")
    write(store, record_from("UTC"))
    for zone in HELD_AND_IDLE:
        machine_in(zone)
        by_dates = cli("report", "users", "-S2026-09-01", "-E2026-10-01", "--json").json
        assert by_dates == cli("report", "users", "--month=2026-09", "--json").json
        assert by_dates["rows"] == sgpu.report("users", start="2026-09-01", end="2026-10-01")
        assert by_dates["timezone"] == WEST
        assert [by_dates["total"][key] for key in ("gpu_hours", "lost_gpu_hours")] == approx([8, 7], abs=0.02)
        assert "2026-09-01 to 2026-09-30" in cli("report", "demand", "--month=2026-09").out


@pytest.mark.parametrize("has_timeline", [True, False])
@ON_SQLITE
def test_a_new_setting_moves_the_stored_days(store, has_timeline):
    write(store, record_from("UTC"), "UTC")
    if not has_timeline:
        store.sql("DELETE FROM timelines")
    for zone in (WEST, "UTC"):
        migrate(store.database, settings=Settings(timezone=zone))
        has_days(store, HELD_AND_IDLE[zone])


@ON_SQLITE
def test_a_machine_that_still_has_the_old_setting_does_not_move_them_back(store):
    write(store, record_from("UTC"), "UTC")
    write(store, timezone=WEST)
    write(store, timezone="UTC", name="renamed")
    has_days(store, HELD_AND_IDLE[WEST])


@ON_SQLITE
def test_an_upgrade_mends_the_days_that_two_zones_had_mixed(store, machine_in):
    write(store, record_from("UTC"))
    store.sql("UPDATE run_days SET allocated_gpu_seconds = 36000 - allocated_gpu_seconds")  # 9 lost out of 1 held
    store.sql("DELETE FROM marks WHERE name LIKE 'timezone %'")
    migrate(store.database, settings=Settings())
    has_days(store, HELD_AND_IDLE["UTC"])


@ON_SQLITE
@pytest.mark.parametrize("node", HELD_AND_IDLE)
def test_a_suspension_comes_out_of_its_own_day(store, node):
    write(store, record_from(node, SegmentScript(suspensions=[(2 * HOUR, 8 * HOUR)])), WEST)
    write(store, suspended_seconds=6 * HOUR)
    has_days(store, [(2, 1), (2, 2)])


@pytest.mark.parametrize("named", [WEST, f":/usr/share/zoneinfo/{EAST}", "CET-1CEST,M3.5.0,M10.5.0/3", "<+09>-9", ""])
def test_a_machines_zone_is_named_however_it_is_set(machine_in, named):
    machine_in(named)
    days = [f"{time.gmtime().tm_year + 1}-{month:02}-15" for month in range(1, 13)]
    assert list(map(Calendar(local_zone_name()).midnight, days)) == list(map(Calendar().midnight, days))
