"""Reads one process's counters and name. It never reads a command line, a path or the process's memory."""

import os
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.model.looks import ProcessLook
from slurm_gpustats.slurm.job_processes import cpu_seconds_of
from slurm_gpustats.stats.wait_reasons import is_storage_wait

_FILES = ("schedstat", "stat", "wchan", "io")
_TICKS = os.sysconf("SC_CLK_TCK")
_FAULTS_OF_CHILDREN, _STARTED = 8, 19  # among the fields of `stat` after the name


class _Totals(NamedTuple):
    """In the order of ProcessLook's rates."""

    running: float = 0.0
    queueing: float = 0.0
    cores: float = 0.0
    wakeups: float = 0.0
    read: float = 0.0
    written: float = 0.0
    fetched: float = 0.0


class ProcessCounters:
    """Keeps a process's files open, since opening them costs several times as much as reading them.

    Both making it and `look` raise OSError if the process has gone.
    """

    def __init__(self, pid: int) -> None:
        self._pid, self._files = pid, list[int]()
        self._totals, self._at, self._reaped = _Totals(), 0.0, b"0"
        self._last: ProcessLook | None = None
        self._was_in_storage = False
        self.has_rested = False
        """Whether none of its threads ran between the last two looks."""
        try:
            for name in _FILES:
                self._files.append(os.open(f"/proc/{pid}/{name}", os.O_RDONLY))
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        while self._files:
            with suppress(OSError):
                os.close(self._files.pop())

    def look(self, now: float, since: float) -> ProcessLook | None:
        """Returns what it did since the last look, or None if it has ended or nothing can be said yet.

        Times are seconds since boot. One that is seen for the first time counts only if it began after `since`.
        """
        schedstat, stat, wchan, io = self._files
        cores = cpu_seconds_of(self._pid)
        last, before, seconds = self._last, self._totals, now - self._at
        self._at, was_resting, self.has_rested = now, self.has_rested, bool(last) and cores == before.cores
        if last and self.has_rested and last.state != "R":  # nothing else can have changed
            if not was_resting:
                at_rest = ProcessLook(last.pid, last.parent, last.name, state=last.state, waits_in=last.waits_in)
                self._last = at_rest._replace(in_storage=float(self._was_in_storage))
            return self._last
        head, _, tail = os.pread(stat, 1024, 0).rpartition(b")")
        fields = tail.split(None, _STARTED + 1)
        state = fields[0].decode()
        if state == "Z":
            return None
        running, queueing, wakeups = os.pread(schedstat, 128, 0).split()
        moved = os.pread(io, 512, 0).split()
        read, written, fetched = int(moved[1]), int(moved[3]), int(moved[9])
        self._totals = _Totals(int(running) / 1e9, int(queueing) / 1e9, cores, int(wakeups), read, written, fetched)
        if fields[_FAULTS_OF_CHILDREN] != self._reaped:  # a child that has ended adds its lifetime's bytes
            self._reaped = fields[_FAULTS_OF_CHILDREN]
            before = before._replace(read=read, written=written, fetched=fetched)
        waits_in = "" if state == "R" else os.pread(wchan, 128, 0).decode()
        was, self._was_in_storage = self._was_in_storage, is_storage_wait(state, waits_in)
        in_storage = (self._was_in_storage + was) / 2 if last else float(self._was_in_storage)
        if last is None:
            seconds = now - int(fields[_STARTED]) / _TICKS + 1 / _TICKS
        rates = [(total - earlier) / seconds for total, earlier in zip(self._totals, before, strict=True)]
        name = head.partition(b"(")[2].decode(errors="replace")
        self._last = ProcessLook._make((self._pid, int(fields[1]), name, *rates, state, waits_in, in_storage))
        return self._last if last or now - seconds >= since - 0.1 else None
