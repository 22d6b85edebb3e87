"""Findings about the cores, host memory and time that a job asked for."""

from slurm_gpustats.accounting.efficiency import Use, cores_use, memory_use, time_use
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm.tres import tres_count

# The fix for each of these may be more data-loader workers, which need cores.
STARVED_CODES = frozenset({"low_utilization", "cpu_bound", "stalls"})
# Less than this left over is not worth a finding, whatever share it is.
_LEAST_SPARE = {"cores": 8.0, "memory_bytes": 8.0 * 2**30, "seconds": 4 * 3600.0}


def ending_findings(run: Run, found: list[Finding]) -> list[Finding]:
    """Finds a limit that ended the job. `found` are the findings that it already has."""
    if run.info.ran_out_of_memory:
        evidence = {"limit_bytes": memory_use(run).allocated, "whole_job": run.info.state == "OUT_OF_MEMORY"}
        return [Finding("out_of_memory", "error", 0.0, evidence)]
    if run.info.state == "TIMEOUT" and not run.info.is_interactive and not any(map(_had_stopped_working, found)):
        return [Finding("timed_out", "warning", 0.0, {"limit_seconds": run.info.time_limit_seconds})]
    return []


def _had_stopped_working(finding: Finding) -> bool:
    """After such a finding, more time would only have been more waste."""
    if finding.code == "idle_tail":
        return "only" not in finding.evidence
    return finding.code in ("possible_hang", "never_used")


def request_findings(run: Run, settings: FindingSettings, codes: set[str]) -> list[Finding]:
    """Finds a request far beyond what a completed job used. `codes` are the findings that it already has."""
    info = run.info
    if not info.ran_whole or info.is_interactive or codes & {"possible_hang", "never_used"}:
        return []
    if (run.elapsed or 0.0) < settings.min_working_seconds:
        return []
    uses = {
        "cores": _as_requested(cores_use(run), tres_count(info.req_tres, "cpu")),
        "memory_bytes": memory_use(run),
        "seconds": time_use(run),
    }
    evidence = {
        name: {"asked": asked, "used": used}
        for name, (asked, used) in uses.items()
        if asked and used is not None and not (name == "cores" and codes & STARVED_CODES)
        if 100 * used < settings.request_used_percent * asked and asked - used >= _LEAST_SPARE[name]
    }
    return [Finding("oversized_request", "note", 0.0, evidence)] if evidence else []


def _as_requested(use: Use, requested: float | None) -> Use:
    """A partition may hand out whole nodes, which is not the user's doing."""
    return use._replace(allocated=min(use.allocated, requested)) if use.allocated and requested else use
