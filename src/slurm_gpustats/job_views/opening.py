"""The sentence that opens a job's report: how it ended, how much it lost, and why."""

from collections import defaultdict

from slurm_gpustats import units
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.findings.losses import lost_hours
from slurm_gpustats.findings.run_group import RunGroup, failed_when_full
from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run, Usage
from slurm_gpustats.model.waits import WaitReason
from slurm_gpustats.render.finding_words import in_a_sentence
from slurm_gpustats.settings.site import FindingSettings

_ENDINGS = {
    "FAILED": "failed",
    "TIMEOUT": "ran out of time",
    "OUT_OF_MEMORY": "ran out of host memory",
    "NODE_FAIL": "ended when a node failed",
    "PREEMPTED": "was preempted",
    "CANCELLED": "was cancelled",
}
_LEAST_SHARE = 0.001
_WHOLLY_MEASURED = 0.95
_LEAST_WAITED_SHARE = 1 / 3
_NOTABLY_MORE = 1.2


def job_opening(run: Run, findings: list[Finding], settings: FindingSettings) -> str:
    """Returns the sentence for one run."""
    subject = "This run" if run.id == run.run_id else "This job"
    loss = _loss([run], run.usage, findings, settings, is_over=run.end is not None)
    ending = _ENDINGS.get(run.info.state or "")
    if not ending or run.info.is_interactive:
        return f"{subject} {loss}."
    return f"{subject} {ending}{_why_it_ended(findings)}; until then it {loss}."


def group_opening(group: RunGroup, settings: FindingSettings) -> str:
    """Returns the sentence for an array, or for all runs of a requeued job. Tasks that failed come first."""
    loss = _loss(group.runs, group.usage, group.findings, settings, group.is_over)
    if group.kind != "array":
        state = group.runs[-1].info.state or ""
        ending = "completed" if state == "COMPLETED" else _ENDINGS.get(state)
        if group.waiting:
            return f"This job {f'{ending} and ' if ending else ''}is queued to run again; it {loss}."
        ended = f"{ending}{_why_it_ended(group.findings)}; it " if state in _ENDINGS else ""
        return f"Over {units.plural(len(group.runs), 'run')}, this job {ended}{loss}."
    if full := next(filter(failed_when_full, group.findings), None):
        others = len(group.failed) - 1
        more = f", and {units.plural(others, 'more task')} ended badly" if others > 0 else ""
        return f"Task {full.evidence['task']} failed{_why_it_ended([full])}{more}; the array {loss}."
    if len(group.failed) == 1:
        [task] = group.failed
        return f"Task {task.id} {_ENDINGS.get(task.info.state or '', 'ended badly')}; the array {loss}."
    return f"{len(group.failed):,} tasks ended badly; the array {loss}." if group.failed else f"This array {loss}."


def _why_it_ended(findings: list[Finding]) -> str:
    for finding in findings:
        if failed_when_full(finding):
            peak, total = (units.size(finding.evidence[key]) for key in ("peak_bytes", "total_bytes"))
            return f" with its GPU's memory nearly full ({peak} of {total})"
        if finding.code in ("hardware_fault", "application_fault"):
            return f" ({in_a_sentence(finding.title)})"
    return ""


def _loss(runs: list[Run], usage: Usage, findings: list[Finding], settings: FindingSettings, is_over: bool) -> str:
    """Returns the sentence from its verb on. The hours are those that the reports count for these runs."""
    lost = 3600 * sum(lost_hours(run, settings) for run in runs)
    verb, so_far = ("lost", "") if is_over else ("has lost", " so far")
    is_whole = usage.measured >= _WHOLLY_MEASURED * usage.allocated
    whole = usage.allocated if is_whole or not usage.measured else usage.measured
    amount, unit = units.gpu_time_writer(whole)
    if not (lost or usage.idle_known):
        return f"{'held' if is_over else 'has held'} {amount(whole)} {unit}, of which the share lost is not known"
    of_whole = f"of its {amount(whole)} {'' if is_whole else 'measured '}{unit}{so_far}"
    costly = [each for each in findings if each.gpu_hours and DEFINITIONS[each.code].loss]
    causes, suspicions = ([each for each in costly if each.suspected == wanted] for wanted in (False, True))
    by_host = "" if costly else _by_the_host(runs, lost, whole)
    if lost <= _LEAST_SHARE * whole and not causes:
        if suspicions:
            return f"may have lost {_suspected(suspicions, whole)} {of_whole}, but {_only(suspicions)}"
        return f"{verb} {'next to ' if lost >= 1 else ''}none {of_whole}{by_host}"
    why = f"; main cause: {_largest(causes)}" if causes else by_host or ", with no one cause to point to"
    more = f"; {_suspected(suspicions, whole)} more may be lost, but {_only(suspicions)}" if suspicions else ""
    return f"{verb} {amount(min(lost, whole))} {of_whole} ({units.percent(100 * lost / usage.measured)}){why}{more}"


def _by_the_host(runs: list[Run], lost: float, whole: float) -> str:
    """A trial of a minute is too short for a finding, but the host may have shown why it waited."""
    seconds = defaultdict[str, float](float)
    for wait in (wait for run in runs for wait in run.waits):
        seconds[wait.reason] += 3600 * wait.gpu_hours
    waited = min(whole, sum(seconds.values()))
    reason = max(seconds, key=seconds.__getitem__, default=WaitReason.UNKNOWN)
    if reason == WaitReason.UNKNOWN or seconds[reason] < _LEAST_WAITED_SHARE * whole:
        return ""
    amount, _ = units.gpu_time_writer(whole)
    more = f", or {amount(waited)} with the waits too brief for a finding" if waited > _NOTABLY_MORE * lost else ""
    return f"{more}; main reason: {WAIT_WORDS[reason].label}"


def _suspected(suspicions: list[Finding], whole: float) -> str:
    amount, _ = units.gpu_time_writer(whole)
    return amount(min(whole, 3600 * sum(each.gpu_hours for each in suspicions)))


def _only(suspicions: list[Finding]) -> str:
    return f"that is only a suspicion ({_largest(suspicions)})"


def _largest(findings: list[Finding]) -> str:
    return in_a_sentence(max(findings, key=lambda each: each.gpu_hours).title)
