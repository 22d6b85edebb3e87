"""Marks a job's phases. This is the job's side, and it loads nothing that Python has not loaded already.

A mark is one line, written to a FIFO that the sampler reads. The line is a name alone, or a time, a verb and a name
with tabs between them. docs/researchers/steps.md has the limits.
"""

import os
import time

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from collections.abc import Callable

FOLDER_VARIABLE = "SGPU_MARKS_DIR"
RUN_VARIABLE = "SGPU_MARKS"
"""Names the FIFO of `sgpu run`."""
MARK, ENTER, LEAVE = "mark", "enter", "leave"
_LONGEST_SENT = 200  # characters, so that the line is written in one piece
before_each_mark: "list[Callable[[], None]]" = []
"""With these, the work that has been counted so far is sent first, so that it falls in the phase that ends."""


def job_fifo(node: str, job_id: object) -> str:
    return f"{os.environ.get(FOLDER_VARIABLE) or '/run/sgpu'}/{node}.{job_id}"


def mark(name: str) -> None:
    """Begins a phase, and ends the one before. It never raises or waits, and does nothing outside a measured job."""
    send(MARK, name)


class phase:
    """`with phase("evaluate"):` marks a phase, after which the one before it resumes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        send(ENTER, self._name)

    def __exit__(self, *_: object) -> None:
        send(LEAVE, "")


def fifos() -> list[str]:
    """Returns the paths of the FIFOs that may be measuring this process: its job's, and that of `sgpu run`."""
    in_job = job_fifo(os.environ.get("SLURMD_NODENAME", ""), os.environ.get("SLURM_JOB_ID"))
    paths = (in_job if "SLURM_JOB_ID" in os.environ else None, os.environ.get(RUN_VARIABLE))
    return [path for path in paths if path]


def send(verb: str, name: object) -> bool:
    """Sends a mark, and returns whether a FIFO took it."""
    for prepare in before_each_mark:
        prepare()
    return write(verb, name)


def write(verb: str, text: object, at: float | None = None) -> bool:
    """Writes one line about this moment, or now. Returns whether a FIFO took it."""
    return any([_write(path, verb, text, at or time.time()) for path in fifos()])  # noqa: C419 - both must be written


def _write(path: str, verb: str, text: object, at: float) -> bool:
    try:
        line = f"{at:.3f}\t{verb}\t{' '.join(str(text).split())[:_LONGEST_SENT]}\n".encode(errors="replace")
        # Open for reading too, it takes the line with no SIGPIPE even if the sampler has died.
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_APPEND)
        try:
            os.write(descriptor, line)
        finally:
            os.close(descriptor)
    except Exception:  # a mark must never fail the job
        return False
    return True
