"""Finds out why a job lost GPU time. The rule modules return findings with their evidence; `wording` adds the text."""

from slurm_gpustats.findings.faults import fault_findings
from slurm_gpustats.findings.gpu_time import judged_gpu_times
from slurm_gpustats.findings.idleness import idle_findings
from slurm_gpustats.findings.sizing import Inventory, size_findings
from slurm_gpustats.findings.underuse import underuse_findings
from slurm_gpustats.findings.wording import worded
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.settings import FindingSettings


def findings_for(run: Run, settings: FindingSettings, cards: Inventory) -> list[Finding]:
    """Returns a run's findings with their text, the most serious first."""
    return ranked([worded(finding, settings) for finding in decide(run, settings, cards)])


def decide(run: Run, settings: FindingSettings, cards: Inventory) -> list[Finding]:
    """Applies the rules to a run, and returns its findings without their text."""
    if not run.gpus:
        return []
    gpu_times = judged_gpu_times(run, settings)
    found = fault_findings(run, settings, is_judged=bool(gpu_times))
    if not gpu_times or is_exempt(run, settings):
        return found
    found += idle_findings(run, gpu_times, settings)
    used = [gpu_time for gpu_time in gpu_times if not gpu_time.is_unused(settings)]
    if used and all(finding.code != "mostly_idle" for finding in found):
        found += underuse_findings(run, used, settings)
    return found + size_findings(run, used, settings, cards, {finding.code for finding in found})


def is_exempt(run: Run, settings: FindingSettings) -> bool:
    """Whether the site has exempted the run's partition or QOS from findings about how it used its GPUs."""
    return run.info.partition in settings.exempt_partitions or run.info.qos in settings.exempt_qos


def ranked(findings: list[Finding]) -> list[Finding]:
    """Sorts errors first, then by the hours at stake, with warnings before notes where those are equal."""
    return sorted(findings, key=lambda each: (each.severity != "error", -each.gpu_hours, each.severity == "note"))
