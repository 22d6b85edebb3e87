"""The settings of the policy for idle jobs, and their checks."""

from typing import NamedTuple

from slurm_gpustats.errors import InputError, suggestion

_KINDS = ("idle", "unused_gpus", "hang")
# The job's field that each of a rule's lists is about.
RULE_LISTS = {
    "partitions": "partition",
    "qos": "qos",
    "accounts": "account",
    "users": "user",
    "reservations": "reservation",
}


class Rule(NamedTuple):
    name: str = ""
    when: str = "idle"
    warn_after_seconds: float = 0.0
    cancel_after_seconds: float | None = None
    first_use_grace_seconds: float = 0.0
    spare_busy_cores: float | None = None
    only_while_others_wait: bool = False
    text: str = ""
    partitions: list[str] = []
    qos: list[str] = []
    accounts: list[str] = []
    users: list[str] = []
    reservations: list[str] = []
    exempt_partitions: list[str] = []
    exempt_qos: list[str] = []
    exempt_accounts: list[str] = []
    exempt_users: list[str] = []
    exempt_reservations: list[str] = []


STARTING_RULE = Rule("idle", "idle", 3600.0, 7200.0)


class PolicySettings(NamedTuple):
    rules: list[Rule] = []
    text: str = ""
    max_cancels: int = 10
    max_snooze_seconds: float = 86400.0
    brake_jobs: int = 5
    brake_percent: float = 30.0
    brake_window_seconds: float = 600.0
    digest_gpu_hours: float = 24.0


def check_rules(rules: list[Rule]) -> None:
    for position, rule in enumerate(rules):
        if problem := _problem(rule, rules[:position]):
            raise InputError(f"the rule {rule.name or position + 1!r} in [[policy.rules]] {problem}")


def _problem(rule: Rule, earlier: list[Rule]) -> str | None:
    cancel = rule.cancel_after_seconds
    if not 0 < len(rule.name) <= 64 or any(other.name == rule.name for other in earlier):
        return "needs a name of its own, of up to 64 characters"
    if rule.when not in _KINDS:
        return (
            f"cannot have when = {rule.when!r}{suggestion(rule.when, list(_KINDS)) or '; choose ' + ', '.join(_KINDS)}"
        )
    if not 0 < rule.warn_after_seconds <= 1e9:
        return "needs warn_after_seconds, above 0"
    if cancel is not None and rule.when != "idle":
        return f"can only warn, since it is for {rule.when}; remove cancel_after_seconds"
    if cancel is not None and not rule.warn_after_seconds < cancel <= 1e9:
        return "needs cancel_after_seconds above warn_after_seconds, so that the owner has time to answer"
    if not 0 <= rule.first_use_grace_seconds <= 1e9 or (
        rule.spare_busy_cores is not None and rule.spare_busy_cores <= 0
    ):
        return "needs first_use_grace_seconds of 0 or more, and spare_busy_cores above 0"
    return None
