"""Follows a job's srun steps by their sockets in slurmd's spool. No hook runs for a step."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from slurm_gpustats.node.sampler.clock import Clock
from slurm_gpustats.slurm.step_tasks import StepTasks, step_number
from slurm_gpustats.stats.step_log import StepLog

_IN_CREATE, _IN_DELETE = 0x100, 0x200
_WITHOUT_INOTIFY_SECONDS = 0.5
_FIRST_LOOK_SECONDS = 0.01


class StepFollower:
    """One thread notes when steps begin and end. Another reads their tasks, since that can hang with the task."""

    def __init__(self, folder: str, node: str, job_id: int | None, log: StepLog, clock: Clock) -> None:
        self._folder, self._node, self._job_id, self._log, self._clock = folder, node, job_id, log, clock
        self._has_new_step = threading.Event()

    def start(self, on_boundary: Callable[[], None]) -> None:
        inotify = self._watch_folder()
        self._compare()
        threading.Thread(target=self._follow, args=(inotify, on_boundary), daemon=True).start()
        threading.Thread(target=self._describe, daemon=True).start()

    def _watch_folder(self) -> int | None:
        """None if root has used up its inotify instances."""
        libc = ctypes.CDLL(None)
        descriptor: int = libc.inotify_init1(os.O_CLOEXEC)
        is_watched = (
            descriptor >= 0
            and libc.inotify_add_watch(descriptor, os.fsencode(self._folder), _IN_CREATE | _IN_DELETE) >= 0
        )
        return descriptor if is_watched else None

    def _follow(self, inotify: int | None, on_boundary: Callable[[], None]) -> None:
        ours = os.fsencode(f"{self._node}_{self._job_id}.")
        while True:
            if inotify is None:
                time.sleep(_WITHOUT_INOTIFY_SECONDS)
            elif ours not in (events := os.read(inotify, 65536)) and len(events) < 60000:  # else some may be lost
                continue
            if self._compare():
                on_boundary()

    def _compare(self) -> bool:
        """Brings the log in line with the sockets that are there. Returns whether anything changed."""
        now, made_at = self._clock.now(), {}
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if (number := step_number(entry.name, self._node, self._job_id)) is not None:
                    with suppress(OSError):
                        made_at[number] = entry.stat().st_mtime
            running = set(self._log.running())
            for number in running - made_at.keys():
                self._log.end(number, now)
            for number in sorted(made_at.keys() - running):
                # It may have begun before the sampler did. One from before the run is an earlier run's.
                if (at := now - max(0.0, time.time() - made_at[number])) > -1.0:
                    self._log.begin(number, max(0.0, at))
                    self._has_new_step.set()
            return running != set(self._log.running())
        return False

    def _describe(self) -> None:
        looking: dict[int, tuple[StepTasks, float]] = {}
        pause = None
        while True:
            self._has_new_step.wait(pause)
            self._has_new_step.clear()
            now = self._clock.now()
            looking = {
                number: looking.get(number) or (StepTasks(self._node, self._job_id, number), now)
                for number in self._log.running(undescribed=True)
            }
            waits = []
            for number, (tasks, since) in looking.items():
                if facts := tasks.facts():
                    self._log.describe(number, facts)
                else:  # a container can take minutes to start
                    waits.append(max(_FIRST_LOOK_SECONDS, (now - since) / 4))
            pause = min(waits, default=None)
