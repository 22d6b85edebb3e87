"""`sgpu mark` and `sgpu progress`. They exit 0 whatever happens, so that they cannot fail a script under `set -e`."""

import sys
from contextlib import suppress

from slurm_gpustats.counting import send_once
from slurm_gpustats.marks import MARK, send

_NOT_MEASURED = "is not recorded; it must be made within `sgpu run`, or on a node of a job that sgpu measures"


def mark(name: list[str]) -> None:
    """Begin a phase of this job or `sgpu run`, and end the one before. Phases with one name are summed."""
    if not "".join(name).strip():
        _warn("a mark needs a name, as in `sgpu mark train`")
    elif not send(MARK, " ".join(name)):
        _warn(f"the mark {_NOT_MEASURED}")


def progress(n: str, unit: str, total: str | None) -> None:
    """Sends one count, whose numbers are still as they were typed."""
    try:
        if not send_once(float(n), unit, None if total is None else float(total)):
            _warn(f"the count {_NOT_MEASURED}")
    except ValueError:
        _warn("the count is not recorded; N and T are 0, or 1e-9 to 1e18, as in `sgpu progress 1 files --total 500`")


def progress_from(arguments: list[str]) -> None:
    """Runs `sgpu progress` on the words of its command line."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--total=") else [word])]
    total = None
    if "--total" in words[:-1]:
        at = words.index("--total")
        total, words = words[at + 1], words[:at] + words[at + 2 :]
    if not words or any(word.startswith("--") for word in words):
        _warn("the count is not recorded; write it as `sgpu progress N [UNIT] [--total T]`")
    else:
        progress(words[0], " ".join(words[1:]) or "steps", total)


def _warn(message: str) -> None:
    with suppress(OSError):
        print(f"sgpu: warning: {message}", file=sys.stderr)
