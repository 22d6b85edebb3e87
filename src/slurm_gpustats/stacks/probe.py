"""Runs on one of a job's nodes, as its owner, and prints where the job's Python processes stand.

It counts against the job's memory, so it imports little. Nothing in its answer is a variable or a command line.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from slurm_gpustats.model.segments import WATCH_STEP_NAME
from slurm_gpustats.slurm.cgroups import JobKey, Owner, process_name, process_owner, process_status, read_text

PREFIX = "sgpu-stack"
MOST_FRAMES = 200
LOADER_NAME = "pt_data_worker"
_LISTING_SECONDS, _READING_SECONDS, _DUMP_SECONDS = 5.0, 15.0, 5.0
_THREADS, _TRIES = 4, 3
_LONGEST_TEXT = 300
_PIECE = 800  # srun keeps the nodes' lines apart only up to 1,024 bytes
_NO_SPY = "py-spy is not installed; `pip install py-spy` adds it, or put it on your PATH"
_Item = TypeVar("_Item")


class Frame(NamedTuple):
    function: str
    file: str
    line: int


class Process(NamedTuple):
    node: str
    pid: int
    parent: int
    name: str
    rank: int | None
    """From RANK, which torchrun and the like set."""
    task: int | None
    """Its number among the tasks of an srun."""
    state: str
    wchan: str | None
    """The kernel function that it sleeps in."""
    frames: list[Frame] = []
    """Those of its main thread, the innermost first."""
    unread: str | None = "there was no time left to read it"
    """Why it has no frames."""


def described(pid: int, job: JobKey, node: str) -> Process | None:
    """Returns what the kernel says of a process, or None unless it is one of the job's Pythons on this node."""
    if process_owner(pid, job) is not Owner.THIS_JOB or not _is_python(pid):
        return None
    wanted = r"(?:^|\0)(RANK|SLURM_(?:PROCID|STEP_ID|JOB_NAME|SCRIPT_CONTEXT)|SLURMD_NODENAME)=([^\0]*)"
    variables, status = dict(re.findall(wanted, read_text(f"/proc/{pid}/environ") or "")), process_status(pid)
    # One machine can be several nodes. What the hooks start, such as the sampler, has the job's id too.
    if (
        not status
        or variables.get("SLURM_SCRIPT_CONTEXT", "").endswith("_slurmd")
        or variables.get("SLURM_JOB_NAME") == WATCH_STEP_NAME
        or variables.get("SLURMD_NODENAME", node) != node
    ):
        return None
    task = variables.get("SLURM_PROCID") if "SLURM_STEP_ID" in variables else None
    rank, wchan = variables.get("RANK"), (read_text(f"/proc/{pid}/wchan") or "").strip()
    numbers = (int(text) if text and re.fullmatch("[0-9]{1,9}", text) else None for text in (rank, task))
    name, sleeps_in = process_name(pid) or "", None if wchan in ("", "0") else wchan
    return Process(node, pid, int(status[1]), name, next(numbers), next(numbers), status[0], sleeps_in)


def _is_python(pid: int) -> bool:
    program = process_name(pid) or ""
    with suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return program.startswith("python") or "/libpython" in (read_text(f"/proc/{pid}/maps") or "")


def with_frames(process: Process, spy: str) -> Process:
    """Adds the stack, or why there is none. A process that is not paused can move under py-spy, so it tries again."""
    command, complaint = [spy, "dump", "--nonblocking", "--json", "--pid", str(process.pid)], ""
    for _ in range(_TRIES):
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_DUMP_SECONDS)
        except subprocess.TimeoutExpired:
            return process._replace(unread=f"py-spy did not answer within {_DUMP_SECONDS:g} s")
        except OSError as error:
            return process._replace(unread=f"py-spy cannot be run: {error.strerror}")
        with suppress(ValueError):
            if frames := _main_frames(json.loads(done.stdout), process.pid):
                return process._replace(frames=frames, unread=None)
        complaint = done.stderr.strip()
        if re.search("permission denied|not permitted", complaint, re.IGNORECASE):
            return process._replace(unread=_refusal())
    cause = complaint.splitlines()[0].removeprefix("Error: ")[:_LONGEST_TEXT] if complaint else "it runs no Python code"
    return process._replace(unread=f"py-spy could not read it: {cause}")


def _main_frames(threads: list[dict[str, Any]], pid: int) -> list[Frame]:
    """Without a pause py-spy may know no thread's id or name. It lists the oldest last."""
    named = [each for each in threads if each["os_thread_id"] == pid or each["thread_name"] == "MainThread"]
    frames = [frame for thread in (named or threads)[-1:] for frame in thread["frames"][:MOST_FRAMES]]
    return [Frame(each["name"][:_LONGEST_TEXT], each["filename"][-_LONGEST_TEXT:], each["line"]) for each in frames]


def _refusal() -> str:
    scope = (read_text("/proc/sys/kernel/yama/ptrace_scope") or "0").strip()
    if scope == "0":
        return "the kernel does not let py-spy read it; it may have changed its user, or forbidden debuggers"
    return f"the kernel does not let py-spy read it, as kernel.yama.ptrace_scope is {scope}; an admin can set that to 0"


def _in_time(work: Callable[[_Item], Process | None], items: Sequence[_Item], seconds: float) -> dict[int, Process]:
    """Returns the results that are ready in time, by pid. A read in /proc can hang on a process that is stuck."""
    pool = ThreadPoolExecutor(_THREADS)
    done, _ = wait([pool.submit(work, item) for item in items], seconds)
    pool.shutdown(wait=False, cancel_futures=True)
    return {each.pid: each for each in filter(None, (future.result() for future in done))}


def main() -> None:
    """Prints the node's processes as JSON, cut into lines that each name the node."""
    node, job = os.environ["SLURMD_NODENAME"], JobKey(os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_JOB_SLUID"))
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    began = time.monotonic()
    found = _in_time(lambda pid: described(pid, job, node), pids, _LISTING_SECONDS)
    is_whole = time.monotonic() - began < _LISTING_SECONDS
    spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if spy:
        in_order = sorted(found.values(), key=lambda each: (each.name == LOADER_NAME, each.pid))
        found |= _in_time(lambda each: with_frames(each, spy), in_order, _READING_SECONDS)
    processes = [each if spy else each._replace(unread=_NO_SPY) for each in found.values()]
    text = json.dumps({"is_whole": is_whole, "processes": processes})
    for start in range(0, len(text), _PIECE):
        print(PREFIX, node, text[start : start + _PIECE])
    sys.stdout.flush()
    os._exit(0)  # a thread may be stuck


if __name__ == "__main__":
    main()
