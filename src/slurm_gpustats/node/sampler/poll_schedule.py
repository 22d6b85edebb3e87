"""The times at which several poll threads wake.

They wake together, since waking with cold caches costs more than the polling itself does.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

JITTER = 0.2
_TURN_SECONDS = 0.05


class PollSchedule:
    def __init__(
        self, period: Callable[[], float], jitter: float = JITTER, on_poll_end: Callable[[], None] = lambda: None
    ) -> None:
        self.period, self._jitter, self._on_poll_end = period, jitter, on_poll_end
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._next = 0.0
        self.threads_at_work = 0

    def seconds_to_next(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._next <= now:
                # Jitter keeps point readings from locking onto a periodic load.
                self._next = now + self.period() * random.uniform(1 - self._jitter, 1 + self._jitter)
            return self._next - now

    def restart(self) -> None:
        """Makes the next time a whole period from when it is next asked for."""
        self._next = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Makes poll threads run one at a time rather than fight for the GIL.

        None waits long for a slow one. The last thread to finish calls `on_poll_end`.
        """
        with self._lock:
            self.threads_at_work += 1
        has_turn = self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            yield
        finally:
            if has_turn:
                self._turn.release()
            with self._lock:
                self.threads_at_work -= 1
                is_last = not self.threads_at_work
            if is_last:
                self._on_poll_end()


class BoundaryPolls:
    """Limits the polls that are made ahead of time, where a step or a phase begins or ends.

    Energy and SM activity are known only from poll to poll, so without one they would spill over the boundary.
    """

    _BURST = 8.0
    _SECONDS_EACH = 10.0
    _SAME_BOUNDARY_SECONDS = 0.5

    def __init__(self) -> None:
        self._left, self._last = self._BURST, 0.0

    def would_allow(self, now: float) -> bool:
        return now - self._last >= self._SAME_BOUNDARY_SECONDS and self._left_at(now) >= 1

    def take(self, now: float) -> bool:
        if allowed := self.would_allow(now):
            self._left, self._last = self._left_at(now) - 1, now
        return allowed

    def _left_at(self, now: float) -> float:
        return min(self._BURST, self._left + (now - self._last) / self._SECONDS_EACH)
