"""The figures of nodes and clusters, from their cards' hourly sums."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from slurm_gpustats.model.cards import Card, CardHour, CardSums
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.reports.cards import CardFigures
from slurm_gpustats.stats.card_summary import card_report
from support.records import DAY, HOUR, KWH, START

NOW = START + 4 * HOUR
UNKNOWN = {"min": None, "mean": None, "max": None, "current": None}


def card(uuid="a", node="n1", **fields):
    return Card(uuid, node, **{"cluster": "c", "seen": NOW, "read_at": NOW} | fields)


def hour(uuid, number, **sums):
    return CardHour(uuid, START + number * HOUR, CardSums(**sums))


def figures(cards, hours=(), xids=None, start=START, end=NOW, now=NOW):
    return CardFigures(card_report(cards, hours)._replace(xids=xids or {}), start, end, now)


def cluster(*arguments, **more):
    (row,) = figures(*arguments, **more).cluster_rows()
    return row


def test_a_card_that_nothing_measured_is_counted_and_its_figures_are_unknown():
    assert cluster([card()]) == {
        "cluster": "c",
        "nodes": 1,
        "gpus": 1,
        "physical_gpus": 1,
        "vgpus": 0,
        "mig_instances": 0,
        "memory_total_bytes": None,
        "memory_allocated_percent": None,
        "held_gpu_hours": 0,
        "held_percent": 0,
        "coverage": 0,
        "gpu_util_percent": UNKNOWN,
        "memory_used_bytes": UNKNOWN,
        "power_watts": UNKNOWN,
        "temperature_celsius": UNKNOWN,
        "bandwidth_util_percent": None,
        "energy_kwh": None,
        "xids": {},
        "busy_percent": None,
        "hours": [],
    }


def test_cards_are_counted_by_kind():
    split = card("b", mode=GpuMode.MIG, slices=[("1g.10gb", 10)] * 3, memory_bytes=80)
    row = cluster([card("a", memory_bytes=40), split, card("c", "n2", mode=GpuMode.VGPU)])
    assert [row[key] for key in ("nodes", "gpus", "physical_gpus", "vgpus", "mig_instances")] == [2, 3, 2, 1, 3]
    assert row["memory_total_bytes"] == 120


def test_a_card_not_seen_for_30_days_before_the_window_is_retired():
    assert cluster([card("a", seen=START - 30 * DAY), card("b", seen=START - 30 * DAY + 1)])["gpus"] == 1


def test_the_share_held_and_the_coverage_are_of_all_cards_over_the_whole_window():
    hours = [hour("a", 0, held_seconds=HOUR, util_seconds=HOUR), hour("a", 1, held_seconds=HOUR)]
    row = cluster([card("a"), card("b")], hours)
    assert (row["held_gpu_hours"], row["held_percent"], row["coverage"]) == (2, 25, 0.125)


def test_a_card_counts_from_when_it_was_first_seen():
    cards = [card("a", first_seen=START + 2.5 * HOUR), card("b", first_seen=NOW)]
    assert cluster(cards, [hour("a", 2, held_seconds=HOUR / 2)])["held_percent"] == 25


@pytest.mark.parametrize(
    ("window", "percent"),
    [
        ({"start": START + 1800}, approx(100 / 3.5)),
        ({"end": NOW + DAY}, 25),
        ({"end": START + 2 * HOUR}, 50),
        ({"now": START}, None),
    ],
)
def test_the_window_never_runs_into_the_future(window, percent):
    assert cluster([card()], [hour("a", 0, held_seconds=HOUR)], **window)["held_percent"] == percent


@pytest.mark.parametrize(
    ("key", "seconds", "total", "reading"),
    [
        ("gpu_util_percent", "util_seconds", "util_sum", "util_percent"),
        ("memory_used_bytes", "memory_seconds", "memory_sum", "memory_used_bytes"),
        ("power_watts", "power_seconds", "energy_joules", "power_watts"),
        ("temperature_celsius", "temperature_seconds", "temperature_sum", "temperature_celsius"),
    ],
)
def test_a_mean_is_weighted_by_time_and_its_extremes_are_of_the_hourly_means(key, seconds, total, reading):
    def at(uuid, number, value, length):
        return hour(uuid, number, **{seconds: length, total: value * length})

    hours = [at("a", 0, 100, 3000), at("b", 0, 20, 1000), at("a", 1, 30, 1000), hour("a", 2, held_seconds=HOUR)]
    cards = [card("a", **{reading: 0}), card("b", **{reading: 50}), card("c"), card("d", **{reading: 10})]
    assert cluster(cards, hours)[key] == {"min": 30, "mean": 70, "max": 80, "current": 20}


def test_a_single_second_of_readings_gives_a_mean():
    assert cluster([card()], [hour("a", 0, util_seconds=1, util_sum=40)])["gpu_util_percent"]["mean"] == 40


def test_a_reading_is_current_for_ten_minutes():
    cards = [
        card(str(at), read_at=at, util_percent=util) for at, util in ((NOW - 599, 10), (NOW - 600, 50), (None, 90))
    ]
    assert cluster(cards)["gpu_util_percent"]["current"] == 10


def test_allocated_memory_is_each_cards_size_times_the_share_held():
    cards = [card("a", memory_bytes=80, held=0.5), card("b", memory_bytes=20, held=1), card("c", held=1)]
    assert cluster(cards)["memory_allocated_percent"] == 60


@pytest.mark.parametrize(("age", "percent"), [(149, 100), (150, 0)])
def test_a_card_is_no_longer_held_once_its_jobs_stop_reporting(age, percent):
    assert cluster([card(memory_bytes=80, held=1, seen=NOW - age)])["memory_allocated_percent"] == percent


def test_energy_adds_up_and_bandwidth_is_a_mean_over_time():
    first = hour("a", 0, power_seconds=HOUR, energy_joules=KWH / 2, dram_seconds=300, dram_sum=300 * 60)
    second = hour("b", 1, power_seconds=HOUR, energy_joules=KWH, dram_seconds=100, dram_sum=100 * 20)
    row = cluster([card("a"), card("b")], [first, second])
    assert (row["energy_kwh"], row["bandwidth_util_percent"]) == (1.5, 50)


def test_xids_add_up_over_a_nodes_own_cards():
    seen = {"a": {"31": 3, "79": 1}, "b": {"31": 1}, "c": {"13": 1}}
    rows = figures([card("a"), card("b"), card("c", "n2")], xids=seen).node_rows()
    assert [row["xids"] for row in rows] == [{"31": 4, "79": 1}, {"13": 1}]


def test_each_hour_has_its_means_and_the_gpus_held_in_the_part_of_it_that_has_passed():
    busy = {"util_seconds": 100, "util_sum": 8000, "memory_seconds": 10, "memory_sum": 300}
    hours = [hour("a", 4, held_seconds=900), hour("a", 0, held_seconds=HOUR, **busy), hour("b", 0, held_seconds=1800)]
    assert cluster([card("a"), card("b")], hours, end=NOW + 900, now=NOW + 900)["hours"] == [
        {
            "hour": START,
            "gpu_util_percent": 80,
            "memory_used_bytes": 30,
            "gpus": 2,
            "held_gpus": 1.5,
            "busy_gpus": approx(80 / HOUR),
        },
        {
            "hour": NOW,
            "gpu_util_percent": None,
            "memory_used_bytes": None,
            "gpus": 2,
            "held_gpus": 1,
            "busy_gpus": None,
        },
    ]


@pytest.mark.parametrize("seconds", [0, 1])
def test_an_hour_that_has_just_begun_has_a_number_of_gpus_held(seconds):
    assert (
        cluster([card()], [hour("a", 4, held_seconds=seconds)], now=NOW + seconds)["hours"][0]["held_gpus"] == seconds
    )


def test_nodes_come_by_cluster_and_then_in_the_order_of_their_numbers():
    places = [(None, "n3"), ("A", "n2"), ("A", "n9"), ("A", "n10"), ("B", "n2")]
    report = figures([card(f"{name}{node}", node, cluster=name) for name, node in reversed(places)])
    assert [(row["cluster"], row["node"]) for row in report.node_rows()] == places
    assert [(row["cluster"], row["nodes"]) for row in report.cluster_rows()] == [(None, 1), ("A", 3), ("B", 1)]


def test_a_node_names_each_of_its_models_modes_and_drivers_once():
    cards = [card("a", model="L4", driver="570"), card("b", model="H100", mode=GpuMode.MIG), card("c", model="L4")]
    rows = figures([*cards, card("d", "n2")]).node_rows()
    named = [(row["model"], row["mode"], row["driver"]) for row in rows]
    assert named == [("H100,L4", "full,mig", "570"), (None, "full", None)]


def test_a_node_lists_its_cards_by_number_each_with_its_own_figures():
    cards = [card("a", minor=2), card("b", minor=1), card("c", minor=0)]
    (row,) = figures(cards, [hour("a", 0, held_seconds=HOUR)]).node_rows()
    listed = [(each["uuid"], each["minor"], each["held_percent"]) for each in row["cards"]]
    assert listed == [("c", 0, 0), ("b", 1, 0), ("a", 2, 25)]


@settings(max_examples=20)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from("abcd"), st.integers(0, 3)), st.tuples(st.integers(0, HOUR), st.integers(0, KWH))
    ),
    st.permutations([card("a"), card("b"), card("c", "n2"), card("d", "n3")]),
)
def test_cards_add_up_to_their_nodes_and_nodes_to_their_cluster(sums, cards):
    hours = [hour(*key, held_seconds=held, power_seconds=1, energy_joules=used) for key, (held, used) in sums.items()]
    report = figures(cards, hours)
    nodes = report.node_rows()
    for rows in (report.cluster_rows(), nodes, [each for node in nodes for each in node["cards"]]):
        assert sum(row["held_gpu_hours"] for row in rows) == approx(sum(held for held, _ in sums.values()) / HOUR)
        assert sum(row["energy_kwh"] or 0 for row in rows) == approx(sum(used for _, used in sums.values()) / KWH)
        assert all(0 <= row["held_percent"] <= 100 for row in rows)
