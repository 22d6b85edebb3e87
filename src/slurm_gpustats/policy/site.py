"""What a pass of the policy works with. The demo and the tests put simulated parts in their place."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.policy.mailer import Mailer, site_mail
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.control import Controller, controllers_cluster
from slurm_gpustats.store.actions import ActionLog
from slurm_gpustats.store.locations import open_for_writing
from slurm_gpustats.store.questions import QuestionBoard
from slurm_gpustats.store.reader import Reader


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


@contextmanager
def real_site(settings: Settings) -> Iterator[Site]:
    """Opens the site's database for writing, beside the real Slurm and the real mail program."""
    database, cluster = open_for_writing(settings), controllers_cluster()
    with database.connect() as connection:
        log, board = ActionLog(connection, cluster), QuestionBoard(connection, cluster)
        yield Site(settings, cluster, Controller(), Reader(database).runs, log, board, Mailer(site_mail(settings.mail)))
