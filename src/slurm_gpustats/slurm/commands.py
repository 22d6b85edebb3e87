"""Runs Slurm's own commands."""

import os
import subprocess

from slurm_gpustats.errors import UnreachableError

# A user's own output formats would change what we parse.
_OWN_FORMATS = ("SACCT_", "SQUEUE_", "SINFO_", "SLURM_TIME_FORMAT")


class SlurmAbsentError(UnreachableError):
    """There is no Slurm here to ask."""


def run_slurm(command: list[str], timeout: float) -> str:
    """Runs a command and returns its output, with times as Unix seconds. Raises UnreachableError if it fails."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OWN_FORMATS)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
        )
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{command[0]} did not answer within {timeout:g} s; check Slurm's daemons") from None
    except OSError as error:
        raise SlurmAbsentError(f"cannot run {command[0]}: {error.strerror}; put Slurm's commands on PATH") from None
    complaint = done.stderr.decode(errors="replace").strip()
    # sacct can exit 0 after failing to reach slurmdbd.
    if done.returncode or (not done.stdout and "error" in complaint):
        last_line = complaint.splitlines()[-1] if complaint else f"exit status {done.returncode}"
        unconfigured = "configuration source" in complaint or "storage is disabled" in complaint
        raise (SlurmAbsentError if unconfigured else UnreachableError)(
            f"{command[0]} failed ({last_line}); check Slurm"
        )
    return done.stdout.decode(errors="replace")


def split_rows(output: str, delimiter: str, columns: int) -> list[list[str]]:
    """Splits output in which every cell ends in the delimiter. It counts cells, since a name can hold line breaks."""
    cells = output.split(delimiter)
    rows = [cells[start : start + columns] for start in range(0, len(cells) - columns, columns)]
    return [[row[0].lstrip("\n"), *row[1:]] for row in rows]


def new_delimiter() -> str:
    """A random delimiter, so that no user can put it in a job's name."""
    return f"|{os.urandom(6).hex()}|"
