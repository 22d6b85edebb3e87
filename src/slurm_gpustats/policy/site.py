"""What a pass of the policy works with. The demo and the tests put simulated parts in their place."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.policy.mailer import Mailer
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.control import Controller
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.store.questions import QuestionBoard


class Site(NamedTuple):
    settings: Settings
    cluster: str
    controller: Controller
    runs: Callable[[RunQuery], list[RecordedRun]]
    log: ActionLog
    board: QuestionBoard
    mailer: Mailer
    clock: Callable[[], float] = time.time
    stopwatch: Callable[[], float] = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    """Seconds that no step of the clock disturbs, and that go on while the machine sleeps."""
    sleep: Callable[[float], None] = time.sleep
