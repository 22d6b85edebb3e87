"""Runs tasks in turn on a daemon thread. A driver call can hang for good, so a stuck thread is left behind."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from slurm_gpustats.node.sampler.poll_schedule import PollSchedule

_MOST_STUCK_THREADS = 4


class Task(Protocol):
    def run(self, period: float, /) -> bool:
        """Takes the present period, and returns whether to run again."""

    def on_hang(self) -> None: ...


class PlainTask:
    """A task that has nothing to report if it hangs."""

    def __init__(self, run: Callable[[float], bool]) -> None:
        self.run = run

    def on_hang(self) -> None:
        pass


class PollThread:
    """Runs its tasks in order at each time on the schedule. `on_bug` gets any exception that a task raises."""

    def __init__(self, tasks: list[Task], schedule: PollSchedule, on_bug: Callable[[Exception], None]) -> None:
        self._tasks, self._schedule, self._on_bug = tasks, schedule, on_bug
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._round = list(tasks)
        self._round_is_last = self._is_finishing = False
        self._stuck: list[Task] = []
        self._current: tuple[Task, float] | None = None
        self._thread_token: object = None
        self.finished = threading.Event()
        self._start_thread()

    def supervise(self, patience: float) -> None:
        """If a task has run for over `patience` seconds, a new thread runs the others until it returns."""
        with self._lock:
            if self._current is None or time.monotonic() - self._current[1] < patience:
                return
            hung = [self._current[0]]
            self._stuck += hung
            self._current = self._thread_token = None
            if len(self._stuck) < _MOST_STUCK_THREADS:
                self._start_thread()
            else:
                hung = list(self._tasks)
                self.finished.set()
        for task in hung:
            task.on_hang()

    def finish(self) -> None:
        """Asks for one last round; `finished` is set after it."""
        self._is_finishing = True
        self._wake.set()

    def poll_now(self) -> None:
        self._wake.set()

    @property
    def is_over(self) -> bool:
        """Whether it has finished, and has left no thread behind in the driver."""
        return self.finished.is_set() and not self._stuck

    def _start_thread(self) -> None:
        self._thread_token = token = object()
        threading.Thread(target=self._work, args=(token,), daemon=True).start()

    def _work(self, token: object) -> None:
        while True:
            period = self._schedule.period()
            with self._schedule.turn():
                while self._round:
                    if not self._run(self._round.pop(0), period, token):
                        return
            if self._round_is_last or not self._tasks:
                self.finished.set()
                return
            if not self._is_finishing and self._wake.wait(self._schedule.seconds_to_next()):
                self._wake.clear()
            self._round_is_last = self._is_finishing
            with self._lock:
                self._round = [task for task in self._tasks if task not in self._stuck]

    def _run(self, task: Task, period: float, token: object) -> bool:
        """Runs one task. Returns False if it took so long that this thread has been replaced."""
        self._current = (task, time.monotonic())
        try:
            again = task.run(period)
        except Exception as error:
            self._on_bug(error)
            again = False
        with self._lock:
            if not again:
                self._tasks.remove(task)
            if self._thread_token is token:
                self._current = None
                return True
            self._stuck.remove(task)
            if self._thread_token is None:  # too many threads were stuck for a new one to be started
                self.finished.clear()
                self._start_thread()
            return False
