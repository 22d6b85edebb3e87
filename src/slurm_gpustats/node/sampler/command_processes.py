"""Tells the processes of a command under `sgpu run` from those of other programs."""

import os
from contextlib import suppress

from slurm_gpustats import marks
from slurm_gpustats.slurm.cgroups import JobKey, Owner, parent_of, process_owner


def marks_fifo(record_path: str) -> str:
    return f"{record_path}.marks"


def claim_descendants(record_path: str) -> None:
    """Makes all that this process starts the command's, even a program that clears or overwrites its environment."""
    with suppress(OSError):
        os.close(os.open(_claim(record_path, os.getpid()), os.O_CREAT, 0o600))


def has_claim(record_path: str, pid: int) -> bool:
    """Whether this process is a `sgpu run` that has started its command."""
    return os.path.exists(_claim(record_path, pid))


def command_owner(pid: int, record_path: str, job: JobKey) -> Owner:
    """Whose a process is, for the sampler that writes this record. NO_JOB is for one that may be the command's."""
    of_any_run = f"{marks.RUN_VARIABLE}=".encode()
    ancestor, is_of_another_run = pid, False
    while ancestor:
        variables = _environment(ancestor).split(b"\0")
        fifo = next((os.fsdecode(each.partition(b"=")[2]) for each in variables if each.startswith(of_any_run)), "")
        if fifo == marks_fifo(record_path) or has_claim(record_path, ancestor):
            return Owner.THIS_JOB
        if os.path.dirname(fifo) == os.path.dirname(record_path):  # a task of the team that sees other GPUs
            return Owner.NO_JOB
        is_of_another_run |= bool(fifo)
        ancestor = parent_of(ancestor)
    if not is_of_another_run and process_owner(pid, job) is Owner.THIS_JOB:  # the command may be `srun --export=NONE`
        return Owner.NO_JOB
    return Owner.OTHER_JOB if _is_alive(pid) else Owner.GONE


def _claim(record_path: str, pid: int) -> str:
    return f"{record_path}.{pid}"


def _environment(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _is_alive(pid: int) -> bool:
    """It does not look in /proc, which may hide other users' processes."""
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
