"""Lists a job's processes on this node: from its cgroup or, without one, by their ancestry."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from slurm_gpustats.slurm.cgroups import parent_of, read_text

_MOST_NEW_PIDS = 500  # beyond this, listing /proc is quicker than trying each
_LATE_PIDS = 8  # a process is given its pid a moment before it can be seen


def cgroup_processes(folder: str) -> set[int]:
    """Returns the pids in a cgroup and in all below it."""
    pids = set(map(int, (read_text(f"{folder}/cgroup.procs") or "").split()))
    with suppress(OSError):
        # A folder with two links has no folder in it, which saves listing its dozens of files.
        for entry in list(os.scandir(folder)) if os.stat(folder).st_nlink != 2 else ():
            if entry.is_dir():
                pids |= cgroup_processes(entry.path)
    return pids


class Descendants:
    """Follows all that descends from some processes, but for this one and its own.

    A large node has thousands of kernel threads, so it looks only at the pids that have been given out since.
    """

    def __init__(self, is_root: Callable[[int], bool]) -> None:
        self._is_root = is_root
        self._members: set[int] = set()
        self._listed: set[int] = set()
        self._last_pid: int | None = None

    def pids(self) -> set[int]:
        """Returns the descendants that live now."""
        self._members, is_root = set(filter(_is_process, self._members)), cache(self._is_root)
        new = {pid: parent_of(pid) for pid in self._new_pids() - self._members - {os.getpid()}}
        for pid, parent in new.items():
            while parent in new and parent not in self._members and not is_root(parent):
                parent = new[parent]
            if parent in self._members or is_root(parent):
                self._members.add(pid)
        return set(self._members)

    def _new_pids(self) -> set[int]:
        before, self._last_pid = self._last_pid, int((read_text("/proc/loadavg") or "0").split()[-1])
        if before and 0 <= self._last_pid - before <= _MOST_NEW_PIDS:
            return set(filter(_is_process, range(max(1, before - _LATE_PIDS), self._last_pid + 1)))
        # Once the pids have started again from the lowest, one that was listed may be another process's.
        known = self._listed if self._last_pid > (before or 0) else set()
        self._listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        return self._listed - known


def cpu_seconds_of(pid: int) -> float:
    """Returns the CPU time of all a process's threads. Raises OSError if it has gone, or is itself only a thread."""
    return time.clock_gettime(~pid << 3 | 2)  # its CPU clock, as clock_getcpuclockid makes it


def _is_process(pid: int) -> bool:
    try:
        cpu_seconds_of(pid)
    except OSError:
        return False
    return pid != threading.get_native_id()  # the kernel takes the caller's own thread for its process
