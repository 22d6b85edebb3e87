"""Starts helper programs without the subprocess module, which would add a twentieth to a sampler's memory."""

import os
import select
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

# Linux's numbers. slurmd hands down a blocked SIGPIPE, and Python ignores it.
_SIGKILL, _SIGPIPE = 9, 13


def spawn(
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    stdin: int | None = None,
    output: int | None = None,
) -> int:
    """Starts the command in a session of its own, with /dev/null for each stream that is not given."""
    actions = [
        (os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) if fd is None else (os.POSIX_SPAWN_DUP2, fd, stream)
        for stream, fd in enumerate((stdin, output, output))
    ]
    variables = os.environ if environment is None else environment
    return os.posix_spawnp(
        command[0], list(command), variables, file_actions=actions, setsid=True, setsigmask=(), setsigdef=(_SIGPIPE,)
    )


def spawn_piped(command: Sequence[str], environment: Mapping[str, str] | None = None) -> tuple[int, int]:
    """The pid, and a descriptor that yields its stdout and stderr."""
    reader, writer = os.pipe()
    try:
        return spawn(command, environment, output=writer), reader
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)


def capture(command: Sequence[str], timeout: float, environment: Mapping[str, str] | None = None) -> tuple[int, str]:
    """The exit status and the output. Raises OSError if the command cannot start or does not finish."""
    pid, reader = spawn_piped(command, environment)
    deadline, chunks = time.monotonic() + timeout, list[bytes]()
    try:
        while select.select([reader], [], [], max(0.0, deadline - time.monotonic()))[0]:
            if not (chunk := os.read(reader, 65536)):
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), b"".join(chunks).decode(errors="replace")
            chunks.append(chunk)
    finally:
        os.close(reader)
    os.killpg(pid, _SIGKILL)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    raise TimeoutError(f"{command[0]} did not answer within {timeout:g} s")
