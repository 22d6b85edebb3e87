"""The policy's actions: in a job's report, and as `sgpu report actions`."""

from typing import Any

from slurm_gpustats.accounting.spells import spells_of
from slurm_gpustats.batches import grouped
from slurm_gpustats.model.actions import Action, ActionKind, Outcome
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.runs import RecordedRun, Run
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.render.terminal import iso_time, local_time
from slurm_gpustats.units import duration, plural

_COUNTED = {"warnings": ActionKind.WARN, "cancels": ActionKind.CANCEL, "snoozes": ActionKind.SNOOZE}
_UPPER_BOUND = (
    "Returned is an upper bound: the GPU-hours that were left of the time limit, which the job might not have used up."
)


def job_id(action: Action) -> str:
    return RecordedRun(action.run_id or "", RunSource.HOOK, action.info).id


def moment(time: float) -> str:
    return local_time(time, "%Y-%m-%d %H:%M:%S %Z")


def what_was_seen(action: Action) -> str:
    spell, gpus = action.evidence.spell, action.evidence.gpus
    if action.evidence.trouble:
        return action.evidence.trouble.message
    if spell is None:
        return action.evidence.note or ""
    what = {
        SpellKind.IDLE: "its GPU was at 0%" if gpus == 1 else f"all of its {gpus} GPUs were at 0%",
        SpellKind.UNUSED_GPUS: f"some of its {gpus} GPUs were never used, while others worked,",
        SpellKind.HANG: "a GPU read as busy at low power, as in a hang,",
    }[spell.kind]
    return f"{what} for {duration(spell.end - spell.start)}, since {moment(spell.start)}"


def policy_notes(run: Run) -> list[str]:
    """Why the policy cancelled the run or, while it runs, its newest warning or snooze if that still holds."""
    done = [action for action in run.actions if action.outcome == Outcome.DONE and action.kind != ActionKind.ALERT]
    for action in run.actions:
        is_taken = action in done or (action.outcome == Outcome.UNCONFIRMED and run.info.state == "CANCELLED")
        if action.kind == ActionKind.CANCEL and is_taken:
            return [f"cancelled by the site's rule {action.rule!r}, after a warning: {what_was_seen(action)}"]
    if run.end is not None or not done:
        return []
    action, until = done[-1], done[-1].evidence.until
    if action.kind == ActionKind.SNOOZE:
        return [f"snoozed until {moment(until)}"] if until and until > run.seen else []
    if not _goes_on(action.evidence.spell, run):
        return []
    due = f" If still idle, it is cancelled from {moment(until)}; `sgpu snooze {run.id}` keeps it." if until else ""
    return [f"warned by the site's rule {action.rule!r}: {what_was_seen(action)}.{due}"]


def alarms(run: Run) -> list[str]:
    """The trouble that a running job is in, unless one of its findings says the same."""
    return [f"{each.message} {each.fix}" for each in run.troubles if run.end is None and not each.finding]


def _goes_on(warned_of: Spell | None, run: Run) -> bool:
    found = spells_of(run)
    spells = (each for each in (found.spells if found else ()) if each.is_open)
    return warned_of is not None and any(each.kind == warned_of.kind and each.start < warned_of.end for each in spells)


def action_row(action: Action, is_dry_run: bool = False) -> dict[str, Any]:
    """Returns an action's row. One that did not take effect gets a name such as warn_failed, so it is not counted."""
    evidence, spell, info = action.evidence, action.evidence.spell, action.info
    is_plain = is_dry_run or action.outcome == Outcome.DONE or action.kind == ActionKind.BRAKE
    is_snooze, is_cancel = action.kind == ActionKind.SNOOZE, action.kind == ActionKind.CANCEL
    reason = f"until {moment(evidence.until or 0.0)}" if is_snooze else what_was_seen(action)
    return {
        "time": iso_time(action.time),
        "id": job_id(action) or None,
        "user": info.user,
        "rule": action.rule,
        "action": action.kind if is_plain else f"{action.kind}_{action.outcome}",
        "run_id": action.run_id,
        "cluster": info.cluster,
        "account": info.account,
        "partition": info.partition,
        "name": info.name,
        "gpu_count": evidence.gpus or None,
        "since": iso_time(spell.start) if spell else None,
        "seconds": round(spell.end - spell.start, 1) if spell else None,
        "until": iso_time(evidence.until),
        "snoozed_hours": max(0.0, (evidence.until or 0.0) - action.time) / 3600 if is_snooze else None,
        "returned_gpu_hours_at_most": evidence.gpu_hours if is_cancel and is_plain else None,
        "reason": evidence.note if action.outcome in (Outcome.FAILED, Outcome.DROPPED) and evidence.note else reason,
        "own_mail": evidence.has_own_mail if action.kind == ActionKind.WARN and not is_dry_run else None,
        "trouble": evidence.trouble and evidence.trouble.kind,
    }


def actions_table(title: str, rows: list[dict[str, Any]], notes: list[str]) -> Report:
    columns = [Column("time", "Time", "time"), Column("id", "JobID"), Column("user", "User", widest=10)]
    columns += [Column("action", "Action"), Column("rule", "Rule", widest=12), Column("seconds", "IdleFor", "s")]
    columns += [Column("returned_gpu_hours_at_most", "Returned GPU-h", "h")]
    columns += [Column("trouble", "Trouble")] if any(row["trouble"] for row in rows) else []
    if shared := sum(row["own_mail"] is False for row in rows):
        notes = [*notes, f"An array's earlier mail stands for {plural(shared, 'later warning')} of its tasks."]
    if brakes := [row["reason"] for row in rows if row["action"] == ActionKind.BRAKE]:
        notes = [*notes, f"The admin was last told of the brake because {brakes[-1]}."]
    has_cancels = any(row["action"] == ActionKind.CANCEL for row in rows)
    return Report(title, columns, rows, [*notes, *([_UPPER_BOUND] if has_cancels else [])])


def action_sums(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts the actions that took effect, and adds up their hours."""
    return (
        {key: sum(row["action"] == kind for row in rows) for key, kind in _COUNTED.items()}
        | {key: sum(row[key] or 0.0 for row in rows) for key in ("snoozed_hours", "returned_gpu_hours_at_most")}
        | {"alerts": sum(row["action"] == ActionKind.ALERT for row in rows)}
    )


def actions_by(title: str, by: list[str], rows: list[dict[str, Any]]) -> Report:
    """Sums the rows by user or account, with those who snooze most first."""

    groups = grouped((row for row in rows if row["user"]), lambda row: tuple(row[name] for name in by))
    sums = [dict(zip(by, group, strict=True)) | action_sums(its) for group, its in groups.items()]
    columns = [
        *(Column(name, name.title(), widest=22) for name in by),
        *(Column(key, key.title(), "") for key in _COUNTED),
    ]
    columns += [Column("snoozed_hours", "Snoozed h", "h"), Column("returned_gpu_hours_at_most", "Returned GPU-h", "h")]
    columns += [Column("alerts", "Alerts", "")] if any(row["alerts"] for row in sums) else []
    return Report(
        title, columns, sorted(sums, key=lambda row: (-row["snoozed_hours"], -row["cancels"])), [_UPPER_BOUND]
    )
