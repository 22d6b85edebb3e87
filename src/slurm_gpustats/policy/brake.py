"""Notices many jobs that stop working together. They likely share a fault, such as a file system that hangs."""

from bisect import bisect_right
from typing import NamedTuple

from slurm_gpustats.model.policy_settings import PolicySettings
from slurm_gpustats.model.spells import SpellKind
from slurm_gpustats.model.units import duration
from slurm_gpustats.policy.observe import Observation


class Brake(NamedTuple):
    why: str
    held: frozenset[str] = frozenset()
    """Slurm's ids of the jobs that stopped together. None of them is cancelled."""
    last_stop: float | None = None
    """When the last of them stopped, if they are a large share of the whole site and not only of an array."""


def find_brake(observations: list[Observation], policy: PolicySettings) -> Brake | None:
    measured = [each for each in observations if not each.doubt]
    # On a small site, most of its jobs are enough.
    enough = min(policy.brake_jobs, max(2, len(measured) // 2 + 1))
    stopped = _stopped_together(measured, enough, policy)
    whys = [f"{len(stopped)} of {len(measured)} running GPU jobs"] if stopped else []
    arrays: dict[int, list[Observation]] = {}
    for each in measured:
        if each.job.info.array_job_id:
            arrays.setdefault(each.job.info.array_job_id, []).append(each)
    held = set(stopped)
    for array, tasks in arrays.items():
        its = _stopped_together(tasks, policy.brake_jobs, policy)
        if its.keys() - held:
            whys.append(f"{len(its)} of the {len(tasks)} running tasks of array {array}")
            held |= its.keys()
    if not held:
        return None
    why = f"{' and '.join(whys)} stopped working within {duration(_window(policy))} of each other"
    return Brake(why, frozenset(held), max(stopped.values(), default=None))


def newest_healthy_start(observations: list[Observation], policy: PolicySettings) -> float:
    """The start of the newest job that has worked for a good while and still does. Since then, the site has worked."""
    starts = (
        each.job.info.slurm_start or 0
        for each in observations
        if each.run and not each.doubt and _stop_of(each, policy) is None
        if any(gpu.zeros and gpu.zeros.worked >= _least_seconds(policy) for gpu in each.run.gpus)
    )
    return max(starts, default=0)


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
