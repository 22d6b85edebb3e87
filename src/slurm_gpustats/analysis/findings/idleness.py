"""Findings about time in which a GPU did nothing."""

from slurm_gpustats.analysis.findings.worker import Worker
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import PROCESS_MEMORY
from slurm_gpustats.core.records import Job
from slurm_gpustats.core.settings import FindingSettings


def idle_findings(job: Job, workers: list[Worker], settings: FindingSettings) -> list[Finding]:
    unused = [worker for worker in workers if worker.is_unused(settings)]
    used = [worker for worker in workers if not worker.is_unused(settings)]
    return _unused(job, unused, used, settings) + (_phases(job, used, settings) if used else [])


def _unused(job: Job, unused: list[Worker], used: list[Worker], settings: FindingSettings) -> list[Finding]:
    seconds = max((worker.idle.total + worker.paused for worker in unused), default=0.0)
    is_brief = seconds < settings.min_idle_seconds
    if not unused or (is_brief and job.end is None):  # a running job may still be starting
        return []
    hours = sum(worker.hours(worker.idle.total + worker.paused) for worker in unused)
    severity = "note" if is_brief else "warning"
    if not used:
        held = max(worker.gpu.figures.peak(PROCESS_MEMORY) or 0.0 for worker in unused)
        return [Finding("never_used", severity, hours, {"gpus": len(unused), "seconds": seconds, "held_bytes": held})]
    evidence = {
        "used": len(used),
        "gpus": len(used) + len(unused),
        "unused_gpus": [worker.gpu.label for worker in unused],
        "nodes": len({worker.gpu.node for worker in used + unused}),
    }
    return [Finding("unused_gpus", severity, hours, evidence)]


def _phases(job: Job, used: list[Worker], settings: FindingSettings) -> list[Finding]:
    measured = sum(worker.hours(worker.measured) for worker in used)
    hours, seconds = {}, {}
    for phase in ("startup", "middle", "tail"):
        hours[phase] = sum(worker.hours(getattr(worker.idle, phase)) for worker in used)
        seconds[phase] = sum(getattr(worker.idle, phase) for worker in used) / len(used)

    def matters(phase: str, percent: float) -> bool:
        return seconds[phase] >= settings.min_idle_seconds and 100 * hours[phase] >= percent * measured > 0

    found = []
    if matters("middle", settings.mostly_idle_percent):
        # Where the gaps between are the most of it, the start and the end are but two more gaps.
        own = list(hours) if hours["middle"] == max(hours.values()) else ["middle"]
        lost = sum(hours[phase] for phase in own)
        found.append(Finding("mostly_idle", "warning", lost, {"idle_percent": 100 * lost / measured}))
        hours |= dict.fromkeys(own, 0.0)
    for phase, code in (("startup", "slow_start"), ("tail", "idle_tail")):
        if matters(phase, settings.min_share_percent):
            evidence = {"seconds": seconds[phase], "percent": 100 * hours[phase] / measured, "running": job.end is None}
            found.append(Finding(code, "warning", hours[phase], evidence))
    return found
