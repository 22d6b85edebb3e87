"""Why a job lost GPU time. The modules decide; `wording` alone speaks."""

from slurm_gpustats.analysis.findings.faults import fault_findings
from slurm_gpustats.analysis.findings.idleness import idle_findings
from slurm_gpustats.analysis.findings.sizing import Inventory, size_findings
from slurm_gpustats.analysis.findings.underuse import underuse_findings
from slurm_gpustats.analysis.findings.wording import worded
from slurm_gpustats.analysis.findings.worker import judged_workers
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.records import Job
from slurm_gpustats.core.settings import FindingSettings


def findings_for(job: Job, settings: FindingSettings, cards: Inventory) -> list[Finding]:
    """For an assembled job, the gravest first."""
    return ranked([worded(finding, settings) for finding in decide(job, settings, cards)])


def decide(job: Job, settings: FindingSettings, cards: Inventory) -> list[Finding]:
    if not job.gpus:
        return []
    workers = judged_workers(job, settings)
    found = fault_findings(job, settings, is_judged=bool(workers))
    if not workers or is_exempt(job, settings):
        return found
    found += idle_findings(job, workers, settings)
    used = [worker for worker in workers if not worker.is_unused(settings)]
    if used and all(finding.code != "mostly_idle" for finding in found):
        found += underuse_findings(job, used, settings)
    return found + size_findings(job, used, settings, cards, {finding.code for finding in found})


def is_exempt(job: Job, settings: FindingSettings) -> bool:
    return job.info.partition in settings.exempt_partitions or job.info.qos in settings.exempt_qos


def ranked(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (each.severity != "error", -each.gpu_hours, each.severity == "note"))
