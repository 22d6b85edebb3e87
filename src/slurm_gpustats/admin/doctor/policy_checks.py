"""Checks that the rules for idle jobs, if there are any, are being enforced."""

import time
from collections.abc import Iterator
from typing import Any

from slurm_gpustats.model.actions import ActionKind, Outcome
from slurm_gpustats.model.diagnosis import Check, failed, passed, warned
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.model.units import duration, plural
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.store.actions import ActionLog

_PASS_SECONDS = 900.0


def check_policy(connection: Any, settings: Settings) -> Iterator[Check]:
    if not settings.policy.rules:
        return
    log, now = ActionLog(connection, local_cluster() or settings.cluster or ""), time.time()
    last_pass, braked = log.moment("enforced"), log.moment("braked")
    recent = log.since(now - 86400, *ActionKind)
    failures = [each for each in recent if each.outcome == Outcome.FAILED and now - each.time < _PASS_SECONDS]
    unconfirmed = [each for each in recent if each.outcome == Outcome.UNCONFIRMED and now - each.time > _PASS_SECONDS]
    if last_pass is None or now - last_pass > _PASS_SECONDS:
        when = f"was last applied {duration(now - last_pass)} ago" if last_pass else "has never been applied"
        yield warned("policy", f"the policy {when}", "Enable sgpu-enforce.timer, or its cron line, on one machine.")
    elif failures:
        message = f"{plural(len(failures), 'action')} failed: {failures[-1].evidence.note or 'Slurm refused a cancel'}"
        yield failed("policy", message, "Mend that, and the next pass tries again. No job is cancelled unwarned.")
    elif braked and now - braked <= settings.policy.brake_window_seconds:
        yield warned("policy", "the brake is on", "`sgpu admin enforce` says why.")
    elif unconfirmed:
        message = f"a pass was killed during {plural(len(unconfirmed), 'action')}, so those jobs are left alone"
        yield warned("policy", message, "`sgpu report actions` lists them as unconfirmed.")
    else:
        yield passed(
            "policy", f"{plural(len(settings.policy.rules), 'rule')}, last applied {duration(now - last_pass)} ago"
        )
