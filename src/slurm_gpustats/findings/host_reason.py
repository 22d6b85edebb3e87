"""Gives a finding about idle or underused time the reason that the host showed in that time."""

from slurm_gpustats.findings.definition import Evidence, Words
from slurm_gpustats.findings.gpu_time import Lost
from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.waits import GPU_IDLE, Wait, WaitReason
from slurm_gpustats.stats.curves import wait_curves
from slurm_gpustats.units import percent

NO_CAUSE = WAIT_WORDS[WaitReason.UNKNOWN].fix
"""The fix of a finding for which the host showed no reason."""
WITH_A_REASON = "Do what the finding says, if the host showed a reason. " + NO_CAUSE

_CODES = ("never_used", "starved", "mostly_idle", "slow_start", "idle_tail", "stalls", "cpu_bound", "low_utilization")
_LEAST_SHARE = 1 / 3
_NEARLY_ALL_PERCENT = 90
_ELSEWHERE = "Move that work to a job without GPUs."


def reason_evidence(run: Run, code: str, lost: Lost) -> Evidence:
    """Returns the reason that has most of a finding's time, if one has enough. `lost` is what the finding claimed."""
    named = [wait for wait in run.waits if wait.reason != WaitReason.UNKNOWN]
    if code not in _CODES or not named or not sum(lost):
        return {}
    part = "all" if code == "starved" else Lost._fields[lost.index(max(lost))]
    hours = _hours_in(run, part)
    if hours is None:  # a reason has at least as much of the finding's time as all other waiting cannot hold
        elsewhere = max(0.0, sum(_of_kind(wait, part) for wait in run.waits) - sum(lost) / 3600)
        hours = {wait.reason: max(0.0, _of_kind(wait, part) - elsewhere) for wait in run.waits}
    first = max(named, key=lambda wait: hours.get(wait.reason, 0.0))
    share = hours.get(first.reason, 0.0) / max(sum(hours.values()), sum(lost) / 3600)
    if share < _LEAST_SHARE:
        return {}
    return {"wait": {"reason": first.reason, "percent": 100 * share, "part": part, **first.evidence}}


def with_reason(words: Words, seen: Evidence) -> Words:
    """Adds the host's evidence to a finding's message, and makes its fix the one for that reason."""
    wait = seen.get("wait")
    if wait is None or "only" in seen or "odd_one_out" in seen:
        return words
    reason, its = wait["reason"], WAIT_WORDS[wait["reason"]]
    when = "Meanwhile" if wait["percent"] >= _NEARLY_ALL_PERCENT else f"For {percent(wait['percent'])} of that time,"
    try:
        shown, fix = its.evidence(wait), its.own_fix(wait) if its.own_fix else its.fix
    except (KeyError, ZeroDivisionError):  # the node's release keeps other evidence
        return words
    if wait["part"] == "unused" or (reason == WaitReason.ASLEEP and words.fix != NO_CAUSE):
        fix = words.fix  # the finding knows more: the job may not need a GPU, or may have had nothing to do
    elif wait["part"] in ("startup", "tail") and reason in (WaitReason.SINGLE_THREAD, WaitReason.TOO_FEW_CORES):
        fix = _ELSEWHERE
    return words._replace(message=f"{words.message} {when} {shown}.", fix=fix)


def _of_kind(wait: Wait, part: str) -> float:
    """A reason's hours in which the GPUs were underused, for the part "working", and for the others those at rest."""
    idle = wait.evidence.get(GPU_IDLE, 0.0) / 100
    return wait.gpu_hours * {"all": 1.0, "working": 1 - idle}.get(part, idle)


def _hours_in(run: Run, part: str) -> dict[str, float] | None:
    """Each reason's hours in the start-up, the tail or the time between them. None if the timelines are not at hand."""
    idles = [gpu.figures.idle for gpu in run.gpus if gpu.figures.idle and not gpu.figures.idle.unused]
    start, end = run.start or 0.0, run.seen
    first = start + min((idle.startup for idle in idles), default=0.0)
    last = end - min((idle.tail for idle in idles), default=0.0)
    windows = {"startup": (start, first), "tail": (last, end), "unused": (start, end), "all": (start, end)}
    since, until = windows.get(part, (first, last))
    whole = wait_curves(run.node_runs, start, end, 1)
    if not whole or until <= since:
        return None
    within = wait_curves(run.node_runs, since, until, 1)
    hours: dict[str, float] = {}
    for wait in run.waits:
        [in_run], [in_window] = (curves.get(wait.reason, [0.0]) for curves in (whole, within))
        share = min(1.0, in_window * (until - since) / (in_run * (end - start))) if in_run else 0.0
        # Idle time outside the window is known to be idle, so what is underused all lies within it.
        underused = 0.0 if part in windows else min(share * wait.gpu_hours, _of_kind(wait, "working"))
        hours[wait.reason] = underused if part == "working" else share * wait.gpu_hours - underused
    return hours
