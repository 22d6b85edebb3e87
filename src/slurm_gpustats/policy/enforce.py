"""One pass of the policy. Each action is stored before it is taken, so that none is taken twice."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpustats.batches import grouped
from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.actions import Action, ActionKind, Outcome
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.questions import Answer
from slurm_gpustats.model.spells import SpellKind
from slurm_gpustats.policy import history
from slurm_gpustats.policy.brake import check_brake
from slurm_gpustats.policy.decide import Decider
from slurm_gpustats.policy.last_check import CalledOff, answers_to, call_nodes, last_check
from slurm_gpustats.policy.observe import Observation, observe
from slurm_gpustats.policy.post import Post
from slurm_gpustats.policy.site import Site
from slurm_gpustats.slurm.control import LiveJob

_RECENT_SECONDS = 86400.0  # how long a cancel's mail is tried for
_LATE_SECONDS = 900.0
_UNREACHABLE = "no mail can reach its owner; set mail.domain or mail.lookup"
Stored = dict[int | None, list[Action]]
"""Earlier actions, by job id."""


class PassResult(NamedTuple):
    actions: list[Action] = []
    """What was done or, in a dry run, is due."""
    observations: list[Observation] = []
    brake: str | None = None
    """Why the brake is on, and what it holds."""
    over_cap: int = 0
    """The cancels that were left for the next pass."""
    spared: dict[str, str] = {}
    """Why jobs that a rule would cancel are spared, by Slurm's id."""


def enforce(site: Site, apply: bool) -> PassResult:
    return _Pass(site, apply).run()


class _Pass:
    def __init__(self, site: Site, apply: bool) -> None:
        self._site, self._policy, self._log, self._apply = site, site.settings.policy, site.log, apply
        self._post, self._began = Post(site), site.clock()
        self._taken: list[Action] = []
        self._held = frozenset[str]()
        self._spared: dict[str, str] = {}

    def run(self) -> PassResult:
        observations, stored = self._look([])
        brake, was_on = check_brake(self._site, observations, self._began, self._apply)
        self._held = brake.held if brake else frozenset()
        self._taken += self._post.tell_admin(brake) if brake and self._apply else []
        decider = self._new_decider()
        due = {
            seen.job.info.job_id: (seen, decider.due(seen, stored.get(seen.job.info.job_id, []), self._began))
            for seen in observations
        }
        snoozes, cancels, warnings = (
            [each for _, actions in due.values() for each in actions if each.kind == kind]
            for kind in (ActionKind.SNOOZE, ActionKind.CANCEL, ActionKind.WARN)
        )
        why = brake and f"{brake.why}, so {'all jobs are left alone' if brake.holds_all else 'those are not cancelled'}"
        if brake and brake.holds_all:
            cancels = warnings = []
        elif was_on and not brake:  # jobs do not all come back at once
            why, cancels = "many jobs had stopped together a short while ago, so cancels wait", []
        cancels.sort(key=lambda each: _turn(each, stored))
        cancels, over_cap = cancels[: self._policy.max_cancels], max(0, len(cancels) - self._policy.max_cancels)
        if not self._apply:
            return PassResult([*snoozes, *cancels, *warnings], observations, why, over_cap, self._spared)
        self._taken += self._log.claim(snoozes, history.is_untried) if snoozes else []
        self._taken += self._post.warn(warnings)  # before the cancels, which wait for the nodes
        self._cancel_all([due[each.info.job_id][0] for each in cancels])
        self._taken += self._post.tell_of(self._untold_cancels())
        self._log.note_moment("enforced", self._began)
        return PassResult(self._taken, observations, why, over_cap, self._spared)

    def _look(self, slurm_ids: Sequence[str]) -> tuple[list[Observation], Stored]:
        """Asks Slurm and the database about these jobs, or about all that run."""
        site = self._site
        jobs = [job.on(site.cluster) for job in site.controller.jobs(slurm_ids)]
        job_ids = [job.info.job_id or 0 for job in jobs]
        where = Filter([JobRef(each) for each in job_ids] if slurm_ids else [], clusters=[site.cluster], running=True)
        needs_timelines = any(rule.spare_busy_cores or rule.when == SpellKind.HANG for rule in self._policy.rules)
        recorded = site.runs(RunQuery(where, timelines=needs_timelines)) if jobs else []
        runs = grouped(recorded, lambda run: run.info.job_id)
        stored = grouped(self._log.of_jobs(job_ids), lambda action: action.info.job_id)
        now = site.clock()
        return [observe(job, runs.get(job.info.job_id, []), now) for job in jobs], stored

    def _new_decider(self) -> Decider:
        def is_spared(job: LiveJob) -> bool:
            if not self._post.can_reach(job.info, job.slurm_id):
                self._spared[job.slurm_id] = _UNREACHABLE
            return job.slurm_id in self._held or job.slurm_id in self._spared

        return Decider(self._site.settings, self._site.controller, is_spared)

    def _cancel_all(self, due: list[Observation]) -> None:
        """All first questions go out at once, so that the wait for the couriers is not repeated for each job."""
        for seen, call in [(seen, call_nodes(self._site, seen)) for seen in due]:
            self._cancel(seen.job.slurm_id, answers_to(self._site, call))
            self._site.board.withdraw(call.job_id)

    def _cancel(self, slurm_id: str, first_answers: dict[str, Answer]) -> None:
        """Claims the cancel if it is still due. The last check comes after that, and so after any wait for a lock."""
        site, decider, now = self._site, self._new_decider(), self._site.clock()
        observations, stored = self._look([slurm_id])
        # A pass that runs beside this one shares its cap.
        so_far = [each for each in self._log.since(self._began, ActionKind.CANCEL) if each.outcome != Outcome.DROPPED]
        if len(observations) != 1 or len(so_far) >= self._policy.max_cancels:
            return
        seen = observations[0]
        its = stored.get(seen.job.info.job_id, [])
        cancels = [each for each in decider.due(seen, its, now) if each.kind == ActionKind.CANCEL]
        if not cancels:
            self._spared.setdefault(slurm_id, "it is no longer idle, or has been snoozed")
        for action in self._log.claim(cancels, history.needs_cancel):

            def is_due(fresh: Observation, key: str = action.key) -> bool:
                return any(each.key == key for each in decider.due(fresh, its, site.clock()))

            try:
                seconds = last_check(site, seen, first_answers, is_due)
            except (CalledOff, UnreachableError) as why:
                evidence = action.evidence._replace(note=str(why), lacks_answer=type(why) is not CalledOff)
                self._taken.append(self._settled(action._replace(evidence=evidence), Outcome.DROPPED))
                continue
            try:
                site.controller.cancel(seen.job, seconds)
            except UnreachableError as error:
                action = action._replace(evidence=action.evidence._replace(note=str(error)))
            self._taken.append(self._confirmed(action._replace(time=site.clock()), slurm_id))

    def _confirmed(self, cancel: Action, slurm_id: str) -> Action:
        """Stores what came of a cancel, by what Slurm shows of the job now."""
        jobs = self._site.controller.jobs([slurm_id])
        same = (job.info for job in jobs if job.info.job_id == cancel.info.job_id)
        state = next((info.state for info in same if info.restart_count == cancel.info.restart_count), None)
        is_gone = not jobs and cancel.evidence.note is None
        outcome = Outcome.DONE if is_gone or state in ("CANCELLED", "COMPLETING") else Outcome.DROPPED
        return self._settled(cancel, Outcome.FAILED if state == "RUNNING" else outcome)

    def _settled(self, cancel: Action, outcome: Outcome) -> Action:
        self._log.update([cancel := cancel._replace(outcome=outcome)])
        return cancel

    def _untold_cancels(self) -> list[Action]:
        """Returns the cancels whose owners have had no mail yet, including those of earlier passes."""
        recent = self._log.since(self._began - _RECENT_SECONDS, ActionKind.CANCEL, ActionKind.NOTICE)
        told = {each.key for each in recent if each.kind == ActionKind.NOTICE and history.stands(each, self._began)}
        untold = []
        for cancel in (each for each in recent if each.kind == ActionKind.CANCEL):
            # Slurm can still carry out a cancel whose scancel was stopped for taking too long.
            may_be_late = cancel.outcome == Outcome.FAILED and 0 < self._began - cancel.time < _LATE_SECONDS
            if may_be_late or (cancel.outcome == Outcome.UNCONFIRMED and not history.stands(cancel, self._began)):
                cancel = self._confirmed(cancel, str(cancel.info.job_id))
            if cancel.outcome == Outcome.DONE and history.key_for(ActionKind.NOTICE, cancel.info) not in told:
                untold.append(cancel)
        return untold


def _turn(cancel: Action, stored: Stored) -> tuple[float, float]:
    """The longest idle go first. Those that were called off go last, so that they cannot fill the cap for good."""
    tried = [each.time for each in stored.get(cancel.info.job_id, []) if each.key == cancel.key]
    return max(tried, default=0.0), cancel.evidence.spell.start if cancel.evidence.spell else 0.0
