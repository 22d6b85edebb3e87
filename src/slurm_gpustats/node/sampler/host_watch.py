"""Looks at the job's processes at each poll, so that its GPUs' waiting can be given a reason."""

import os
import random
import threading
import time
from collections.abc import Callable, Set
from contextlib import suppress

from slurm_gpustats.model.looks import Look, ProcessLook
from slurm_gpustats.node.sampler.clock import Clock
from slurm_gpustats.node.sampler.process_counters import ProcessCounters
from slurm_gpustats.slurm.cgroups import HostMeter
from slurm_gpustats.slurm.step_tasks import STEP_DAEMON
from slurm_gpustats.stats.gpu_waits import HostLooks

MOST_WATCHED = 128  # with four files each, their descriptors stay under the 1,024 that select() can take
_SWAPS = 16  # how many resting processes give way to others at each look, if not all can be watched
_LEAST_SECONDS = 0.9  # the kernel counts queueing only when it ends, so a shorter look is mostly noise
RELAYS = frozenset({"docker", "ssh"})
"""Programs that sleep while their work is done by processes that are not the job's."""


class HostWatch:
    """Reads on a thread that nothing waits for, since a process's files can block while it starts on a hung mount."""

    def __init__(self, meter: HostMeter, pids: Callable[[], set[int]], clock: Clock, relays: Set[str] = RELAYS) -> None:
        self._meter, self._pids, self._clock, self._relays = meter, pids, clock, relays
        self._watched: dict[int, ProcessCounters] = {}
        self._last: tuple[float, float | None, float] | None = None
        self._is_due = threading.Event()
        self.looks = HostLooks(meter.timeline)

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def read(self, now: float) -> None:
        """Reads the job's cgroup, and asks for a look at its processes."""
        self._meter.read(now)
        self._is_due.set()

    def look(self) -> None:
        """Adds a look to `looks`, unless the last one was only a moment ago."""
        now, meter = self._clock.now(), self._meter
        if self._last and now - self._last[0] < _LEAST_SECONDS:
            return
        last, self._last = self._last, (now, meter.host.cpu_seconds, meter.refaulted_bytes)
        since, cpu_before, refaulted_before = last or (0.0, None, meter.refaulted_bytes)
        processes, missed = self._read_processes(now - since)
        seconds = max(_LEAST_SECONDS, now - since)
        used, in_cgroup = sum(each.cores for each in processes), meter.host.cpu_seconds
        if in_cgroup is not None and cpu_before is not None:
            used, missed = max(used, (in_cgroup - cpu_before) / seconds), False  # it counts what was missed
        reread = max(0.0, meter.refaulted_bytes - refaulted_before) / seconds if meter.is_memory_full else 0.0
        cores = meter.host.cores or len(os.sched_getaffinity(0))
        is_whole = not missed and not any(each.name in self._relays for each in processes)
        if last:
            self.looks.add(Look(since, now, processes, cores, used, reread, is_whole))

    def close(self) -> None:
        for pid in list(self._watched):
            self._watched.pop(pid).close()

    def _watch(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            with suppress(OSError):  # as when no more files can be opened. That time has no reason.
                self.look()

    def _read_processes(self, seconds: float) -> tuple[list[ProcessLook], bool]:
        """Returns what each watched process did in the last so many seconds, and whether any other was left out."""
        on_gpus = self.looks.pids_on_gpus()
        pids = self._pids() | on_gpus
        self._choose(pids, on_gpus)
        now, found = time.clock_gettime(time.CLOCK_BOOTTIME), []
        for pid in sorted(self._watched):
            try:
                found.append(self._watched[pid].look(now, now - seconds))
            except (OSError, LookupError, ValueError):  # it has ended
                self._watched.pop(pid).close()
                pids.discard(pid)
        return [each for each in found if each and each.name != STEP_DAEMON], len(self._watched) < len(pids)

    def _choose(self, pids: set[int], on_gpus: set[int]) -> None:
        """Of too many processes, it watches those on GPUs, and comes by turns to the others that are at work."""
        watched = self._watched
        leaving = list(watched.keys() - pids)
        if len(pids) > MOST_WATCHED:
            others = sorted((watched.keys() & pids) - on_gpus, key=lambda pid: not watched[pid].has_rested)
            resting = sum(watched[pid].has_rested for pid in others)
            leaving += others[: max(min(_SWAPS, resting), len(on_gpus - watched.keys()))]
        new = list(pids - on_gpus - watched.keys())
        for pid in leaving:
            watched.pop(pid).close()
        room = MOST_WATCHED - len(watched)
        for pid in [*(on_gpus - watched.keys()), *random.sample(new, min(room, len(new)))][:room]:
            with suppress(OSError):
                watched[pid] = ProcessCounters(pid)
