"""What the policy did, or set out to do."""

from enum import StrEnum
from typing import NamedTuple

from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.spells import Spell
from slurm_gpustats.model.trouble import Trouble


class ActionKind(StrEnum):
    WARN = "warn"
    CANCEL = "cancel"
    SNOOZE = "snooze"
    NOTICE = "notice"
    """The mail that follows a cancel."""
    BRAKE = "brake"
    DIGEST = "digest"
    ALERT = "alert"
    """The mail about trouble that an owner has asked for. It is no warning, and the policy does not look at it."""
    PROGRAM = "program"
    """A call of `notify.program` about another action."""

    @property
    def is_shown(self) -> bool:
        """Whether reports list it. The others only record that a message has gone out."""
        return self not in (ActionKind.NOTICE, ActionKind.DIGEST, ActionKind.PROGRAM)


class Outcome(StrEnum):
    UNCONFIRMED = "unconfirmed"
    """The action was stored, but its result was not: it is still under way, or its pass was killed."""
    DONE = "done"
    FAILED = "failed"
    DROPPED = "dropped"
    """A cancel that was called off at the last check."""


class Evidence(NamedTuple):
    spell: Spell | None = None
    gpus: int = 0
    gpu_hours: float | None = None
    """For a cancel, the most GPU-hours that it freed: the GPUs times what was left of the time limit."""
    until: float | None = None
    """When a snooze ends, or when a warned job is due to be cancelled."""
    token: str | None = None
    """The snooze as it was written in the job's comment. For a warning, a snooze that could not be read."""
    cut_to: float | None = None
    """Set if a warning said that a snooze was longer than the site allows. It is when that snooze ends."""
    lacks_answer: bool = False
    """Whether a cancel was called off because a node or Slurm did not answer in time."""
    has_own_mail: bool = False
    """False for an array's task that was covered by the mail about another task."""
    note: str | None = None
    """Why it failed or was called off, or why the brake is on."""
    trouble: Trouble | None = None
    """What an alert is about."""


class Action(NamedTuple):
    key: str
    """It is computed from the job and the kind of action, so two passes cannot both store the same action."""
    time: float
    kind: ActionKind
    outcome: Outcome
    rule: str | None = None
    run_id: str | None = None
    info: JobInfo = JobInfo()
    """Only the job's ids, start, name and owner are kept."""
    evidence: Evidence = Evidence()
