"""Which cards the health report lists, and with what."""

import pytest

from slurm_gpustats.gpu.nvidia import WORDS
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Doubt, Figures
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.queries import GpuFault, GpuLoad
from slurm_gpustats.reports.health import health_rows
from support.records import DIED, HOUR, LOST, xids


def fault(uuid="a", node="n1", slot="0", job="7", **figures):
    return GpuFault(uuid, node, "H100", slot, job, Figures(**figures))


def load(uuid, mhz=2000, degrees=60, **fields):
    return GpuLoad(uuid, "n1", "H100", HOUR, mhz, degrees)._replace(**fields)


def report(*faults, loads=()):
    return health_rows(list(faults), list(loads))


def lags(*loads):
    return {row["uuid"]: (row["slower_percent"], row["hotter_celsius"]) for row in report(loads=loads)}


def test_a_card_without_problems_is_not_listed():
    assert report(fault(numbers={"pcie_replay_count": 3}, interruption=DIED), loads=[load("a"), load("b")]) == []


def test_a_cards_errors_add_up_over_its_runs_and_its_slowdown_is_the_worst():
    first = {"ecc_single_bit_count": 2, "pcie_replay_count": 60, "throttle_thermal_percent": 30}
    second = {"ecc_single_bit_count": 3, "pcie_replay_count": 50, "throttle_thermal_percent": 8}
    rows = report(
        fault(job="7", slot="1", numbers=first | {"throttle_hardware_percent": 6}, xids=xids(31, 31)),
        fault(job="8", slot="2", numbers=second | {"throttle_hardware_percent": 7}, xids=xids(31)),
        fault(job="7", slot="3"),
    )
    assert rows == [
        {
            "node": "n1",
            "uuid": "a",
            "model": "H100",
            "slot": "3",
            "health": "warning",
            "problems": ["single-bit ECC errors", "PCIe replays", "slowed by heat", "Xid 31"],
            "xids": {"31": 3},
            "ecc_single_bit_count": 5,
            "ecc_double_bit_count": None,
            "pcie_replay_count": 110,
            "throttle_thermal_percent": 30,
            "throttle_hardware_percent": 7,
            "slower_percent": None,
            "hotter_celsius": None,
            "jobs": ["7", "8"],
            "misreports": [],
            "cure": None,
        }
    ]


def test_double_bit_errors_add_up_and_fail_the_card():
    (row,) = report(*[fault(numbers={"ecc_double_bit_count": 1})] * 2)
    assert (row["health"], row["ecc_double_bit_count"]) == ("failure", 2)


def test_a_card_that_has_moved_is_listed_where_it_was_last():
    (row,) = report(*(fault(node=node, xids=xids(79)) for node in ("n1", "n2", "n3")))
    assert (row["node"], row["problems"]) == ("n3", ["Xid 79"])


def test_failures_come_first_then_warnings_and_each_by_node_and_uuid():
    order = [("n2", "f", 79), ("n1", "e", 63), ("n2", None, 63), ("n2", "A", 63), ("n2", "B", 63), ("n1", "a", 31)]
    rows = report(*(fault(uuid, node, xids=xids(code)) for node, uuid, code in reversed(order)))
    assert [(row["node"], row["uuid"]) for row in rows] == [each[:2] for each in order]
    assert [row["health"] for row in rows] == ["failure", *["warning"] * 4, "ok"]


def test_a_card_lost_before_it_gave_its_uuid_goes_by_its_node_and_number():
    places = ("n1", "0", "7"), ("n1", "1", "8"), ("n2", "0", "9"), ("n1", "0", "10")
    rows = report(*(fault(None, *place, unavailable={UTIL: LOST}) for place in places))
    found = [(row["node"], row["slot"], row["jobs"]) for row in rows]
    assert found == [("n1", "0", ["7", "10"]), ("n1", "1", ["8"]), ("n2", "0", ["9"])]


def test_a_loss_in_any_run_fails_the_card():
    (row,) = report(fault(interruption=DIED), fault(interruption=LOST))
    assert (row["health"], row["problems"]) == ("failure", ["a GPU was lost"])
    assert "reboot" in row["cure"]


def test_each_misreport_and_each_cure_is_named_once():
    codes = [ReasonCode.STUCK_UTILIZATION, ReasonCode.PROFILING_ZERO, ReasonCode.RING_SILENT]
    (row,) = report(*[fault(doubts=[Doubt(code, f"saw {code}") for code in codes])] * 2)
    assert (row["health"], row["misreports"], row["problems"]) == ("warning", codes, [f"saw {code}" for code in codes])
    assert row["cure"].count("Reset") == 1


def test_the_cure_is_the_admins_action_for_each_hardware_or_driver_xid():
    (row,) = report(fault(xids=xids(79, 31, 119)))
    assert row["cure"] == f"{WORDS.fault(79).admin_action} {WORDS.fault(119).admin_action}"


@pytest.mark.parametrize(
    ("mhz", "degrees", "expected"),
    [(1801, 69.9, {}), (1800, 60, {"a": (10, None)}), (2000, 70, {"a": (None, 10)}), (1500, 75, {"a": (25, 15)})],
)
def test_a_card_lags_from_ten_percent_slower_or_ten_degrees_hotter(mhz, degrees, expected):
    assert lags(load("a", mhz, degrees), load("b")) == expected


def test_a_card_is_held_against_the_median_of_the_others():
    others = load("b", 1950, 58), load("c", 2000, 60), load("d", 2140, 65)
    assert lags(load("a", 1000, 80), *others) == {"a": (50, 20)}


@pytest.mark.parametrize("other", [{"node": "n2"}, {"model": "L4"}, {"seconds": 599}])
def test_only_loaded_cards_of_the_same_model_and_node_are_neighbours(other):
    assert lags(load("a", 1000, 80), load("b", **other)) == {}


def test_ten_minutes_of_load_are_enough_to_compare():
    assert lags(load("a", 1000, seconds=600), load("b", seconds=600)) == {"a": (50, None)}


def test_a_card_without_readings_is_neither_judged_nor_a_yardstick():
    assert lags(load("a", 1000, 80), load("b", None, None)) == {}
    assert lags(load("a", 1000, 80), load("b", None, None), load("c")) == {"a": (50, 20)}


def test_a_lagging_card_is_a_warning_that_names_the_jobs_which_loaded_it():
    (row,) = report(loads=[load("a", 1500, 75, jobs=["3", "9"]), load("b")])
    assert (row["health"], row["jobs"], row["slot"], row["cure"]) == ("warning", ["3", "9"], None, None)
    assert row["problems"] == ["25% slower than its neighbours", "15 C hotter than its neighbours"]


def test_lagging_does_not_soften_a_failure():
    (row,) = report(fault(xids=xids(79)), loads=[load("a", 1500), load("b")])
    assert (row["health"], row["slower_percent"]) == ("failure", 25)
