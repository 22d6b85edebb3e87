"""Checks our figures on a real card. That runs in a worker process, since a driver can hang or crash its caller."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from slurm_gpustats.gpu.vendors import local_vendor
from slurm_gpustats.model.diagnosis import CallCost, Check, Diagnosis, failed

USUAL_SECONDS = 50
_PATIENCE_SECONDS = 60.0  # without persistence mode, a start on eight cards can take half of this


def driver_cure() -> str:
    """Returns what to do about a driver that fails, hangs or crashes."""
    tool, faults = local_vendor().words.status_tool, f"{local_vendor().words.fault_noun}s"
    return f"See whether {tool} works, and look for {faults} in the kernel log. The card may need a reset."


def check_card(seconds: float, patience: float = _PATIENCE_SECONDS) -> tuple[Diagnosis, str | None]:
    """Runs the worker, and returns its results, with the text of a recording if the load ran to its end."""
    checks: list[Check] = []
    state = {"step": "starting", "call": None, "recording": None}
    costs: list[CallCost] = []
    last_output = ""
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__name__}.worker", str(seconds)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        for line in _lines(worker, patience, time.monotonic() + seconds + 2 * patience):
            try:
                kind, content = json.loads(line)
            except (ValueError, TypeError):
                last_output = line.strip()[:200] or last_output
                continue
            if kind == "done":
                return Diagnosis(checks, None, [], costs), state["recording"]
            if kind == "check":
                checks.append(Check(*content))
            elif kind == "costs":
                costs = [CallCost(*each) for each in content]
            else:
                state[kind] = content
    finally:
        status = worker.poll()
        _end(worker)
    place = f"while {state['step']}" + (f", in {state['call']}" if state["call"] else "")
    if status is None:
        trouble = f"the driver did not answer in time {place}"
    elif status < 0:
        trouble = f"the check crashed {place}: {signal.strsignal(-status)}"
    else:
        trouble = f"the check ended {place}: {last_output or f'status {status}'}"
    return Diagnosis([*checks, failed("driver", trouble, driver_cure())], None, [], costs), state["recording"]


def _lines(worker: "subprocess.Popen[bytes]", patience: float, deadline: float) -> Iterator[str]:
    """Yields the worker's lines until it ends, is silent for `patience` seconds, or passes the deadline."""
    assert worker.stdout
    unfinished, heard = b"", time.monotonic()
    while time.monotonic() < min(deadline, heard + patience):
        has_ended = worker.poll() is not None  # the load's process may keep the pipe open after the worker ends
        if not select.select([worker.stdout], [], [], 0.2)[0]:
            if has_ended:
                return
            continue
        chunk = os.read(worker.stdout.fileno(), 2**20)
        if not chunk:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(patience)
            return
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        heard = time.monotonic()
        yield from (line.decode(errors="replace") for line in lines)


def _end(worker: "subprocess.Popen[bytes]") -> None:
    """Kills the worker and its load.

    A process that is stuck in the driver may outlast any signal, so the wait is short.
    """
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(worker.pid, number)
            worker.wait(2)
    if worker.stdout:
        worker.stdout.close()
