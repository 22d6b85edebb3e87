"""Notices many jobs that stop working together. They likely share a fault, such as a file system that hangs."""

from bisect import bisect_right
from typing import NamedTuple

from slurm_gpustats.batches import grouped
from slurm_gpustats.model.spells import SpellKind
from slurm_gpustats.policy.observe import Observation
from slurm_gpustats.policy.rules import rules_for
from slurm_gpustats.policy.site import Site
from slurm_gpustats.policy.snooze import token_in
from slurm_gpustats.settings.policy import PolicySettings
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.units import duration

_WORKING_SECONDS = 60.0  # a job that gets this far has read its program and its data


class Brake(NamedTuple):
    why: str
    held: frozenset[str] = frozenset()
    """Slurm's ids of the jobs that stopped together. None of them is cancelled."""
    holds_all: bool = False
    """Whether the fault may be the whole site's, so that no job is warned or cancelled."""
    news: tuple[int, ...] = ()
    """It changes when the admin should hear again."""
    since: float = 0.0
    """When it went on. Only a pass that acts sets this."""


class SiteHealth(NamedTuple):
    """What passes remember, since the jobs that showed it may end."""

    last_stop: float = 0.0
    """When the last job stopped, of the newest group that was a large share of the site."""
    last_start: float = 0.0
    """The newest time at which a job has taken up work."""


def check_brake(site: Site, observations: list[Observation], now: float, apply: bool) -> tuple[Brake | None, bool]:
    """Returns the brake if it is on, and whether it was a short while ago. With `apply`, later passes are told."""
    if not site.settings.policy.rules:  # there is nothing to hold back
        return None, False
    log = site.log
    before = SiteHealth(*(log.moment(name) or 0.0 for name in SiteHealth._fields))
    brake, health = _find_brake(observations, site.settings, before, now)
    last_on = log.moment("braked")
    was_on = last_on is not None and now - last_on <= site.settings.policy.brake_window_seconds
    # The site's health matters only from a stop until work has been taken up after it.
    if apply and health != before and health.last_stop >= before.last_start:
        for name, moment in health._asdict().items():
            log.note_moment(name, moment)
    if brake and apply:
        goes_on = was_on or (last_on is not None and last_on >= (log.moment("enforced") or 0.0))
        this_minute = now - now % 60  # so that two passes at once agree
        brake = brake._replace(since=(goes_on and log.moment("braking since")) or this_minute)
        log.note_moment("braking since", brake.since)
        log.note_moment("braked", now)
    return brake, was_on


def _find_brake(
    observations: list[Observation], settings: Settings, health: SiteHealth, now: float
) -> tuple[Brake | None, SiteHealth]:
    policy, window = settings.policy, _window(settings.policy)
    measured = [each for each in observations if not (each.doubt or _may_rest(each, settings, now))]
    # On a small site, most of its jobs are enough.
    stopped = _stopped_together(measured, min(policy.brake_jobs, max(2, len(measured) // 2 + 1)), policy)
    starts = (_start_of_work(each, policy) for each in observations if not each.doubt)
    health = SiteHealth(max([health.last_stop, *stopped.values()]), max([health.last_start, *starts]))
    holds_all = bool(health.last_stop) and health.last_start <= health.last_stop
    whys = [f"{len(stopped)} of {len(measured)} running GPU jobs"] if stopped else []
    in_arrays = (each for each in measured if each.job.info.array_job_id)
    arrays = grouped(in_arrays, lambda each: each.job.info.array_job_id or 0)
    held, news = set(stopped), [int(health.last_stop // window) if holds_all else 0]
    for array, tasks in sorted(arrays.items()):
        its = _stopped_together(tasks, policy.brake_jobs, policy)
        if its.keys() - held:
            whys.append(f"{len(its)} of the {len(tasks)} running tasks of array {array}")
            held |= its.keys()
            news.append(array)
    if held:
        why = f"{' and '.join(whys)} stopped working within {duration(window)} of each other"
    elif holds_all:
        why = "many jobs stopped working together, and none has taken up work since"
    else:
        return None, health
    return Brake(why, frozenset(held), holds_all, tuple(news)), health


def _may_rest(seen: Observation, settings: Settings, now: float) -> bool:
    """A job that is exempt or snoozed is expected to stop, so that says nothing of the site."""
    info, token = seen.job.info, token_in(seen.job.info.comment)
    is_snoozed = token is not None and token.keep(info.slurm_start or 0, settings.policy.max_snooze_seconds).until > now
    rules = rules_for(info, settings.policy.rules, settings.findings)
    return is_snoozed or not any(rule.when == SpellKind.IDLE for rule in rules)


def _start_of_work(seen: Observation, policy: PolicySettings) -> float:
    """When the job began, or came back from a stop, if it has really worked and has not stopped again."""
    least = _least_seconds(policy)
    has_worked = seen.run and any(gpu.zeros and gpu.zeros.worked >= _WORKING_SECONDS for gpu in seen.run.gpus)
    if not has_worked or _stop_of(seen, policy) is not None:
        return 0.0
    ends = (each.end for each in seen.pauses if each.end - each.start >= least)
    return max([seen.job.info.slurm_start or 0, *ends])


def _stopped_together(jobs: list[Observation], enough: int, policy: PolicySettings) -> dict[str, float]:
    """When each job stopped, for those that stopped in a window in which enough did."""
    stops = {each.job.slurm_id: stop for each in jobs if (stop := _stop_of(each, policy)) is not None}
    ids = sorted(stops, key=stops.__getitem__)
    times, window, together = [stops[each] for each in ids], _window(policy), {}
    for first, time in enumerate(times):
        last = bisect_right(times, time + window)
        if last - first >= max(1, enough) and 100 * (last - first) >= policy.brake_percent * len(jobs):
            together[first] = last
    held, until = {}, 0
    for position, slurm_id in enumerate(ids):
        until = together.get(position, until)
        if position < until:
            held[slurm_id] = stops[slurm_id]
    return held


def _stop_of(seen: Observation, policy: PolicySettings) -> float | None:
    for spell in seen.spells:
        if spell.kind == SpellKind.IDLE and not spell.is_before_use:
            return spell.start if spell.end - spell.start >= _least_seconds(policy) else None
    return None


def _least_seconds(policy: PolicySettings) -> float:
    """Many jobs pause for a moment, but a stop must be noticed before anyone is due a warning."""
    return min(rule.warn_after_seconds for rule in policy.rules) / 2


def _window(policy: PolicySettings) -> float:
    """Each job meets a fault only at its next read or checkpoint, so all that stop before the first is due count."""
    waits = (rule.cancel_after_seconds or rule.warn_after_seconds for rule in policy.rules)
    return max(policy.brake_window_seconds, *waits)
