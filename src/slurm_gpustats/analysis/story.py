"""An array, or a job with its restarts, judged as one on its summed hours."""

from typing import NamedTuple

from slurm_gpustats.analysis.assemble import add_usage
from slurm_gpustats.analysis.findings import decide, is_exempt, ranked
from slurm_gpustats.analysis.findings.sizing import Inventory
from slurm_gpustats.analysis.findings.wording import worded
from slurm_gpustats.analysis.summary import summarise
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import UTIL
from slurm_gpustats.core.records import Figures, Job, Usage
from slurm_gpustats.core.settings import FindingSettings

_OUTLIER_POINTS = 25.0
_MOST_OUTLIERS = 5
_FAULTS = ("hardware_fault", "application_fault", "throttled", "wrong_gpu")


class Story(NamedTuple):
    id: str
    kind: str
    """array or requeued."""
    runs: list[Job]
    summary: Figures
    usage: Usage
    findings: list[Finding]
    outliers: list[Job]
    restart_gpu_hours: float


def newest_runs(runs: list[Job]) -> list[Job]:
    """As in sacct, the newest run stands for a job id that was requeued or used again."""
    newest: dict[object, Job] = {}
    for run in sorted(runs, key=_age):
        newest[run.run_id if run.source in ("run", "import") else (run.info.cluster, run.info.job_id)] = run
    return list(newest.values())


def earlier_attempts(newest: Job, runs: list[Job]) -> list[Job]:
    """The runs that were requeued into this one, as against older jobs that had the same id."""
    same_id = (newest.info.cluster, newest.info.job_id, newest.info.uid, newest.source == "run")
    attempts, later = [], newest
    for run in sorted(runs, key=_age, reverse=True):
        if (run.info.cluster, run.info.job_id, run.info.uid, False) != same_id or _age(run) >= _age(later):
            continue
        counted = (run.info.restart_count or 0) < (later.info.restart_count or 0)
        if not counted and run.info.state not in ("REQUEUED", "PREEMPTED", "NODE_FAIL"):
            break
        attempts.append(later := run)
    return attempts[::-1]


def tell_story(story_id: str, kind: str, all_runs: list[Job], settings: FindingSettings, cards: Inventory) -> Story:
    latest = newest_runs(all_runs)
    by_job: dict[int | None, list[Job]] = {}
    for run in all_runs:
        by_job.setdefault(run.info.job_id, []).append(run)
    cut_short = [attempt for run in latest for attempt in earlier_attempts(run, by_job[run.info.job_id])]
    runs = [run for run in cut_short + latest if run.gpus]
    usage = add_usage([run.usage for run in runs])
    # What is too brief to matter in one task can be most of an array's hours.
    share = max(1, len(runs))
    pooled = settings._replace(
        min_idle_seconds=settings.min_idle_seconds / share, min_working_seconds=settings.min_working_seconds / share
    )
    found = {run.run_id: decide(run, pooled, cards) for run in runs}
    findings = _summed(runs, found, usage, settings)
    restart_hours = sum(run.usage.allocated for run in cut_short) / 3600
    if cut_short and not is_exempt(latest[0], settings):
        codes = {finding.code for finding in findings}
        named = sum(each.gpu_hours for run in cut_short for each in found.get(run.run_id, []) if each.code in codes)
        restarts = Finding("restarts", "note", max(0.0, restart_hours - named), {"restarts": len(cut_short)})
        findings.append(worded(restarts, settings))
    summary = summarise([gpu for run in runs for gpu in run.gpus])
    summary = summary._replace(coverage=usage.measured / usage.allocated if usage.allocated else summary.coverage)
    return Story(story_id, kind, runs, summary, usage, ranked(findings), _outliers(latest), restart_hours)


def _summed(runs: list[Job], found: dict[str, list[Finding]], usage: Usage, settings: FindingSettings) -> list[Finding]:
    by_code: dict[str, list[tuple[Job, Finding]]] = {}
    for run in runs:
        for finding in found[run.run_id]:
            by_code.setdefault(finding.code, []).append((run, finding))
    summed = []
    for code, hits in by_code.items():
        hours = sum(finding.gpu_hours for _, finding in hits)
        costly = hours and 100 * hours * 3600 >= settings.min_share_percent * usage.allocated
        if costly or code in _FAULTS or (not hours and 2 * len(hits) > len(runs)):
            run, worst = max(hits, key=lambda hit: hit[1].gpu_hours)
            worst = worded(worst, settings)
            message = f"In {len(hits)} of {len(runs)} runs, such as {run.id}: {worst.message}"
            summed.append(
                worst._replace(gpu_hours=hours, message=message, evidence=worst.evidence | {"runs": len(hits)})
            )
    return summed


def _outliers(runs: list[Job]) -> list[Job]:
    utils = sorted((util, index) for index, run in enumerate(runs) if (util := run.summary.mean(UTIL)) is not None)
    if len(utils) < 3:
        return []
    middle = utils[len(utils) // 2][0]
    far = sorted((-abs(util - middle), index) for util, index in utils if abs(util - middle) >= _OUTLIER_POINTS)
    return [runs[index] for _, index in far[:_MOST_OUTLIERS]]


def _age(run: Job) -> tuple[bool, float]:
    return run.info.state == "PENDING", run.seen if run.start is None else run.start
