"""A replay's fates, summed up by waiting time and by user."""

from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.policy.replay import Fate, Variant
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.render.terminal import iso_time
from slurm_gpustats.store.spells import EndedRuns
from slurm_gpustats.units import plural

_WAIT = Column("wait_seconds", "Wait", "s")
_SUMS = [
    Column("warned", "Warned", ""),
    Column("cancelled", "Cancelled", ""),
    Column("worked_again", "WorkedAgain", ""),
]
_SUMS += [Column("returned_gpu_hours", "Returned GPU-h", "h"), Column("unsure", "Unsure", "")]
_WHY_UNSURE = {
    "coarse": "had a timeline that is too coarse to tell",
    "pruned": "had their timelines pruned",
    "suspended": "were suspended at a time that Slurm does not keep",
}


class Replayed(NamedTuple):
    totals: Report
    users: Report
    jobs: Report
    """The jobs that would have been cancelled or that cannot be told, first those that worked again."""


def replay_reports(title: str, runs: EndedRuns, tried: list[Variant], fates: Iterable[Fate]) -> Replayed:
    waits = [
        each.wait_seconds or min(filter(None, (r.cancel_after_seconds for r in each.rules)), default=None)
        for each in tried
    ]
    totals = [_sums(wait) | {"runs": runs.total, "unsynced_runs": runs.unsynced} for wait in waits]
    users: dict[tuple[int, str | None], Row] = {}
    jobs = []
    for fate in fates:
        wait, user = waits[fate.variant], fate.run.info.user
        of_user = users.get((fate.variant, user)) or users.setdefault(
            (fate.variant, user), {"user": user} | _sums(wait)
        )
        _add(totals[fate.variant], fate)
        _add(of_user, fate)
        if fate.cancelled_at is not None or fate.unsure:
            jobs.append(_job_row(fate, wait))
    jobs.sort(key=lambda row: (not row["worked_again"], -row["returned_gpu_hours"]))
    by_hours = sorted(users.values(), key=lambda row: -row["returned_gpu_hours"])
    columns = [Column("id", "JobID"), Column("user", "User", widest=10), Column("name", "Name", widest=14), _WAIT]
    columns += [Column("cancelled_at", "Cancelled", "time"), Column("fate", "Then")]
    return Replayed(
        Report(f"{title}, {plural(runs.total, 'run')}", [_WAIT, *_SUMS], totals, _notes(totals, tried)),
        Report(f"{title}, by user", [Column("user", "User", widest=10), _WAIT, *_SUMS], by_hours),
        Report(f"{title}, by job", columns, jobs),
    )


def _sums(wait: float | None) -> Row:
    counts = ("warned", "cancelled", "worked_again", "unsure", *(f"unsure_{why}" for why in _WHY_UNSURE))
    return {"wait_seconds": wait, **dict.fromkeys(counts, 0), "returned_gpu_hours": 0.0, "worked_again_gpu_hours": 0.0}


def _add(sums: Row, fate: Fate) -> None:
    sums["warned"] += fate.is_warned
    if fate.cancelled_at is not None:
        sums["cancelled"] += 1
        sums["worked_again"] += fate.worked_again
        sums["returned_gpu_hours"] += fate.returned_gpu_hours
        sums["worked_again_gpu_hours"] += fate.returned_gpu_hours * fate.worked_again
    elif fate.unsure:
        sums["unsure"] += 1
        sums[f"unsure_{fate.unsure}"] += 1


def _job_row(fate: Fate, wait: float | None) -> Row:
    info = fate.run.info
    return {
        "id": RecordedRun(fate.run.run_id, RunSource.HOOK, info).id,
        "run_id": fate.run.run_id,
        "user": info.user,
        "name": info.name,
        "wait_seconds": wait,
        "cancelled_at": iso_time(fate.cancelled_at),
        "worked_again": None if fate.unsure else fate.worked_again,
        "returned_gpu_hours": fate.returned_gpu_hours,
        "fate": f"unsure: {fate.unsure}" if fate.unsure else "worked again" if fate.worked_again else "stayed idle",
    }


def _notes(totals: list[Row], tried: list[Variant]) -> list[str]:
    notes = [
        "WorkedAgain counts the jobs that would have been cancelled, and whose GPUs then did more work. It is the harm "
        "that the rule would do if nobody snoozed. Returned is what the cancelled jobs held from then to their end."
    ]
    unsure = {why: max(row[f"unsure_{why}"] for row in totals) for why in _WHY_UNSURE}
    if causes := [f"{count:,} {_WHY_UNSURE[why]}" for why, count in unsure.items() if count]:
        notes.append(f"Unsure jobs might have been cancelled too: up to {'; '.join(causes)}.")
    if unsynced := totals[0]["unsynced_runs"]:
        notes.append(
            f"Not yet synced: {plural(unsynced, 'run')}. Those on cards that can be shared are left out until "
            "`sgpu admin sync` has run."
        )
    if any(rule.only_while_others_wait for rule in tried[0].rules):
        notes.append("It is assumed that other jobs were always waiting, so the real rule would do less.")
    return notes
