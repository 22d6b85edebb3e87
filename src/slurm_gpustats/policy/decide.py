"""Turns what is observed of a running job, and what was done to it before, into the actions that are due."""

from collections.abc import Callable
from functools import cache

from slurm_gpustats.model.actions import Action, ActionKind, Evidence, Outcome
from slurm_gpustats.model.spells import Spell, SpellKind
from slurm_gpustats.policy import history
from slurm_gpustats.policy.observe import Observation
from slurm_gpustats.policy.rules import cancel_time, rules_for, warn_time
from slurm_gpustats.policy.snooze import Keep, token_in
from slurm_gpustats.settings.policy import Rule
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.control import Controller, LiveJob
from slurm_gpustats.slurm.tres import parse_allocation


class Decider:
    def __init__(self, settings: Settings, controller: Controller, is_spared: Callable[[LiveJob], bool]) -> None:
        """A job that `is_spared` is at most warned. Slurm is asked once for the jobs that wait."""
        self._settings, self._controller, self._is_spared = settings, controller, is_spared
        self._demand = cache(controller.demand)

    def due(self, seen: Observation, stored: list[Action], now: float) -> list[Action]:
        """A new snooze to record, and any warning or cancel that is due. `now` is from before Slurm was asked."""
        rules = rules_for(seen.job.info, self._settings.policy.rules, self._settings.findings)
        keep, due = self._snooze(seen, stored, now) if rules else (Keep(), [])
        is_idle = False
        for rule in sorted(rules, key=lambda rule: rule.when != SpellKind.IDLE):
            spell = None if is_idle else seen.spell_for(rule, self._settings.findings)
            if spell is None or spell.end < warn_time(rule, spell, keep):
                continue
            is_idle = spell.kind == SpellKind.IDLE  # that says all that the other kinds would
            spell = spell._replace(start=max(spell.start, self._controller.last_resume(seen.job, now)))
            if action := self._for_spell(seen, rule, spell, stored, now, keep):
                due.append(action)
        return due

    def _for_spell(
        self, seen: Observation, rule: Rule, spell: Spell, stored: list[Action], now: float, keep: Keep
    ) -> Action | None:
        info, token = seen.job.info, token_in(seen.job.info.comment)
        # A time has come only when both our clock and the nodes' say so. A wrong clock can then only delay.
        reached = min(now, spell.end)
        if reached < warn_time(rule, spell, keep):
            return None
        if rule.only_while_others_wait and not self._controller.is_wanted(seen.job, self._demand()):
            return None
        unreadable = token.text if token and not token.is_readable else None
        until = cancel_time(rule, spell, info, now, keep)
        until = None if until is None or self._is_spared(seen.job) else until
        gpus, cut_to = seen.run.gpus if seen.run else [], keep.until if keep.is_cut and until else None
        evidence = Evidence(spell, len(gpus), until=until, token=unreadable, cut_to=cut_to)
        key = history.key_for(
            ActionKind.WARN, info, rule.name, round(spell.start), bool(unreadable), bool(until), cut_to
        )
        warning = Action(
            key, now, ActionKind.WARN, Outcome.UNCONFIRMED, rule.name, seen.run and seen.run.run_id, info, evidence
        )
        if history.needs_warning(warning, stored):
            return warning
        warned = history.warning_of(stored, info, rule.name, spell)
        if until is None or warned is None or warned.outcome != Outcome.DONE or warned.evidence.until is None:
            return None
        due = cancel_time(rule, spell, info, warned.time, keep)
        # The time that the mail named holds, even if the rule has been shortened since.
        if due is None or reached < max(due, warned.evidence.until):
            return None
        left = seen.job.limit_end and max(0.0, seen.job.limit_end - now) * sum(gpu.share for gpu in gpus) / 3600
        evidence = evidence._replace(gpu_hours=left, until=None)
        return warning._replace(key=history.key_for(ActionKind.CANCEL, info), kind=ActionKind.CANCEL, evidence=evidence)

    def _snooze(self, seen: Observation, stored: list[Action], now: float) -> tuple[Keep, list[Action]]:
        """How long the job's comment keeps it, and the snooze to record if it is seen for the first time."""
        info, token, most = seen.job.info, token_in(seen.job.info.comment), self._settings.policy.max_snooze_seconds
        if token is None or not token.is_readable or not (seen.run or parse_allocation(info.alloc_tres).has_gpus):
            return Keep(), []
        key = history.key_for(ActionKind.SNOOZE, info, token.text)
        if known := next((each for each in stored if each.key == key), None):
            return token.keep(known.time, (known.evidence.until or 0.0) - known.time), []
        keep = token.keep(now, most)
        if not most:
            return Keep(info.slurm_start or 0.0, keep.is_cut), []
        if keep.until <= now:  # it is over by our clock, but perhaps not yet by the nodes'
            return keep, []
        evidence = Evidence(gpus=parse_allocation(info.alloc_tres).gpus, until=keep.until, token=token.text)
        run_id = seen.run and seen.run.run_id
        return keep, [Action(key, now, ActionKind.SNOOZE, Outcome.DONE, None, run_id, info, evidence)]
