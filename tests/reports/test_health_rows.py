"""Which cards the health report lists, and with what."""

import pytest

from slurm_gpustats.gpu.nvidia import WORDS
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Doubt, Figures
from slurm_gpustats.model.health import Condition, GpuFault, GpuLoad, Lag
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.reports.health_rows import health_rows
from support.records import DIED, LOST, xids


def fault(uuid="a", node="n1", slot="0", job="7", **figures):
    return GpuFault(uuid, node, "H100", slot, job, Figures(**figures))


def report(*faults):
    return health_rows(list(faults), [], str)


def test_a_card_without_problems_is_not_listed():
    assert report(fault(numbers={"pcie_replay_count": 3}, interruption=DIED)) == []


def test_a_cards_errors_add_up_over_its_runs_and_its_slowdown_is_the_worst():
    first = {"ecc_single_bit_count": 2, "pcie_replay_count": 60, "throttle_thermal_percent": 30}
    second = {"ecc_single_bit_count": 3, "pcie_replay_count": 50, "throttle_thermal_percent": 8}
    rows = report(
        fault(job="7", slot="1", numbers=first | {"throttle_hardware_percent": 6}, xids=xids(31, 31)),
        fault(job="8", slot="2", numbers=second | {"throttle_hardware_percent": 7}, xids=xids(31)),
        fault(job="7", slot="3"),
    )
    assert [dict(list(row.items())[: list(row).index("blame")]) for row in rows] == [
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


@pytest.mark.parametrize(("code", "health", "slower"), [(31, "ok", None), (79, "failure", 25)])
def test_one_lag_is_told_only_of_a_card_with_other_trouble(code, health, slower):
    load = GpuLoad("test", "a", "n1", "H100", "0", None, 1, Lag(1, 1, 25.0, 1, 7, 1, 7))
    [row] = health_rows([fault(xids=xids(code))], [load], str)
    assert (row["health"], row["slower_percent"]) == (health, slower)


SOUND = Condition("0123", "none", 2, 0, False, False)


@pytest.mark.parametrize(
    ("at_start", "at_end", "expected"),
    [
        ({}, {}, None),
        ({"remapped_correctable_rows": None}, {}, None),
        ({}, {"remapped_uncorrectable_rows": 1}, ("warning", "unknown", "rows of memory were remapped")),
        ({}, {"remap_pending": True}, ("warning", "unknown", "a remap of memory was waiting for a reset")),
        ({"remap_failed": True}, {}, ("failure", "card", "a faulty row of memory could not be remapped")),
        (
            {"recovery_action": "reset"},
            {},
            ("warning", "unknown", "the job began while the driver was asking to reset"),
        ),
        ({}, {"recovery_action": "reset"}, ("warning", "unknown", "at the job's end the driver asked to reset")),
    ],
)
def test_the_cards_own_account(at_start, at_end, expected):
    rows = report(fault()._replace(at_start=SOUND._replace(**at_start), at_end=SOUND._replace(**at_end)))
    assert [(row["health"], row["blame"], *row["problems"]) for row in rows] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("state", "codes", "hours"),
    [
        ("FAILED", (48, 79), 8),
        ("COMPLETED", (48,), 0),
        ("RUNNING", (79,), None),
        (None, (79,), None),
        ("FAILED", (45,), None),
    ],
)
def test_a_fault_costs_a_run_that_did_not_complete_once(state, codes, hours):
    [row] = report(fault(xids=xids(*codes))._replace(state=state, gpu_seconds=8 * 3600))
    assert row["cost_gpu_hours"] == hours
