"""Delivers a node's finished records now."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.node.courier.delivery import Delivery
from slurm_gpustats.node.courier.orphans import OrphanCollector
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.record_file import NewerRecordError
from slurm_gpustats.node.spool.run_files import list_run_files
from slurm_gpustats.node.spool.wake_fifo import wake
from slurm_gpustats.syslog import Syslog


class Flushed(NamedTuple):
    delivered: int
    set_aside: int


def open_spool(settings: Settings) -> Spool:
    """The spool, created if it is missing. Raises InputError if this user cannot use it."""
    spool = Spool(settings.spool, settings.spool_limit_mib)
    try:
        spool.create()
        os.listdir(spool.outbox)
    except OSError as error:
        raise InputError(f"cannot use the spool {spool.path}: {error.strerror}; run this as root") from None
    return spool


def flush(settings: Settings, timeout: float) -> Flushed:
    """Delivers all that the spool holds, waiting for samplers that are finishing.

    Raises UnreachableError on timeout.
    """
    spool, log, deadline = open_spool(settings), Syslog("flush: "), time.monotonic() + timeout
    delivery = Delivery(spool, log, timeout)  # no signal ends SQLite's wait for a lock
    orphans = OrphanCollector(spool, settings.sampler.slurm_check_seconds, log, hung_seconds=min(5.0, timeout / 2))
    while True:
        running, ending = _look_at_runs(spool, orphans)
        try:
            delivery.send(settings, running, with_card_hours=True, deadline=deadline)
            if not ending and not delivery.waiting():
                break
            trouble = "a sampler has not finished"
        except UnreachableError as error:
            trouble = str(error)
        if time.monotonic() + 0.2 >= deadline:
            raise UnreachableError(f"{len(delivery.waiting()) + ending} records wait in the spool: {trouble}")
        time.sleep(0.1)
    wake(spool.courier_fifo)  # a courier that is waiting to retry may have nothing left to do, and can exit
    for path, why in delivery.too_new.items():
        raise InputError(f"left {path} as it is: {why}")
    return Flushed(delivery.delivered, delivery.set_aside)


def _look_at_runs(spool: Spool, orphans: OrphanCollector) -> tuple[list[NodeRecord], int]:
    """The running jobs' records, and how many jobs are over but not yet in the outbox."""
    running, ending = [], 0
    for files in list_run_files(spool.live):
        with suppress(NewerRecordError, OSError):
            record = orphans.current_record(files)
            if files.made_at() is not None and (files.stopped_at() is not None or files.from_epilog_alone):
                ending += 1
            elif record:
                running.append(record)
    return running, ending
