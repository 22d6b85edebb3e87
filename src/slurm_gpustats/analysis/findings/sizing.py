"""Findings about the size of a GPU against what the job needed."""

from collections.abc import Callable

from slurm_gpustats.analysis.findings.worker import Worker
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import MEMORY, MEMORY_TOTAL, POWER
from slurm_gpustats.core.records import Card, Job
from slurm_gpustats.core.settings import FindingSettings

Inventory = Callable[[], list[Card]]  # fetched only for a job that may be on too large a GPU
_SMALLER = 0.75
_HEAVY_POWER_SHARE = 0.6
_HEAVY_SM_PERCENT = 50.0


def size_findings(
    job: Job, used: list[Worker], settings: FindingSettings, cards: Inventory, codes: set[str]
) -> list[Finding]:
    sized = [worker for worker in used if worker.number(MEMORY_TOTAL) and worker.gpu.figures.peak(MEMORY)]
    if not sized:
        return []
    fullest = max(sized, key=lambda worker: worker.number("memory_working_peak_bytes") / worker.number(MEMORY_TOTAL))
    peak, total = fullest.number("memory_working_peak_bytes"), fullest.number(MEMORY_TOTAL)
    if 100 * peak >= settings.memory_limit_percent * total:
        evidence = {"gpu": fullest.gpu.label, "peak_bytes": peak, "total_bytes": total}
        return [Finding("near_memory_limit", "note", 0.0, evidence)]
    judgeable = job.end is not None and len(sized) == len(used) and not codes & {"taking_turns", "mostly_idle"}
    if not judgeable or any(w.working < settings.min_working_seconds or _works_hard(w) for w in used):
        return []
    return _oversized(sized, settings, [card for card in cards() if card.cluster == job.info.cluster])


def _oversized(sized: list[Worker], settings: FindingSettings, cards: list[Card]) -> list[Finding]:
    peak = max(worker.gpu.figures.peak(MEMORY) or 0.0 for worker in sized)
    total = min(worker.number(MEMORY_TOTAL) for worker in sized)
    offers = {(size, profile, True) for card in cards for profile, size in card.slices}
    offers |= {(card.memory_bytes or 0.0, card.model or "", False) for card in cards if card.mode != "mig"}
    needed = peak * (1 + settings.memory_headroom_percent / 100)
    fitting = sorted(offer for offer in offers if offer[1] and needed <= offer[0] <= _SMALLER * total)
    if not fitting:
        return []
    size, name, is_slice = fitting[0]
    evidence = {"peak_bytes": peak, "total_bytes": total, "smaller": name, "smaller_bytes": size}
    return [Finding("oversized_gpu", "note", 0.0, evidence | {"is_slice": is_slice, "gpus": len(sized)})]


def _works_hard(worker: Worker) -> bool:
    """A job that fills the chip would only be slower on a smaller one, however little memory it needs."""
    figures, limit = worker.gpu.figures, worker.number("power_limit_watts")
    if worker.works_on_video:  # a smaller GPU has fewer video engines, or none
        return True
    if worker.sm_activity is not None:
        return worker.sm_activity * worker.measured >= _HEAVY_SM_PERCENT * worker.working
    if worker.gpu.mode != "full":  # the whole card's power cannot tell, so it gets the benefit of the doubt
        return True
    return bool(limit) and (figures.mean(POWER) or 0) >= _HEAVY_POWER_SHARE * limit
