"""A verdict on the hardware during a job."""

from typing import NamedTuple

from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Figures

_SLOWED_PERCENT = 10.0
_REPLAYS = 100


class Health(NamedTuple):
    verdict: str | None
    """ok, warning or failure; None where none of the evidence could be read."""
    causes: list[str]


def was_lost(figures: Figures) -> bool:
    """Whether the driver lost the GPU during the run."""
    return any(
        reason and reason.code == ReasonCode.GPU_LOST
        for reason in (figures.interruption, *figures.unavailable.values())
    )


def health_of(figures: Figures) -> Health:
    """Judges the hardware by Xids, error counts, slowdowns and doubted readings."""
    failures, warnings, numbers = [], [], figures.numbers
    for code, count in (figures.xids or {}).items():
        words = words_of(count.vendor)
        fault = words.fault(code)
        if fault.blame in ("hardware", "driver") and not fault.is_handled:
            failures.append(words.fault_name(code))
        elif fault.blame not in ("application", "consequence"):
            warnings.append(words.fault_name(code))
    if numbers.get("ecc_double_bit_count"):
        failures.append("double-bit ECC errors")
    if was_lost(figures):
        failures.append("a GPU was lost")
    limits = (
        ("ecc_single_bit_count", 1, "single-bit ECC errors"),
        ("pcie_replay_count", _REPLAYS, "PCIe replays"),
        ("throttle_thermal_percent", _SLOWED_PERCENT, "slowed by heat"),
        ("throttle_hardware_percent", _SLOWED_PERCENT, "slowed by a hardware brake"),
    )
    warnings += [cause for key, limit, cause in limits if numbers.get(key, 0) >= limit]
    # A suspension is no fault of the card's.
    warnings += [doubt.message for doubt in figures.doubts if doubt.code != ReasonCode.SUSPENDED]
    watched = figures.xids is not None or any(key in numbers for key, _, _ in limits)
    if failures:
        return Health("failure", failures + warnings)
    if warnings:
        return Health("warning", warnings)
    return Health("ok" if watched else None, [])
