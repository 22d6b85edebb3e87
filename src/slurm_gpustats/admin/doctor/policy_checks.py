"""Checks that exemptions name what Slurm has, that any rules are being enforced, and that alerts go out."""

import os
import pwd
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from slurm_gpustats.admin.trust import program_weakness
from slurm_gpustats.errors import UnreachableError, suggestion
from slurm_gpustats.model.actions import ActionKind, Outcome
from slurm_gpustats.model.diagnosis import Check, failed, passed, skipped, warned
from slurm_gpustats.settings.policy import RULE_LISTS
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.slurm.control import known_names, mail_domain
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.units import duration, plural

_PASS_SECONDS = 900.0


def check_exemptions(settings: Settings) -> Iterator[Check]:
    """A misspelt exemption protects nobody."""
    findings, known = settings.findings, cache(known_names)
    lists = [("findings.exempt_partitions", "partitions", findings.exempt_partitions)]
    lists += [("findings.exempt_qos", "qos", findings.exempt_qos)]
    for rule in settings.policy.rules:
        lists += [
            (f"exempt_{kind} of the rule {rule.name!r}", kind, getattr(rule, f"exempt_{kind}")) for kind in RULE_LISTS
        ]
    named = [(place, kind, name) for place, kind, names in lists for name in names]
    try:
        unknown = [
            (place, kind, name)
            for place, kind, name in named
            if not (kind == "users" and _is_login(name)) and name.lower() not in map(str.lower, known(kind))
        ]
    except UnreachableError as error:
        yield skipped("exemptions", str(error))
        return
    for place, kind, name in unknown:
        message = f"{place} names {name!r}, which Slurm does not have{suggestion(name, known(kind))}"
        # A reservation may be yet to come, or over.
        yield (warned if kind == "reservations" else failed)("exemptions", message, "Correct that name, or remove it.")
    if named and not unknown:
        yield passed("exemptions", f"Slurm knows {plural(len(named), 'exempt name')}")


def check_addresses(settings: Settings) -> Iterator[Check]:
    if not any(rule.cancel_after_seconds for rule in settings.policy.rules):
        return
    with suppress(UnreachableError):  # the check of Slurm says so
        if not (settings.mail.domain or settings.mail.lookup or mail_domain()):
            message = "users have no mail address, so only jobs with a --mail-user can be cancelled"
            yield failed("addresses", message, "Set mail.domain or mail.lookup.")


def _is_login(name: str) -> bool:
    with suppress(KeyError, ValueError):
        return bool(pwd.getpwnam(name))
    return False


def check_program(settings: Settings) -> Iterator[Check]:
    """Checks `notify.program` without running it, since that would post to the site's chat."""
    program = settings.notify.program
    if program is None:
        return
    weakness = program_weakness(program)
    if weakness:
        yield failed("notify", f"root will not run notify.program, since {weakness}", f"To mend it, {weakness.cure}.")
    elif not os.path.exists(program):
        yield warned("notify", f"{program} is not on this machine", "It must be where sync and the policy run.")
    elif not (os.path.isfile(program) and os.stat(program).st_mode & 0o111):
        yield failed("notify", f"{program} cannot be run", "Name a program in notify.program, and make it executable.")
    else:
        yield passed("notify", f"only root can change {program}")


def check_alerts(connection: Any, settings: Settings) -> Iterator[Check]:
    """Reports on the last alert's mail, and on the last call of `notify.program`, if they were within a day."""
    log = ActionLog(connection, local_cluster() or settings.cluster or "")
    cures = {ActionKind.ALERT: ("alerts", "Mend that, and the next sync tries again.")}
    if settings.notify.program:
        cures[ActionKind.PROGRAM] = ("notify calls", "The log of sync or of the policy has what the program said.")
    for kind, (name, cure) in cures.items():
        for last in log.since(time.time() - 86400, kind)[-1:]:
            when = f"the last one, {duration(max(0, time.time() - last.time))} ago,"
            if last.evidence.note:
                yield failed(name, f"{when} failed: {last.evidence.note}", cure)
            elif last.outcome == Outcome.DONE:
                yield passed(name, f"{when} went out")


def check_policy(connection: Any, settings: Settings) -> Iterator[Check]:
    if not settings.policy.rules:
        return
    log, now = ActionLog(connection, local_cluster() or settings.cluster or ""), time.time()
    last_pass, braked = log.moment("enforced"), log.moment("braked")
    recent = log.since(now - 86400, *(set(ActionKind) - {ActionKind.ALERT, ActionKind.PROGRAM}))
    failures = [each for each in recent if each.outcome == Outcome.FAILED and now - each.time < _PASS_SECONDS]
    unconfirmed = [each for each in recent if each.outcome == Outcome.UNCONFIRMED and now - each.time > _PASS_SECONDS]
    unanswered = [each for each in recent if each.evidence.lacks_answer and now - each.time < _PASS_SECONDS]
    if last_pass is None or now - last_pass > _PASS_SECONDS:
        when = f"was last applied {duration(now - last_pass)} ago" if last_pass else "has never been applied"
        yield warned("policy", f"the policy {when}", "Enable sgpu-enforce.timer, or its cron line, on one machine.")
    elif failures:
        message = f"{plural(len(failures), 'action')} failed: {failures[-1].evidence.note or 'Slurm refused a cancel'}"
        yield failed("policy", message, "Mend that, and the next pass tries again. No job is cancelled unwarned.")
    elif braked and now - braked <= settings.policy.brake_window_seconds:
        yield warned("policy", "the brake is on", "`sgpu admin enforce` says why.")
    elif unanswered:
        message = f"job {unanswered[-1].info.job_id} could not be cancelled: {unanswered[-1].evidence.note}"
        yield warned("policy", message, "If that goes on, run the doctor on that job's nodes, and check Slurm's load.")
    elif unconfirmed:
        message = f"a pass was killed during {plural(len(unconfirmed), 'action')}"
        yield warned("policy", message, "`sgpu report actions` lists them as unconfirmed.")
    else:
        yield passed(
            "policy",
            f"{plural(len(settings.policy.rules), 'rule')}, last applied {duration(max(0, now - last_pass))} ago",
        )
