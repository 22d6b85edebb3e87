"""File locks. The kernel releases them when their process dies, so none can go stale."""

import fcntl
import os
import time


def try_lock(path: str, create: bool = True) -> int | None:
    """A descriptor that holds the file's lock until it is closed, or None if another has it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (os.O_CREAT if create else 0), 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def wait_for_lock(path: str, seconds: float) -> int:
    """As `try_lock`, but it waits this long for the lock, and then raises TimeoutError."""
    deadline = time.monotonic() + seconds
    while (lock := try_lock(path)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} stayed locked")
        time.sleep(0.005)
    return lock
