"""Findings about the size of a GPU against what the job needed."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, POWER
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings

Inventory = Callable[[], list[Card]]  # fetched only for a job that may be on too large a GPU
SMALLER_SHARE = 0.75
_HEAVY_POWER_SHARE = 0.6
_HEAVY_SM_PERCENT = 50.0


class _Offer(NamedTuple):
    """A kind of GPU that the cluster has."""

    memory_bytes: float
    name: str
    is_slice: bool


def no_cards() -> list[Card]:
    """The Inventory for a run whose cluster is not known."""
    return []


def size_findings(
    run: Run, used: list[GpuTime], settings: FindingSettings, cards: Inventory, codes: set[str]
) -> list[Finding]:
    """Finds a GPU that was nearly full, or larger than needed. `codes` are the findings that the run already has."""
    sized = [gpu_time for gpu_time in used if gpu_time.number(MEMORY_TOTAL) and gpu_time.gpu.figures.peak(MEMORY)]
    if not sized:
        return []
    fullest = max(
        sized, key=lambda gpu_time: gpu_time.number("memory_working_peak_bytes") / gpu_time.number(MEMORY_TOTAL)
    )
    peak, total = fullest.number("memory_working_peak_bytes"), fullest.number(MEMORY_TOTAL)
    if "possible_hang" in codes:
        return []
    if 100 * peak >= settings.memory_limit_percent * total:
        evidence = {"gpu": fullest.gpu.label, "peak_bytes": peak, "total_bytes": total}
        return [Finding("near_memory_limit", "note", 0.0, evidence)]
    # A job that was cut short may not have reached its peak.
    is_over = run.end is not None and run.info.state in (None, "COMPLETED") and not run.info.ran_out_of_memory
    judgeable = is_over and len(sized) == len(used) and not codes & {"taking_turns", "mostly_idle"}
    if not judgeable or any(each.working < settings.min_working_seconds or works_hard(each) for each in used):
        return []
    return _oversized(sized, settings, [card for card in cards() if card.cluster == run.info.cluster])


def _oversized(sized: list[GpuTime], settings: FindingSettings, cards: list[Card]) -> list[Finding]:
    peak = max(gpu_time.gpu.figures.peak(MEMORY) or 0.0 for gpu_time in sized)
    total = min(gpu_time.number(MEMORY_TOTAL) for gpu_time in sized)
    offers = {_Offer(size, profile, is_slice=True) for card in cards for profile, size in card.slices}
    offers |= {
        _Offer(card.memory_bytes or 0.0, card.model or "", is_slice=False) for card in cards if card.mode != GpuMode.MIG
    }
    needed = peak * (1 + settings.memory_headroom_percent / 100)
    fitting = sorted(offer for offer in offers if offer.name and needed <= offer.memory_bytes <= SMALLER_SHARE * total)
    if not fitting:
        return []
    size, name, is_slice = fitting[0]
    evidence = {"peak_bytes": peak, "total_bytes": total, "smaller": name, "smaller_bytes": size}
    return [Finding("oversized_gpu", "note", 0.0, evidence | {"is_slice": is_slice, "gpus": len(sized)})]


def works_hard(gpu_time: GpuTime) -> bool:
    """Whether the job fills the chip. It would then be slower on a smaller one, however little memory it needs."""
    figures, limit = gpu_time.gpu.figures, gpu_time.number("power_limit_watts")
    if gpu_time.works_on_video:  # a smaller GPU has fewer video engines, or none
        return True
    if gpu_time.sm_activity is not None:
        return gpu_time.sm_activity * gpu_time.measured >= _HEAVY_SM_PERCENT * gpu_time.working
    if gpu_time.gpu.mode != GpuMode.FULL:  # the whole card's power cannot tell, so it gets the benefit of the doubt
        return True
    return bool(limit) and (figures.mean(POWER) or 0) >= _HEAVY_POWER_SHARE * limit
