"""A run's own time, which a step of the wall clock cannot disturb."""

import time
from typing import Protocol


class Clock(Protocol):
    origin: float
    """The wall time of the run's start."""

    def now(self) -> float:
        """Seconds since the start."""


class RunClock:
    """Real time, counted on the monotonic clock from `origin`, or from now."""

    def __init__(self, origin: float | None = None) -> None:
        wall = time.time()
        self.origin = wall if origin is None else min(origin, wall)
        self._zero = time.monotonic() - (wall - self.origin)

    def now(self) -> float:
        return time.monotonic() - self._zero


class VirtualClock:
    """A clock that moves only when `elapsed` is set, for simulations."""

    def __init__(self, origin: float) -> None:
        self.origin = origin
        self.elapsed = 0.0

    def now(self) -> float:
        return self.elapsed
