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
