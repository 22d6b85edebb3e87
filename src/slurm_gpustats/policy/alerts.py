"""Mails the owners who asked for it, with sgpu:notify in their job's comment, when the job is in trouble."""

from collections.abc import Iterator

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.batches import batches, grouped
from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.sizing import no_cards
from slurm_gpustats.job_views.actions import job_id
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.trouble import TroubleKind
from slurm_gpustats.policy import history, letters
from slurm_gpustats.policy.mailer import MailError, MailTimeoutError
from slurm_gpustats.policy.observe import observe
from slurm_gpustats.policy.site import Site
from slurm_gpustats.policy.snooze import asks_for_alerts
from slurm_gpustats.troubles import troubles_of

_LATE_SECONDS = 900.0  # how late a job's last record, or Slurm's word on its end, may come
_RECENT_SECONDS = 86400.0  # how long after a job's end its mail is tried for
_PASS_SECONDS = 120.0  # so that a slow mail server does not hold up the next sync


def send_alerts(site: Site) -> list[Action]:
    """Sends one mail for each kind of trouble of each job or array, and returns the alerts that it tried to send."""
    now, deadline = site.clock(), site.stopwatch() + _PASS_SECONDS
    since = max(now - _RECENT_SECONDS, min(now, site.log.moment("alerted") or now) - _LATE_SECONDS)
    tried: list[Action] = []
    for alerts in _due(site, since, now):
        if site.stopwatch() > deadline:
            return tried
        tried += _send(site, alerts)
    if all(each.outcome != Outcome.FAILED for each in tried):
        site.log.note_moment("alerted", now)
    return tried


def _due(site: Site, since: float, now: float) -> list[list[Action]]:
    """The alerts that are due, in groups that share a mail. Those that failed before go last."""
    groups: dict[object, list[Action]] = {}
    for run in _asking_runs(site, since, now):
        for trouble in troubles_of(run, findings_for(run, site.settings.findings, no_cards), site.settings, now):
            if run.info.state == "CANCELLED" and trouble.kind != TroubleKind.FAULT:
                continue  # whoever cancelled it has seen to that
            key = history.key_for(ActionKind.ALERT, run.info, str(trouble.kind))
            evidence = Evidence(gpus=run.gpu_count, trouble=trouble)
            alert = Action(key, now, ActionKind.ALERT, Outcome.UNCONFIRMED, None, run.run_id, run.info, evidence)
            groups.setdefault(_subject(alert), []).append(alert)
    infos = [group[0].info for group in groups.values()]
    array_ids = [info.array_job_id for info in infos if info.array_job_id]
    stored = grouped(site.log.of_jobs([info.job_id or 0 for info in infos], array_ids), _subject)
    due = []
    for subject, group in groups.items():
        first, *others = sorted(group, key=lambda each: each.info.array_task_id or 0)
        if _is_due(first, stored.get(subject, [])):
            earlier = _earlier(first, stored.get(subject, []))
            # Another try takes the place of the one that failed, even if it is about another task or run.
            key, tried_at = (earlier[-1].key, earlier[-1].time) if earlier else (first.key, 0.0)
            due.append((tried_at, [first._replace(key=key), *others]))
    return [group for _, group in sorted(due, key=lambda pair: pair[0])]


def _asking_runs(site: Site, since: float, now: float) -> Iterator[Run]:
    """The runs that ask for alerts. Those that have just ended count too, since a fault often ends a job at once."""
    live = {job.info.job_id or 0: job.on(site.cluster) for job in site.controller.jobs()}
    running = [its_id for its_id, job in live.items() if asks_for_alerts(job.info.comment)]
    ended = [its_id for its_id, comment in site.log.ended_with_comments(since) if asks_for_alerts(comment)]
    for batch in batches(sorted({*running, *ended})):
        where = Filter([JobRef(each) for each in batch], clusters=[site.cluster], start=since)
        for run in site.runs(RunQuery(where, timelines=True)):
            job = live.get(run.info.job_id or 0)
            if run.info.job_id not in batch:  # an array's id brings all its tasks
                continue
            # Until Slurm's accounting has a run, we do not know its array, and so whether that has had its mail.
            if run.end is not None and run.info.is_final and asks_for_alerts(run.info.comment):
                yield credit(run)
            elif run.end is None and job and asks_for_alerts(job.info.comment):
                current = observe(job, [run], now).run
                yield from [credit(current)] if current else []


def _send(site: Site, alerts: list[Action]) -> list[Action]:
    """Stores the alert before it is mailed. One whose sender is killed is not sent again, as it may have gone out."""
    letter = letters.alert(alerts, site.settings.policy)
    mail_users = site.controller.mail_users(job_id(alerts[0]))
    for alert in site.log.claim(alerts[:1], _is_due):
        try:
            site.mailer.send(alert.info.user or "", letter, mail_users)
            alert = alert._replace(outcome=Outcome.DONE)
        except MailError as error:
            outcome = Outcome.UNCONFIRMED if isinstance(error, MailTimeoutError) else Outcome.FAILED
            alert = alert._replace(outcome=outcome, evidence=alert.evidence._replace(note=str(error)))
        site.log.update([alert])
        return [alert]
    return []


def _subject(action: Action) -> object:
    """What one mail stands for: a kind of trouble, in all the runs of a job or all the tasks of an array."""
    info, trouble = action.info, action.evidence.trouble
    return action.kind, info.array_job_id or info.job_id, info.uid, trouble and trouble.kind


def _is_due(new: Action, stored: list[Action]) -> bool:
    """Whether no mail about the same subject has gone out, or may have."""
    return all(each.outcome == Outcome.FAILED for each in _earlier(new, stored))


def _earlier(new: Action, stored: list[Action]) -> list[Action]:
    return [each for each in stored if _subject(each) == _subject(new) and not _is_older_job(each.info, new.info)]


def _is_older_job(earlier: JobInfo, info: JobInfo) -> bool:
    """Whether it only had the same id. A requeue gives a job a new submit time, so there we cannot tell."""
    return not info.restart_count and (earlier.slurm_start or 0) < (info.submit or 0)
