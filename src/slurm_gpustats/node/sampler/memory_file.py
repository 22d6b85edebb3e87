"""A file with no name that lives in memory, so it can be written when every disk is full."""

import ctypes
import os

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


def memory_file(label: str) -> int:
    """Returns its descriptor. The packages' Python is built for an old glibc, and so lacks this call in `os`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
