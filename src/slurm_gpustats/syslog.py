"""Tells the admin of each trouble once, and never waits for the log."""

import os
from contextlib import suppress

_DAEMON_WARNING = 3 * 8 + 4
_MOST_CAUSES = 256


class Syslog:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._logged: set[str] = set()

    def once(self, message: str, cause: str | None = None) -> None:
        """Logs a warning, unless one with this cause has been logged. The cause defaults to the message."""
        cause = cause or message
        if cause in self._logged or len(self._logged) >= _MOST_CAUSES:
            return
        self._logged.add(cause)
        import socket

        text = "".join(character if character.isprintable() else " " for character in self._prefix + message)
        line = f"<{_DAEMON_WARNING}>sgpu[{os.getpid()}]: {text[:900]}".encode(errors="replace")
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as log:
            log.sendto(line, os.environ.get("SGPU_SYSLOG_SOCKET") or "/dev/log")

    def forget(self, cause: str) -> None:
        """Lets this cause be logged again, once the trouble is over."""
        self._logged.discard(cause)
