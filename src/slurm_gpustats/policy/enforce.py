"""One pass of the policy. Each action is stored before it is taken, so that none is taken twice."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.policy import history, letters
from slurm_gpustats.policy.brake import why_braking
from slurm_gpustats.policy.decide import Decider
from slurm_gpustats.policy.mailer import Letter, Mailer, MailError
from slurm_gpustats.policy.observe import Observation, observe
from slurm_gpustats.slurm.control import Controller, LiveJob
from slurm_gpustats.store.actions import ActionLog

_NOTICE_SECONDS = 86400.0  # how long a cancel's mail is tried for
IsDue = Callable[[Action, list[Action]], bool]


class Site(NamedTuple):
    """What a pass works with."""

    settings: Settings
    cluster: str
    controller: Controller
    runs: Callable[[RunQuery], list[RecordedRun]]
    log: ActionLog
    mailer: Mailer
    clock: Callable[[], float] = time.time


class PassResult(NamedTuple):
    actions: list[Action]
    """What was done or, in a dry run, is due."""
    observations: list[Observation]
    brake: str | None
    over_cap: int
    """The cancels that were left for the next pass."""


def enforce(site: Site, apply: bool) -> PassResult:
    return _Pass(site).run(apply)


class _Pass:
    def __init__(self, site: Site) -> None:
        self._site, self._policy, self._log = site, site.settings.policy, site.log
        self._rules = {rule.name: rule for rule in self._policy.rules}
        self._began = site.clock()
        self._taken: list[Action] = []

    def run(self, apply: bool) -> PassResult:
        observations, due = self._look([])
        snoozes, cancels, warnings = (
            [each for each in due if each.kind == kind]
            for kind in (ActionKind.SNOOZE, ActionKind.CANCEL, ActionKind.WARN)
        )
        if brake := self._brake(observations, apply):
            cancels = warnings = []
        cancels.sort(key=lambda each: each.evidence.spell.start if each.evidence.spell else 0.0)
        cancels, over_cap = cancels[: self._policy.max_cancels], max(0, len(cancels) - self._policy.max_cancels)
        if not apply:
            return PassResult([*snoozes, *cancels, *warnings], observations, brake, over_cap)
        self._taken += self._log.claim(snoozes, history.is_untried) if snoozes else []
        ids = {each.job.info.job_id: each.job.slurm_id for each in observations}
        for action in cancels:
            self._cancel(ids[action.info.job_id])
        self._send_notices()
        for group in _by_mail(warnings):
            self._mail(group, history.needs_warning, self._warning)
        self._log.note_moment("enforced", self._began)
        return PassResult(self._taken, observations, brake, over_cap)

    def _look(self, slurm_ids: Sequence[str]) -> tuple[list[Observation], list[Action]]:
        """Asks Slurm and the database about these jobs, or about all that run, and decides."""
        site, now = self._site, self._site.clock()
        jobs = site.controller.jobs(slurm_ids)
        job_ids = [job.info.job_id or 0 for job in jobs]
        where = Filter([JobRef(each) for each in job_ids] if slurm_ids else [], clusters=[site.cluster], running=True)
        needs_hosts = any(rule.spare_busy_cores for rule in self._policy.rules)
        runs: dict[int | None, list[RecordedRun]] = {}
        for run in site.runs(RunQuery(where, timelines=needs_hosts)) if jobs else ():
            runs.setdefault(run.info.job_id, []).append(run)
        stored: dict[int | None, list[Action]] = {}
        for action in self._log.of_jobs(job_ids):
            stored.setdefault(action.info.job_id, []).append(action)
        decider = Decider(site.settings, site.controller, cache(site.controller.demand))
        observations, due, read_at = [], [], site.clock()
        for job in jobs:
            job = job._replace(info=job.info._replace(cluster=site.cluster))
            its = stored.get(job.info.job_id, [])
            was_fast = any(each.evidence.has_fast_clock for each in history.of_run(its, job.info, ActionKind.WARN))
            observations.append(observe(job, runs.get(job.info.job_id, []), read_at, was_fast))
            due += decider.due(observations[-1], its, now)
        return observations, due

    def _brake(self, observations: list[Observation], apply: bool) -> str | None:
        """It stays on for a while after the stop is over, since jobs do not all come back at once."""
        why, last_on = why_braking(observations, self._policy), self._log.moment("braked")
        was_on = last_on is not None and self._began - last_on <= self._policy.brake_window_seconds
        if why and apply:
            since = self._log.moment("braking since") if was_on else None
            since = since or self._began - self._began % 60  # so that two passes at once agree
            self._log.note_moment("braking since", since)
            self._log.note_moment("braked", self._began)
            info = JobInfo(self._site.cluster)
            key = history.key_for(ActionKind.BRAKE, info, round(since))
            action = Action(
                key, self._began, ActionKind.BRAKE, Outcome.UNCONFIRMED, info=info, evidence=Evidence(note=why)
            )
            self._mail([action], history.is_untried, lambda _: letters.brake(self._site.cluster, why))
        return why or ("many jobs had stopped at once a short while ago" if was_on else None)

    def _cancel(self, slurm_id: str) -> None:
        """Looks at the job and its readings once more, since the pass may have taken a while."""
        observations, due = self._look([slurm_id])
        cancels = [each for each in due if each.kind == ActionKind.CANCEL]
        # A pass that runs beside this one shares its cap.
        so_far = [each for each in self._log.since(self._began, ActionKind.CANCEL) if each.outcome != Outcome.DROPPED]
        if len(observations) != 1 or len(so_far) >= self._policy.max_cancels:
            return
        for action in self._log.claim(cancels, history.needs_cancel):
            try:
                self._site.controller.cancel(observations[0].job)
            except UnreachableError as error:
                action = action._replace(evidence=action.evidence._replace(note=str(error)))
            self._taken.append(self._confirmed(action, self._site.controller.jobs([slurm_id])))

    def _confirmed(self, cancel: Action, jobs: list[LiveJob]) -> Action:
        """Stores what came of a cancel, by what Slurm shows of the job now."""
        same = (job.info for job in jobs if job.info.job_id == cancel.info.job_id)
        state = next((info.state for info in same if info.restart_count == cancel.info.restart_count), None)
        is_gone = not jobs and cancel.evidence.note is None
        outcome = Outcome.DONE if is_gone or state in ("CANCELLED", "COMPLETING") else Outcome.DROPPED
        cancel = cancel._replace(outcome=Outcome.FAILED if state == "RUNNING" else outcome)
        self._log.update([cancel])
        return cancel

    def _send_notices(self) -> None:
        """Mails the owners of cancelled jobs, also where an earlier pass failed to, or was killed first."""
        recent = self._log.since(self._began - _NOTICE_SECONDS, ActionKind.CANCEL, ActionKind.NOTICE)
        told = {each.key for each in recent if each.kind == ActionKind.NOTICE and each.outcome != Outcome.FAILED}
        cancels = {}
        for cancel in (each for each in recent if each.kind == ActionKind.CANCEL):
            if cancel.outcome == Outcome.UNCONFIRMED and self._began - cancel.time >= history.ABANDONED_SECONDS:
                cancel = self._confirmed(cancel, self._site.controller.jobs([str(cancel.info.job_id)]))
            if cancel.outcome == Outcome.DONE and (key := history.key_for(ActionKind.NOTICE, cancel.info)) not in told:
                cancels[key] = cancel

        def letter(notices: list[Action]) -> Letter:
            rule = self._rules.get(notices[0].rule or "")
            return letters.notice([cancels[each.key] for each in notices], rule, self._policy)

        now, kind = self._site.clock(), ActionKind.NOTICE
        due = (
            each._replace(key=key, time=now, kind=kind, outcome=Outcome.UNCONFIRMED) for key, each in cancels.items()
        )
        for group in _by_mail(due):
            self._mail(group, history.is_untried, letter)

    def _warning(self, warnings: list[Action]) -> Letter:
        runs = self._site.runs(RunQuery(Filter([JobRef(run_id=warnings[0].run_id)]), timelines=True))
        run = runs[0]._replace(info=runs[0].info.updated_by(warnings[0].info)) if runs else None
        return letters.warning(warnings, run, self._rules[warnings[0].rule or ""], self._policy)

    def _mail(self, actions: list[Action], is_due: IsDue, letter: Callable[[list[Action]], Letter]) -> None:
        """Stores the actions that no other pass has taken, and sends one mail for them all."""
        covered: set[str] = set()

        def may_claim(new: Action, stored: list[Action]) -> bool:
            earlier = history.array_mail(new, stored)
            if earlier and earlier.outcome == Outcome.DONE:
                covered.add(new.key)
            return is_due(new, stored) and (earlier is None or new.key in covered)

        claimed = self._log.claim([_noting(each, has_own_mail=True) for each in actions], may_claim)
        failure = None
        if own := [each for each in claimed if each.key not in covered]:
            try:
                self._site.mailer.send(None if own[0].kind == ActionKind.BRAKE else own[0].info.user or "", letter(own))
            except MailError as error:
                failure = str(error)
        sent_at = self._site.clock()  # the notice runs from the delivery
        done = [
            _noting(each, note=failure)._replace(outcome=Outcome.FAILED)
            if failure and each.key not in covered
            else _noting(each, has_own_mail=each.key not in covered)._replace(outcome=Outcome.DONE, time=sent_at)
            for each in claimed
        ]
        if done:
            self._log.update(done)
        self._taken += done


def _noting(action: Action, has_own_mail: bool = True, note: str | None = None) -> Action:
    return action._replace(
        evidence=action.evidence._replace(has_own_mail=has_own_mail, note=note or action.evidence.note)
    )


def _by_mail(actions: Iterable[Action]) -> list[list[Action]]:
    """Groups the actions that share a mail: those of one array under one rule."""
    groups: dict[object, list[Action]] = {}
    for action in sorted(actions, key=lambda each: each.info.array_task_id or 0):
        groups.setdefault((action.info.array_job_id or action.info.job_id, action.rule), []).append(action)
    return list(groups.values())
