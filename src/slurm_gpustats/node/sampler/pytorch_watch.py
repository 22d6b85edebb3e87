"""Finds out whether a GPU's processes have loaded PyTorch."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from threading import Thread

from slurm_gpustats.slurm.cgroups import has_loaded

_MOST_WAITING = 16


class PytorchWatch:
    """Reads on a thread that nothing waits for, since a process's mappings block while it waits on a hung mount."""

    def __init__(self) -> None:
        self.is_found = False
        self._waiting: deque[int] = deque(maxlen=_MOST_WAITING)
        self._thread: Thread | None = None

    def ask(self, new_pids: Iterable[int]) -> None:
        """Has these processes looked at, and returns at once."""
        self._waiting.extend(new_pids)
        if self._waiting and not self.is_found and not (self._thread and self._thread.is_alive()):
            self._thread = Thread(target=self._look, daemon=True)
            with suppress(RuntimeError):  # no thread can be made now, so the next poll tries again
                self._thread.start()

    def _look(self) -> None:
        while self._waiting and not self.is_found:
            self.is_found = has_loaded(self._waiting.popleft(), b"/libtorch")
