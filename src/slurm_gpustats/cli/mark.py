"""`sgpu mark NAME`. It exits 0 whatever happens, so that it cannot fail a script that runs under `set -e`."""

import sys
from contextlib import suppress

from slurm_gpustats.marks import MARK, send


def mark(name: list[str]) -> None:
    """Begin a phase of this job or `sgpu run`, and end the one before. Phases with one name are summed."""
    if not "".join(name).strip():
        _warn("a mark needs a name, as in `sgpu mark train`")
    elif not send(MARK, " ".join(name)):
        _warn("the mark is not recorded; it must be made within `sgpu run`, or on a node of a job that sgpu measures")


def _warn(message: str) -> None:
    with suppress(OSError):
        print(f"sgpu: warning: {message}", file=sys.stderr)
