"""Findings about time in which a GPU did nothing."""

from typing import Any

from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import MEMORY, PROCESS_MEMORY
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings


def idle_findings(run: Run, gpu_times: list[GpuTime], settings: FindingSettings) -> list[Finding]:
    """Finds GPUs that were never used, and long idle stretches on the others."""
    unused = [gpu_time for gpu_time in gpu_times if gpu_time.is_unused(settings)]
    used = [gpu_time for gpu_time in gpu_times if not gpu_time.is_unused(settings)]
    return _unused(run, unused, used, settings) + (_phases(run, used, settings) if used else [])


def _unused(run: Run, unused: list[GpuTime], used: list[GpuTime], settings: FindingSettings) -> list[Finding]:
    seconds = max((gpu_time.idle.total + gpu_time.paused for gpu_time in unused), default=0.0)
    is_brief = seconds < settings.min_idle_seconds
    if not unused or (is_brief and run.end is None):  # a running job may still be starting
        return []
    hours = sum(gpu_time.hours(gpu_time.idle.total + gpu_time.paused) for gpu_time in unused)
    severity = "note" if is_brief else "warning"
    if not used:
        # In a container the driver may list no process. The memory of a shared card has been made the job's own.
        held = max(each.gpu.figures.peak(PROCESS_MEMORY) or each.gpu.figures.peak(MEMORY) or 0.0 for each in unused)
        seen = {"gpus": len(unused), "seconds": seconds, "held_bytes": held, "vendor": run.vendor}
        return [Finding("never_used", severity, hours, seen)]
    evidence = {
        "used": len(used),
        "gpus": len(used) + len(unused),
        "unused_gpus": [gpu_time.gpu.label for gpu_time in unused],
        "nodes": len({gpu_time.gpu.node for gpu_time in used + unused}),
    }
    return [Finding("unused_gpus", severity, hours, evidence)]


def _phases(run: Run, used: list[GpuTime], settings: FindingSettings) -> list[Finding]:
    """Finds idle time before the first use, between uses and after the last."""
    measured = sum(gpu_time.hours(gpu_time.measured) for gpu_time in used)
    hours, seconds = {}, {}
    for phase in ("startup", "middle", "tail"):
        hours[phase] = sum(gpu_time.hours(getattr(gpu_time.idle, phase)) for gpu_time in used)
        seconds[phase] = sum(getattr(gpu_time.idle, phase) for gpu_time in used) / len(used)

    def matters(phase: str, percent: float) -> bool:
        return seconds[phase] >= settings.min_idle_seconds and 100 * hours[phase] >= percent * measured > 0

    found = []
    if matters("middle", settings.mostly_idle_percent):
        # If the gaps between uses are the largest part, the start-up and the tail count as two more gaps.
        included = list(hours) if hours["middle"] == max(hours.values()) else ["middle"]
        lost = sum(hours[phase] for phase in included)
        found.append(Finding("mostly_idle", "warning", lost, {"idle_percent": 100 * lost / measured}))
        hours |= dict.fromkeys(included, 0.0)
    for phase, code in (("startup", "slow_start"), ("tail", "idle_tail")):
        if matters(phase, settings.min_share_percent):
            evidence = {"seconds": seconds[phase], "percent": 100 * hours[phase] / measured, "running": run.end is None}
            found.append(Finding(code, "warning", hours[phase], evidence | _who_waited(used, phase)))
    return found


def _who_waited(used: list[GpuTime], phase: str) -> dict[str, Any]:
    """Names the GPUs that were idle at that end of the job, if others worked meanwhile."""
    longest = max(getattr(gpu_time.idle, phase) for gpu_time in used)
    some = [gpu_time for gpu_time in used if getattr(gpu_time.idle, phase) >= longest / 2]
    if len(some) == len(used):
        return {}
    seconds = sum(getattr(gpu_time.idle, phase) for gpu_time in some) / len(some)
    return {"only": [gpu_time.gpu.label for gpu_time in some], "only_seconds": seconds}
