"""What the terminal can show, and text made safe for it."""

import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TextIO

from slurm_gpustats.units import UNKNOWN

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_TO_ASCII = str.maketrans({"×": "x", "−": "-", "…": "...", "█": "#", "░": ".", "│": "|", "─": "-", "└": "+"})
# Writes a moment by a pattern. The portal sets it for each request, so that pages are in the site's zone.
TIME_WRITER: ContextVar[Callable[[float, str], str] | None] = ContextVar("time_writer", default=None)


class Terminal(NamedTuple):
    color: bool = False
    unicode: bool = True
    width: int = 80

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.color else text

    def sparkline(self, percents: Sequence[float | None]) -> str:
        """Draws a mark for each percentage. Only idle gets the lowest one, and unknown is a question mark."""
        marks = "▁▂▃▄▅▆▇█" if self.unicode else "_.:-=+*#"
        return "".join("?" if p is None else marks[0 if p < 2 else 1 + min(6, int(p * 0.07))] for p in percents)

    def wrap(self, text: str, indent: str = "", first: str | None = None) -> list[str]:
        """Wraps text to the width.

        `first` starts the first line in place of the indent. A URL is never cut, so that it can be copied.
        """
        first = indent if first is None else first
        lines = textwrap.wrap(
            " ".join(text.split()),
            self.width,
            initial_indent=first,
            subsequent_indent=indent,
            break_long_words="://" not in text,
            break_on_hyphens=False,
        )
        return lines or [first]

    def paragraphs(self, texts: Iterable[str], indent: str = "", first: str | None = None) -> list[str]:
        """Makes each text printable, and wraps it."""
        return [line for text in texts for line in self.wrap(printable(text), indent, first)]

    def finished(self, lines: Sequence[str]) -> str:
        """Joins lines into the text to print, in plain ASCII if the terminal lacks Unicode."""
        text = "\n".join(line.rstrip() for line in lines) + "\n"
        return text if self.unicode else text.translate(_TO_ASCII).encode("ascii", "backslashreplace").decode()


MAIL = Terminal(unicode=False)  # mail programs differ in how they treat anything but ASCII


def mail_body(lines: Sequence[str]) -> str:
    """Some mail programs take a line that starts with ~ as a command, and a lone dot as the end."""
    return MAIL.finished([f" {line}" if line.startswith("~") or line.strip() == "." else line for line in lines])


def detect_terminal(stream: TextIO) -> Terminal:
    is_terminal = stream.isatty()
    color = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    try:
        width = max(80, min(120, os.get_terminal_size(stream.fileno()).columns)) if is_terminal else 80
    except OSError:
        width = 80
    # In the C locale Python turns to UTF-8 on its own, which says nothing about the terminal.
    plain_locale = sys.flags.utf8_mode and "utf" not in (os.environ.get("LC_ALL") or os.environ.get("LANG", "")).lower()
    return Terminal(color, "utf" in (stream.encoding or "").lower() and not plain_locale, width)


def printable(text: str | None) -> str:
    """Escapes control characters, so that text that users choose, such as a job's name, cannot control the terminal."""
    if text is None:
        return UNKNOWN
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cut(text: str, width: int) -> str:
    """Shortens text to a width, ending in + as sacct does."""
    return text if len(text) <= width else text[: max(0, width - 1)] + "+"


def local_time(moment: float | None, pattern: str = "%Y-%m-%dT%H:%M:%S") -> str:
    """Writes a moment in this process's time zone or, in the portal, in the site's."""
    if moment is None:
        return UNKNOWN
    write = TIME_WRITER.get()
    return write(moment, pattern) if write else time.strftime(pattern, time.localtime(moment))


def iso_time(moment: float | None) -> str | None:
    if moment is None:
        return None
    text = local_time(moment, "%Y-%m-%dT%H:%M:%S%z")
    return f"{text[:-2]}:{text[-2:]}"
