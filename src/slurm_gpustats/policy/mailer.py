"""Sends the policy's mail through `mail.program`."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.render.terminal import mail_body, printable
from slurm_gpustats.settings.site import MailSettings
from slurm_gpustats.slurm.control import mail_domain

_SECONDS = 60.0
_MOST_ADDRESSES = 3
# mail takes a word that starts with - as an option, and one with | or / as a command or a file.
_ADDRESS = re.compile(r"\w[\w.+='-]*(?:@\w[\w.-]*)?", re.ASCII)


class MailError(UnreachableError):
    """The mail was not sent."""


class MailTimeoutError(MailError):
    """The mail program was stopped for taking too long, so the mail may have been sent all the same."""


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

    def can_reach(self, user: str, mail_users: Sequence[str] = ()) -> bool:
        """A bare name leads only to a mailbox on this machine, which nobody reads."""
        return bool(self._settings.lookup or self._settings.domain or "@" in user or _full_addresses(mail_users))

    def send(self, user: str | None, letter: Letter, mail_users: Sequence[str] = ()) -> None:
        """Mails a user or, for None, the admin, and also a job's --mail-user. Raises MailError if no mail went out."""
        addresses, errors = _full_addresses(mail_users), []
        if user is None:
            addresses = [self._settings.admin]
        elif self.can_reach(user) or not addresses:
            try:
                addresses = list(dict.fromkeys([self.address_of(user), *addresses]))
            except MailError as error:
                errors.append(error)
        sent = 0
        for address in addresses:  # one by one, so that a bad one stops no other
            try:
                self._send_to(address, letter)
                sent += 1
            except MailError as error:
                errors.append(error)
        if not sent:
            raise max(errors, key=lambda error: isinstance(error, MailTimeoutError))

    def _send_to(self, address: str, letter: Letter) -> None:
        if not _ADDRESS.fullmatch(address):
            raise MailError(f"{address[:60]!r} is not a mail address; check mail.lookup, mail.domain and mail.admin")
        subject = printable(letter.subject).encode("ascii", "backslashreplace").decode()
        _run([self._settings.program, "-s", subject, address], mail_body(letter.lines), MailTimeoutError)


def site_mail(settings: MailSettings) -> MailSettings:
    """Without a domain or a lookup of our own, users have the addresses that Slurm's MailDomain gives them."""
    return settings if settings.domain or settings.lookup else settings._replace(domain=mail_domain())


def _full_addresses(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if "@" in text and _ADDRESS.fullmatch(text)][:_MOST_ADDRESSES]


def _run(command: list[str], text: str, too_slow: type[MailError] = MailError) -> str:
    # Without this, RHEL 8's mailx exits 0 even if sendmail fails or is missing.
    environment = os.environ | {"sendwait": "1"}
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, errors="replace", timeout=_SECONDS, env=environment
        )
    except OSError as error:
        raise MailError(f"cannot run {command[0]}: {error.strerror}; check the settings under [mail]") from None
    except subprocess.TimeoutExpired:
        raise too_slow(f"{command[0]} did not finish within {_SECONDS:g} s; check the mail server") from None
    if done.returncode:
        said = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[0][:200]
        raise MailError(f"{command[0]} failed ({said}); check the mail server")
    return done.stdout
