"""Notices many jobs that stop working at once. The cause is then the site's, such as a file system that hangs."""

from bisect import bisect_right

from slurm_gpustats.model.policy_settings import PolicySettings
from slurm_gpustats.model.spells import SpellKind
from slurm_gpustats.policy.observe import Observation


def why_braking(observations: list[Observation], policy: PolicySettings) -> str | None:
    """Says what has stopped, if it is enough to put the brake on. An array counts as one job."""
    # Many jobs pause for a moment, but a stop must be noticed before anyone is due a warning.
    least = min(rule.warn_after_seconds for rule in policy.rules) / 2
    measured, stopped = set(), {}
    for each in observations:
        job = each.job.info.array_job_id or each.job.info.job_id
        if not each.doubt:
            measured.add(job)
        for spell in each.spells:
            if spell.kind == SpellKind.IDLE and not spell.is_before_use and spell.end - spell.start >= least:
                stopped[job] = spell.start
    starts, window = sorted(stopped.values()), policy.brake_window_seconds
    most = max((bisect_right(starts, start + window) - index for index, start in enumerate(starts)), default=0)
    if most < max(1, policy.brake_jobs) or 100 * most < policy.brake_percent * len(measured):
        return None
    return f"{most} of {len(measured)} running GPU jobs stopped working within {window:g} s of each other"
