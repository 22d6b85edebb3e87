"""Notes when Slurm suspends and resumes the job. No hook runs for that, and sacct gives only the sum."""

import threading
import time
from collections.abc import Callable

from slurm_gpustats.node.sampler.clock import Clock
from slurm_gpustats.node.sampler.job_context import JobContext
from slurm_gpustats.slurm.liveness import slurm_says_suspended
from slurm_gpustats.slurm.step_tasks import first_tasks, is_stopped
from slurm_gpustats.stats.suspensions import Suspensions

_LOOK_SECONDS = 1.0
_MOST_SECONDS_BETWEEN_SEARCHES = 60.0
_ASK_AGAIN_SECONDS = 60.0


class SuspensionWatch:
    """Looks at one of the job's tasks each second. Slurm is asked only if that has stopped, which a user can do too."""

    def __init__(self, job: JobContext, clock: Clock) -> None:
        self._job, self._clock = job, clock
        self._tasks: list[int] = []
        self._stopped: set[int] = set()
        self._next_search = self._next_question = 0.0
        self.suspensions = Suspensions()

    def start(self, on_boundary: Callable[[], None]) -> None:
        threading.Thread(target=self._watch, args=(on_boundary,), daemon=True).start()

    def _watch(self, on_boundary: Callable[[], None]) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            if (is_suspended := self._is_suspended()) != self.suspensions.is_open:
                (self.suspensions.begin if is_suspended else self.suspensions.end)(self._clock.now())
                on_boundary()

    def _is_suspended(self) -> bool:
        now, before = self._clock.now(), self._stopped
        self._stopped = self._stopped_tasks(now)
        if self.suspensions.is_open and before <= self._stopped:
            return True
        if not self._stopped or (self._stopped == before and now < self._next_question):
            return False
        self._next_question = now + _ASK_AGAIN_SECONDS
        return slurm_says_suspended(self._job.info, self._job.environment)

    def _stopped_tasks(self, now: float) -> set[int]:
        if not self._tasks and now >= self._next_search:
            self._tasks = first_tasks(self._job.info.job_id)
            self._next_search = now + min(_MOST_SECONDS_BETWEEN_SEARCHES, now / 10)
        states = {pid: is_stopped(pid, self._job.cgroup_root) for pid in self._tasks}
        self._tasks = [pid for pid, state in states.items() if state is not None]
        return {pid for pid, state in states.items() if state}
