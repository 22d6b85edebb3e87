"""A FIFO by which one process wakes another that sleeps, without knowing its pid."""

import os
import stat
from contextlib import suppress


def open_wake_fifo(path: str) -> int:
    """Creates and opens a FIFO to wait on. It is opened for writing too, so that neither side ever blocks."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def wake(path: str) -> None:
    """Wakes the process that waits on this FIFO, if there is one. It never blocks or fails."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.write(descriptor, b"x")
        finally:
            os.close(descriptor)
