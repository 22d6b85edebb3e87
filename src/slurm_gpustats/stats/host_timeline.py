"""The history of a job's cores, main memory and waits on one node, in the same form as a GPU's."""

import threading
from collections.abc import Mapping

from slurm_gpustats.model.waits import WaitReason
from slurm_gpustats.stats.timeline import TimelineBuilder

HOST_CORES, HOST_MEMORY = "host_cores_used", "host_memory_used_bytes"
HOST_NEEDED = "host_memory_needed_bytes"  # what is in use, less the file cache
WAIT_KEYS = {reason.value: f"{reason}_wait_percent" for reason in WaitReason}
"""For each reason, the series with the share of the node's GPU time that was lost under it."""
# The kernel counts CPU time in ticks, so a rate over a shorter time is mostly noise.
_LEAST_SECONDS = 0.5


class HostTimeline:
    def __init__(self) -> None:
        self._builder = TimelineBuilder()
        self._lock = threading.Lock()  # several threads add to it, and another writes the checkpoints
        self._last: tuple[float, float | None] | None = None

    def add(
        self, now: float, cpu_seconds: float | None, memory_bytes: float | None, needed: float | None = None
    ) -> None:
        """Fills in the time since the last call. `cpu_seconds` is a running total, and None means not read."""
        if self._last:
            since, cpu_before = self._last
            if now - since < _LEAST_SECONDS:
                return
            with self._lock:
                if cpu_seconds is not None and cpu_before is not None:
                    self._builder.add(HOST_CORES, since, now, (cpu_seconds - cpu_before) / (now - since))
                for key, value in ((HOST_MEMORY, memory_bytes), (HOST_NEEDED, needed)):
                    if value is not None:
                        self._builder.add(key, since, now, value)
        self._last = now, cpu_seconds

    def add_waits(self, start: float, end: float, shares: Mapping[str, float]) -> None:
        """Adds the share of this time that one GPU lost, by reason. A series begins when its reason is first seen."""
        with self._lock:
            for reason, key in WAIT_KEYS.items():
                if reason in shares or key in self._builder:
                    self._builder.add(key, start, end, 100 * shares.get(reason, 0.0))

    def resume(self, stored: bytes, at: float) -> None:
        self._builder.resume(stored, at)

    def encode(self, start: float) -> bytes | None:
        with self._lock:
            return self._builder.encode(start)
