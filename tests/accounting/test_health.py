"""The verdict on a job's hardware."""

import pytest

from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Doubt, Figures
from slurm_gpustats.model.metrics import POWER
from support.records import DIED, LOST, xids


def test_health_is_unknown_until_some_evidence_could_be_read():
    assert health_of(Figures(numbers={"power_limit_watts": 700})) == (None, [])
    assert health_of(Figures(xids={})) == ("ok", [])


@pytest.mark.parametrize(
    ("code", "verdict"),
    [(79, "failure"), (119, "failure"), (63, "warning"), (9999, "warning"), (31, "ok"), (45, "ok")],
    ids=["hardware", "driver", "handled", "unclassified", "application", "consequence"],
)
def test_an_xid_is_judged_by_whose_fault_it_is(code, verdict):
    assert health_of(Figures(xids=xids(code))) == (verdict, [] if verdict == "ok" else [f"Xid {code}"])


@pytest.mark.parametrize(
    ("key", "under", "limit", "cause"),
    [
        ("ecc_single_bit_count", 0, 1, "single-bit ECC errors"),
        ("pcie_replay_count", 99, 100, "PCIe replays"),
        ("throttle_thermal_percent", 9.9, 10, "slowed by heat"),
        ("throttle_hardware_percent", 9.9, 10, "slowed by a hardware brake"),
    ],
)
def test_errors_and_slowdowns_warn_from_their_limit_on(key, under, limit, cause):
    assert health_of(Figures(numbers={key: under})) == ("ok", [])
    assert health_of(Figures(numbers={key: limit})) == ("warning", [cause])


def test_reaching_the_power_limit_is_no_fault():
    assert health_of(Figures(numbers={"throttle_power_percent": 100}, xids={})) == ("ok", [])


def test_one_double_bit_error_is_a_failure():
    assert health_of(Figures(numbers={"ecc_double_bit_count": 1})) == ("failure", ["double-bit ECC errors"])


def test_a_lost_gpu_is_a_failure_and_other_gaps_are_not():
    assert health_of(Figures(interruption=LOST)) == ("failure", ["a GPU was lost"])
    assert health_of(Figures(unavailable={POWER: LOST})) == ("failure", ["a GPU was lost"])
    assert health_of(Figures(interruption=DIED, xids={})) == ("ok", [])


def test_a_doubted_reading_is_a_warning():
    assert health_of(Figures(doubts=[Doubt(ReasonCode.RING_SILENT, "gaps")])) == ("warning", ["gaps"])


def test_every_cause_is_named_and_failures_come_first():
    figures = Figures(numbers={"pcie_replay_count": 500}, xids=xids(63, 79), doubts=[Doubt(ReasonCode.HUNG, "hung")])
    assert health_of(figures) == ("failure", ["Xid 79", "Xid 63", "PCIe replays", "hung"])
