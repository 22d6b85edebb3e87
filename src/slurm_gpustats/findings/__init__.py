"""Finds out why a job lost GPU time. The rule modules return findings with their evidence; `wording` adds the text."""

from slurm_gpustats.findings.faults import fault_findings
from slurm_gpustats.findings.gpu_time import GpuTime, judged_gpu_times
from slurm_gpustats.findings.hangs import Hang, find_hang
from slurm_gpustats.findings.idleness import idle_findings
from slurm_gpustats.findings.loss_segments import placed
from slurm_gpustats.findings.request import ending_findings, request_findings
from slurm_gpustats.findings.segment_times import SegmentTime, segment_times
from slurm_gpustats.findings.sizing import Inventory, size_findings
from slurm_gpustats.findings.spare_gpus import (
    Lopsided,
    lopsided_segments,
    spare_finding,
    without_spare_time,
    without_spares,
    working_together,
)
from slurm_gpustats.findings.underuse import underuse_findings
from slurm_gpustats.findings.wording import worded
from slurm_gpustats.model.finding import IDLE_CODES, Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.steps import has_several_steps
from slurm_gpustats.settings.site import FindingSettings


def findings_for(run: Run, settings: FindingSettings, cards: Inventory) -> list[Finding]:
    """Returns a run's findings with their text, the most serious first."""
    return ranked([worded(finding, settings) for finding in decide(run, settings, cards)])


def decide(
    run: Run, settings: FindingSettings, cards: Inventory, pooled: FindingSettings | None = None
) -> list[Finding]:
    """Applies the rules to a run, and returns its findings without their text.

    `pooled` has the lower thresholds for a run whose losses are summed with those of others.
    """
    if not run.gpus:
        return []
    gpu_times = judged_gpu_times(run, pooled or settings)
    found = fault_findings(run, settings, is_judged=bool(gpu_times))
    hang = find_hang(run, gpu_times, settings)
    if gpu_times and not is_exempt(run, settings):
        found += _use_findings(run, gpu_times, hang, pooled or settings, cards)
        found += request_findings(run, settings, {finding.code for finding in found})
    found += ending_findings(run, found + ([hang.finding] if hang else []))
    return [_with_circumstances(finding, run) for finding in found]


def _use_findings(
    run: Run, gpu_times: list[GpuTime], hang: Hang | None, settings: FindingSettings, cards: Inventory
) -> list[Finding]:
    """The findings about how the GPUs were used. Each rule takes its hours, and leaves the rest to the next."""
    found = [hang.finding] if hang else []
    unused_labels = {gpu_time.gpu.label for gpu_time in gpu_times if gpu_time.is_unused(settings)}
    gpu_times = hang.gpu_times if hang else gpu_times
    used = [gpu_time for gpu_time in gpu_times if gpu_time.gpu.label not in unused_labels]
    divided, lopsided = _division(run, used, settings)
    if spare := spare_finding(lopsided, used, settings):
        found.append(spare)
        gpu_times, used = ([without_spare_time(each, lopsided) for each in times] for times in (gpu_times, used))
        divided = [without_spares(each, lopsided) for each in divided]
    found += idle_findings(run, gpu_times, settings)
    if used and all(finding.code != "mostly_idle" for finding in found):
        together = working_together(used, lopsided, settings)
        found += underuse_findings(run, used, together, hang.busy_hours if hang else 0.0, settings)
    found = [placed(finding, run, divided, settings) for finding in found]
    return found + size_findings(run, used, settings, cards, {finding.code for finding in found})


def _with_circumstances(finding: Finding, run: Run) -> Finding:
    """Adds what changes the fix for idle time: that the job was interactive, or was cut short."""
    if finding.code in IDLE_CODES and run.info.is_interactive:
        return finding._replace(evidence=finding.evidence | {"interactive": True, "running": run.end is None})
    state = "OUT_OF_MEMORY" if run.info.ran_out_of_memory else run.info.state
    if finding.code in ("never_used", "unused_gpus", "near_memory_limit") and state in (
        "FAILED",
        "OUT_OF_MEMORY",
        "TIMEOUT",
    ):
        return finding._replace(evidence=finding.evidence | {"state": state})
    return finding


def _division(run: Run, used: list[GpuTime], settings: FindingSettings) -> tuple[list[SegmentTime], list[Lopsided]]:
    """The GPUs' time by step or, if the run has no steps to speak of or only its phases show spare GPUs, by phase."""
    kinds = (run.steps if has_several_steps(run) else [], run.phases)
    divisions = [segment_times(run, segments, used) for segments in kinds if segments] or [[]]
    choices = [(divided, lopsided_segments(divided, settings)) for divided in divisions]
    return next((choice for choice in choices if spare_finding(choice[1], used, settings)), choices[0])


def is_exempt(run: Run, settings: FindingSettings) -> bool:
    """Whether the site has exempted the run's partition or QOS from findings about how it used its GPUs."""
    return settings.exempts(run.info.partition, run.info.qos)


def ranked(findings: list[Finding]) -> list[Finding]:
    """Sorts errors first, then by the hours at stake, with warnings before notes where those are equal."""
    return sorted(findings, key=lambda each: (each.severity != "error", -each.gpu_hours, each.severity == "note"))
