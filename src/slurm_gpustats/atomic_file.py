"""Replaces a file in one step, so that a reader never sees half of it."""

import os
from contextlib import suppress


def write_atomically(path: str, content: bytes, mode: int | None, durable: bool = True) -> None:
    """Creates or replaces a file. With `mode` None, the umask decides. A durable file is whole after a power cut."""
    folder, name = os.path.split(path)
    unfinished = os.path.join(folder, f".{name}.{os.getpid()}.tmp")
    remove_file(unfinished)  # a killed process with the same pid may have left one
    descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if mode is not None:
                os.fchmod(descriptor, mode)
            if durable:
                os.fdatasync(descriptor)
        os.replace(unfinished, path)
    except OSError:
        remove_file(unfinished)
        raise


def remove_file(path: str) -> None:
    """Removes the file if it exists."""
    with suppress(FileNotFoundError):
        os.unlink(path)
