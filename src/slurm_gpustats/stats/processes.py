"""The job's processes on one GPU, bounded in number."""

from slurm_gpustats.model.node_record import Process
from slurm_gpustats.model.readings import Processes

MAX_PROCESSES = 32


class ProcessLog:
    """Counts the processes that have been seen, and keeps those with the most memory."""

    def __init__(self) -> None:
        self._kept: dict[int, Process] = {}
        self._running: set[int] = set()
        self._ever_occupied = False
        self._watched_seconds = 0.0
        self.count: int | None = None

    def resume(self, saved: list[Process], count: int | None, empty_seconds: float) -> None:
        self._kept = {process.pid: process for process in saved}
        self._ever_occupied = count is not None and not empty_seconds
        self._watched_seconds, self.count = empty_seconds, count

    def add(self, reading: Processes, moment: float, seconds: float) -> None:
        self._watched_seconds += seconds
        self._ever_occupied |= bool(reading.running) or reading.doubtful
        running = {process.pid for process in reading.running}
        self.count = (self.count or 0) + len(running - self._running - self._kept.keys())
        self._running = running
        for pid, memory, name, _ in reading.running:
            before = self._kept.get(pid) or Process(pid, name, memory, moment, moment)
            peak = before.peak_memory_bytes if memory is None else max(memory, before.peak_memory_bytes or 0)
            self._kept[pid] = Process(pid, before.name or name, peak, before.first, moment)
        if len(self._kept) > MAX_PROCESSES:
            self._kept = {process.pid: process for process in self.largest()[:MAX_PROCESSES]}

    def largest(self) -> list[Process]:
        return sorted(self._kept.values(), key=lambda process: -(process.peak_memory_bytes or 0))

    @property
    def empty_seconds(self) -> float:
        """How long the GPU has been watched, if it never had a process. Otherwise 0."""
        return 0.0 if self._ever_occupied else self._watched_seconds
