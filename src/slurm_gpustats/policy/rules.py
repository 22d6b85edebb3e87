"""Decides when a spell is due a warning and a cancel. A real pass and a replay both decide here."""

from collections.abc import Iterator

from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.policy.snooze import Keep
from slurm_gpustats.settings.policy import RULE_LISTS, Rule
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.host_timeline import HOST_CORES
from slurm_gpustats.stats.timeline import decode_timeline

_HOST_LAG_SECONDS = 15.0  # the cgroup is read at other moments than the GPUs


def rules_for(info: JobInfo, rules: list[Rule], findings: FindingSettings) -> list[Rule]:
    """The first rule of each kind that covers the job, so that no spell gets two mails."""
    if findings.exempts(info.partition, info.qos):
        return []
    return list({rule.when: rule for rule in reversed(rules) if _covers(rule, info)}.values())


def warn_time(rule: Rule, spell: Spell, keep: Keep) -> float:
    """The spell is due a warning once it is seen to last until then."""
    # An owner who has asked for more than the site allows must hear of that before the snooze ends.
    quiet_until = 0.0 if keep.is_cut and rule.cancel_after_seconds else keep.until
    return max(spell.start + _grace(rule, spell) + rule.warn_after_seconds, quiet_until)


def cancel_time(rule: Rule, spell: Spell, info: JobInfo, warned_at: float, keep: Keep) -> float | None:
    """The job is due to be cancelled once the spell is seen to last until then. None if it never is."""
    if rule.cancel_after_seconds is None or spell.kind != SpellKind.IDLE or spell.is_polled:
        return None
    if info.het_job_id is not None:  # its other parts may be at work, and would not survive without this one
        return None
    notice = rule.cancel_after_seconds - rule.warn_after_seconds
    return max(spell.start + _grace(rule, spell) + rule.cancel_after_seconds, warned_at + notice, keep.until)


def without_busy_cores(spell: Spell, node_runs: list[NodeRun], cores: float) -> list[Spell] | None:
    """The parts of a spell in which no node had this many cores busy. None if a node's cores are not known."""
    breaks: list[tuple[float, float]] = []
    for node_run in node_runs:
        if not node_run.host_timeline:
            return None
        breaks += _busy_or_unknown(node_run.host_timeline, cores, spell)
    parts, start = [], spell.start
    for break_start, break_end in sorted(breaks):
        if break_start > start:
            parts.append(spell._replace(start=start, end=break_start, is_open=False))
        start = max(start, break_end)
    return [*parts, spell._replace(start=start)] if start < spell.end else parts


def _busy_or_unknown(stored: bytes, cores: float, spell: Spell) -> Iterator[tuple[float, float]]:
    timeline = decode_timeline(stored)
    row = timeline.row(HOST_CORES)
    for index, used in enumerate(row):
        start = timeline.start + index * timeline.width
        if (used is None or used >= cores) and spell.start - timeline.width < start < spell.end:
            yield start, start + timeline.width
    if (known_until := timeline.start + len(row) * timeline.width) < spell.end - _HOST_LAG_SECONDS:
        yield known_until, spell.end


def _grace(rule: Rule, spell: Spell) -> float:
    return rule.first_use_grace_seconds if spell.is_before_use else 0.0


def _covers(rule: Rule, info: JobInfo) -> bool:
    for key, field in RULE_LISTS.items():
        only, exempt = getattr(rule, key), getattr(rule, f"exempt_{key}")
        if only or exempt:
            value = (getattr(info, field) or "").lower()
            if value in map(str.lower, exempt) or (only and value not in map(str.lower, only)):
                return False
    return True
