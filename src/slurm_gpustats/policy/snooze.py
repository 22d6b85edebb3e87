"""The tokens in a job's comment: sgpu:keep=4h or sgpu:keep=2026-11-05T14:30:00Z to keep it, and sgpu:notify."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.errors import InputError, JobNotFoundError, UnreachableError
from slurm_gpustats.model.job_info import RUNNING_STATES
from slurm_gpustats.slurm.control import Controller, LiveJob
from slurm_gpustats.slurm.times import parse_duration, parse_time

_NOTIFY = r"sgpu[-_.:= ]{0,3}notify(?![a-z0-9])"
# Anything that may have been meant as a token is found, so that a misspelt one can be pointed out.
_TOKEN = re.compile(
    rf"""(?i)\b(?!{_NOTIFY})sgpu(?::\w+|\s*:\s*keep|[-_. ]?keep)(?:\s*[=:]\s*|\s+(?=[0-9]))?["']?"""
    rf"""(?:(?!\W?{_NOTIFY})[^\s,;"')\]])*(?<![.!?])["']?"""
)
_READABLE = re.compile(r"""(?i)sgpu\s*:\s*keep\s*=\s*["']?([^"']+)["']?""")
_LONGEST_SHOWN = 60
_LONGEST_COMMENT = 1024  # Slurm's limit
CLOCK_SKEW_SECONDS = 300.0
"""The most by which MUNGE lets the clocks of a cluster differ."""
UNSEEN_SECONDS = 4.0
"""The longest time from a pass's last look at a job's comment to the end of its scancel."""


class Keep(NamedTuple):
    """How long a job is kept."""

    until: float = 0.0
    is_cut: bool = False
    """Whether its token asks for longer than the site allows."""


class Token(NamedTuple):
    text: str
    seconds: float | None = None
    until: float | None = None

    @property
    def is_readable(self) -> bool:
        return self.seconds is not None or self.until is not None

    def keep(self, first_seen: float, most_seconds: float) -> Keep:
        """A length counts from when the policy first saw the token on the running job, and so does the site's cap."""
        asked = first_seen + self.seconds if self.seconds is not None else self.until or 0.0
        # A time of day is by the clock of its owner's machine, which may be ahead of ours.
        slack = CLOCK_SKEW_SECONDS if self.until and most_seconds else 1.0
        return (
            Keep(asked) if asked <= first_seen + most_seconds + slack else Keep(first_seen + most_seconds, is_cut=True)
        )


def token_in(comment: str | None) -> Token | None:
    """The last readable token in a comment, or else the last that may have been meant as one."""
    tokens = [_read(found) for found in _TOKEN.findall(comment or "")]
    return max(reversed(tokens), key=lambda token: token.is_readable, default=None)


def asks_for_alerts(comment: str | None) -> bool:
    """Whether a comment has sgpu:notify, however it is spelt, and not followed by a no."""
    return bool(re.search(rf"(?i)\b{_NOTIFY}(?!\s*=\s*(?:no|off|false|0)\b)", comment or ""))


def with_token(comment: str | None, token: str) -> str:
    """Puts the token in place of any earlier one. What only looks like a token may be the user's own words."""
    rest = _TOKEN.sub(lambda found: "" if "keep" in found[0].lower() else found[0], comment or "")
    return f"{rest.strip()} {token}".lstrip()


def _read(found: str) -> Token:
    text, readable = found[:_LONGEST_SHOWN], _READABLE.fullmatch(found)
    with suppress(InputError):
        if readable and re.match(r"[0-9]{4}-[0-9]{2}-", readable[1]):
            return Token(text, until=parse_time(readable[1], 0.0))
        if readable:
            return Token(text, parse_length(readable[1]))
    return Token(text)


def parse_length(text: str) -> float:
    if text.strip().replace(".", "").isdigit():
        raise InputError(f"give the length {text} a unit, like {text}h or {text}min")
    return parse_duration(text)


def snooze(controller: Controller, job_id: str, until: float) -> list[LiveJob]:
    """Puts a token in the comment of the job, or of each of an array's tasks, and returns those that now have it."""
    jobs = _not_ended(controller, job_id)
    if not jobs:
        raise JobNotFoundError(f"job {job_id} is not running or waiting; `squeue --me` lists your jobs")
    token = time.strftime("sgpu:keep=%Y-%m-%dT%H:%M:%SZ", time.gmtime(until))
    comments = {job.slurm_id: with_token(job.info.comment, token) for job in jobs}
    if any(len(comment.encode()) > _LONGEST_COMMENT for comment in comments.values()):
        raise InputError(f"the comment of job {job_id} has no room for the snooze; shorten it with `scontrol update`")
    is_alike = len(set(comments.values())) == 1 and jobs[0].info.het_job_id is None
    try:
        for slurm_id, comment in [(job_id, comments[jobs[0].slurm_id])] if is_alike else comments.items():
            controller.set_comment(slurm_id, comment)
    except UnreachableError as error:
        if re.search("(?i)denied|invalid user", str(error)):
            raise InputError(
                f"job {job_id} belongs to {jobs[0].info.user}; only they or an admin can keep it"
            ) from None
        if "already finished" not in str(error):  # said of an array with tasks that have ended
            raise
    if any(job.info.state == "RUNNING" for job in jobs):
        time.sleep(UNSEEN_SECONDS)  # a pass that has not seen the token has then either cancelled or given up
    jobs = _not_ended(controller, job_id)
    if not jobs:
        raise JobNotFoundError(f"job {job_id} ended before the snooze took hold; `sgpu {job_id}` says why")
    if not all(token in (job.info.comment or "") for job in jobs):
        raise UnreachableError(f"Slurm did not keep the snooze in the comment of job {job_id}; tell an admin")
    return jobs


def _not_ended(controller: Controller, job_id: str) -> list[LiveJob]:
    return [job for job in controller.jobs([job_id]) if job.info.state in (*RUNNING_STATES, "CONFIGURING")]
