"""Findings that are not about how well the GPUs were used."""

from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings

_SLOWDOWNS = {"throttle_thermal_percent": "heat", "throttle_hardware_percent": "a hardware brake"}
_CAPPED_CLOCK_SHARE = 0.7
_STARTING_SECONDS = 120.0
_STARTING_REASONS = (ReasonCode.NO_DATA, ReasonCode.LATE_PROLOG)


def fault_findings(run: Run, settings: FindingSettings, is_judged: bool) -> list[Finding]:
    """Finds faults, slowdowns and gaps in the data. `is_judged` says whether enough of the run was measured."""
    found = [_hardware(run), _application(run), _throttled(run, settings)]
    if strays := [uuid for node_run in run.node_runs for uuid in node_run.stray_gpus]:
        found.append(Finding("wrong_gpu", "warning", 0.0, {"other_gpus": strays, "vendor": run.vendor}))
    elif not is_judged and not _is_starting(run) and not all(gpu.shared and gpu.node for gpu in run.gpus):
        reason = run.summary.interruption or run.summary.unavailable.get(UTIL)
        evidence = {"coverage": run.summary.coverage, "reason": reason.message if reason else None}
        found.append(Finding("incomplete_data", "note", 0.0, evidence))
    return [finding for finding in found if finding]


def _is_starting(run: Run) -> bool:
    """Whether all that a running job lacks is its first readings, or the first report of one of its nodes."""
    reasons = [gpu.figures.interruption or gpu.figures.unavailable.get(UTIL) for gpu in run.gpus]
    is_young = run.end is None and (run.elapsed or 0.0) < _STARTING_SECONDS
    return is_young and all(reason.code in _STARTING_REASONS for reason in reasons if reason)


def _hardware(run: Run) -> Finding | None:
    failed = {gpu.label: health.causes for gpu in run.gpus if (health := health_of(gpu.figures)).verdict == "failure"}
    if not failed:
        return None
    evidence = {
        "gpus": list(failed),
        "causes": list(dict.fromkeys(cause for each in failed.values() for cause in each)),
    }
    return Finding("hardware_fault", "error", 0.0, evidence)


def _application(run: Run) -> Finding | None:
    # The error may be a neighbour's on a card shared by shards, and where the driver names no MIG slice.
    gpus = [gpu for gpu in run.gpus if not gpu.shared or (gpu.shares_instance and not gpu.shards)]
    hits = [(int(code), gpu) for gpu in gpus for code, count in (gpu.figures.xids or {}).items() if count.own]
    hits = [(code, gpu) for code, gpu in hits if words_of(gpu.vendor).fault(code).blame == "application"]
    if not hits:
        return None
    codes, labels = sorted({code for code, _ in hits}), list(dict.fromkeys(gpu.label for _, gpu in hits))
    evidence = {"xids": codes, "gpus": labels, "vendor": dict(hits)[codes[0]].vendor}
    return Finding("application_fault", "error", 0.0, evidence)


def _throttled(run: Run, settings: FindingSettings) -> Finding | None:
    # A slowdown costs an unused GPU nothing, but a stored record may still have one for it.
    used = [gpu for gpu in run.gpus if not (gpu.figures.idle and gpu.figures.idle.unused)]
    slowdowns = [(*slowdown, gpu.label) for gpu in used for slowdown in _slowdowns(gpu)]
    percent, cause, label = max(slowdowns, default=(0.0, "", ""))
    if not percent or percent < settings.throttled_percent:
        return None
    return Finding("throttled", "warning", 0.0, {"gpu": label, "percent": percent, "cause": cause})


def _slowdowns(gpu: Gpu) -> list[tuple[float, str]]:
    numbers = gpu.figures.numbers
    slowdowns = [(numbers.get(key, 0.0), cause) for key, cause in _SLOWDOWNS.items()]
    # Any loaded card touches its power limit. It matters only where it held the clocks far down for most of the time.
    capped, clock = numbers.get("throttle_power_percent", 0.0), gpu.figures.mean("sm_clock_mhz")
    if capped >= 80 and clock and clock < _CAPPED_CLOCK_SHARE * numbers.get("max_sm_clock_mhz", 0):
        slowdowns.append((capped, "its power limit"))
    return slowdowns
