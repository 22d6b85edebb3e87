"""Sends the policy's mail through `mail.program`."""

import re
import shlex
import subprocess
from typing import NamedTuple

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.settings import MailSettings
from slurm_gpustats.views.terminal import mail_body, printable

_SECONDS = 60.0
# mail takes a word that starts with - as an option, and one with | or / as a command or a file.
_ADDRESS = re.compile(r"\w[\w.+='-]*(?:@\w[\w.-]*)?", re.ASCII)


class MailError(UnreachableError):
    """The mail was not sent."""


class Letter(NamedTuple):
    subject: str
    lines: list[str]


class Mailer:
    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings

    def address_of(self, user: str) -> str:
        lookup, domain = self._settings.lookup, self._settings.domain
        if lookup and _ADDRESS.fullmatch(user):
            return _run([*shlex.split(lookup), user], "").strip()
        return f"{user}@{domain}" if domain and "@" not in user else user

    def send(self, user: str | None, letter: Letter) -> None:
        """Mails a user or, for None, the admin. Raises MailError."""
        address = self._settings.admin if user is None else self.address_of(user)
        if not _ADDRESS.fullmatch(address):
            raise MailError(f"{address[:60]!r} is not a mail address; check mail.lookup, mail.domain and mail.admin")
        subject = printable(letter.subject).encode("ascii", "backslashreplace").decode()
        _run([self._settings.program, "-s", subject, address], mail_body(letter.lines))


def _run(command: list[str], text: str) -> str:
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except OSError as error:
        raise MailError(f"cannot run {command[0]}: {error.strerror}; check the settings under [mail]") from None
    except subprocess.TimeoutExpired:
        raise MailError(f"{command[0]} did not finish within {_SECONDS:g} s; check the mail server") from None
    if done.returncode:
        said = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[0][:200]
        raise MailError(f"{command[0]} failed ({said}); check the mail server")
    return done.stdout
