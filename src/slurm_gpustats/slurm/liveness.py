"""Whether a job is still there, for when no Epilog comes, and whether it is suspended."""

import os
import subprocess
from collections.abc import Mapping

from slurm_gpustats.model.job_info import RUNNING_STATES, JobInfo

_EXTERN_STEP = "4294967292"
_IN_BETWEEN = frozenset({"COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED"})


class StepWatch:
    """Looks for a job's step sockets in slurmd's spool, which needs no call to the controller."""

    def __init__(self, slurmd_spool: str, node: str, job_id: int | None) -> None:
        self._folder, self._prefix = slurmd_spool, f"{node}_{job_id}."
        self._had_extern_step = False

    def alive(self) -> bool | None:
        """True if the job has a step, False once its extern step has gone, and None if that cannot be told."""
        try:
            steps = [name for name in os.listdir(self._folder) if name.startswith(self._prefix)]
        except OSError:
            return None
        self._had_extern_step |= self._prefix + _EXTERN_STEP in steps
        if steps:
            return True
        return False if self._had_extern_step else None  # that step lasts as long as the job


def slurm_says_alive(info: JobInfo, environment: Mapping[str, str]) -> bool | None:
    """Whether squeue shows this run as still going. None if it cannot be asked, or the Epilog may still come."""
    state = _state(info, environment)
    return None if state is None or state in _IN_BETWEEN else state in RUNNING_STATES - {"PENDING"}


def slurm_says_suspended(info: JobInfo, environment: Mapping[str, str]) -> bool:
    return _state(info, environment) == "SUSPENDED"


def _state(info: JobInfo, environment: Mapping[str, str]) -> str | None:
    """This run's state in squeue. It is empty if the run is not there, and None if squeue cannot be asked."""
    variables = {name: value for name, value in environment.items() if not name.startswith("SQUEUE_")}
    fields = "--Format=JobID:24,State:24,RestartCnt:12,UserId:12"
    try:
        command = ["squeue", "--all", "--noheader", "--states=all", f"--jobs={info.job_id}", fields]
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode:
        return "" if "Invalid job id" in done.stderr + done.stdout else None
    for row in map(str.split, done.stdout.splitlines()):
        if len(row) == 4 and row[0] == str(info.job_id):
            same_run = row[2] == str(info.restart_count or 0) and info.uid in (None, _number(row[3]))
            return row[1] if same_run or row[1] in _IN_BETWEEN else ""
    return ""


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None
