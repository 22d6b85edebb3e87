"""What the stored actions say about a run: whether it has been warned, snoozed or cancelled."""

import hashlib

from slurm_gpustats.model.actions import Action, ActionKind, Outcome
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.spells import Spell

ABANDONED_SECONDS = 300.0
"""An action that is still unconfirmed after this long was left by a pass that was killed."""
_ARRAY_MAIL_SECONDS = 86400.0
_ARRAY_WARNING_SECONDS = 3600.0


def key_for(kind: ActionKind, info: JobInfo, *more: object) -> str:
    return hashlib.sha1(repr((str(kind), *run_identity(info), *more)).encode(), usedforsecurity=False).hexdigest()


def run_identity(info: JobInfo) -> tuple[object, ...]:
    return info.cluster, info.job_id, info.uid, info.slurm_start, info.restart_count


def of_run(stored: list[Action], info: JobInfo, kind: ActionKind) -> list[Action]:
    return [each for each in stored if each.kind == kind and run_identity(each.info) == run_identity(info)]


def warning_of(stored: list[Action], info: JobInfo, rule: str | None, spell: Spell) -> Action | None:
    """The newest warning that was given, or may have been, during this spell."""
    during = (
        each
        for each in of_run(stored, info, ActionKind.WARN)
        if each.rule == rule and each.outcome != Outcome.FAILED
        if each.evidence.has_own_mail or not each.evidence.until  # no cancel rests on a mail about other tasks
        if each.evidence.spell and each.evidence.spell.end > spell.start
    )
    return max(during, key=lambda each: each.time, default=None)


def needs_warning(new: Action, stored: list[Action]) -> bool:
    """A spell gets one warning. It gets another if that may not have been sent, or there is news for its owner."""
    earlier = new.evidence.spell and warning_of(stored, new.info, new.rule, new.evidence.spell)
    if not earlier:
        return True
    if earlier.outcome == Outcome.UNCONFIRMED:
        return not stands(earlier, new.time)
    now, before = new.evidence, earlier.evidence
    has_bad_token, has_cut_snooze = now.token and not before.token, now.cut_to not in (None, before.cut_to)
    return bool(has_bad_token or has_cut_snooze or (now.until and not before.until))


def array_mail(new: Action, stored: list[Action]) -> Action | None:
    """A mail of this kind about the task's array that is too recent for another to be sent."""
    pause = _ARRAY_MAIL_SECONDS
    if new.evidence.until:
        pause = min(_ARRAY_WARNING_SECONDS, new.evidence.until - new.time)
    for each in stored if new.info.array_job_id else ():
        is_alike = (each.kind, each.rule, each.info.uid) == (new.kind, new.rule, new.info.uid)
        says_as_much = bool(each.evidence.until) >= bool(new.evidence.until) and (
            each.evidence.token or not new.evidence.token
        )
        lifetime = pause if each.outcome == Outcome.DONE else ABANDONED_SECONDS
        is_its_mail = each.info.array_job_id == new.info.array_job_id and each.evidence.has_own_mail
        is_recent = each.outcome != Outcome.FAILED and new.time - each.time < lifetime
        if is_alike and says_as_much and is_its_mail and is_recent:
            return each
    return None


def stands(action: Action, now: float) -> bool:
    """Whether it has been taken, or a pass is still at it."""
    is_under_way = action.outcome == Outcome.UNCONFIRMED and now - action.time < ABANDONED_SECONDS
    return action.outcome == Outcome.DONE or is_under_way


def is_untried(new: Action, stored: list[Action]) -> bool:
    """Whether an action has not been stored yet, or has failed, or was left by a pass that was killed."""
    return not any(stands(each, new.time) for each in stored if each.key == new.key)


def needs_cancel(new: Action, stored: list[Action]) -> bool:
    """The caller has just seen the job run. So a cancel that was abandoned cannot have reached Slurm."""
    return not any(stands(each, new.time) for each in of_run(stored, new.info, ActionKind.CANCEL))
