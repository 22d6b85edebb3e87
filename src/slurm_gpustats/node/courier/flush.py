"""Delivers a node's finished records now."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.courier.delivery import Delivery, backoff
from slurm_gpustats.node.courier.orphans import OrphanCollector
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.record_file import NewerRecordError
from slurm_gpustats.node.spool.run_files import list_run_files
from slurm_gpustats.node.spool.wake_fifo import wake
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.syslog import Syslog

_LEAST_TRY_SECONDS = 0.5  # a shorter try would end in a timeout, which hides the cause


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


def flush(settings: Settings, timeout: float, resend: bool = False) -> Flushed:
    """Delivers all that the node holds, waiting for samplers that are finishing. Raises UnreachableError on timeout.

    With `resend`, that includes the delivered records which it has kept.
    """
    deadline, spare = time.monotonic() + timeout, Spool(settings.spool, settings.spool_limit_mib).spare
    counts = []
    for path in [spare.path] * os.path.isdir(spare.path) + [settings.spool]:
        spool = open_spool(settings._replace(spool=path))
        if resend:
            spool.resend()
        counts.append(_flush(spool, settings, deadline))
    return Flushed(*map(sum, zip(*counts, strict=True)))


def _flush(spool: Spool, settings: Settings, deadline: float) -> Flushed:
    log, timeout, failures = Syslog("flush: "), max(0.1, deadline - time.monotonic()), 0
    delivery = Delivery(spool, log, timeout)  # no signal ends SQLite's wait for a lock
    orphans = OrphanCollector(spool, settings.sampler.slurm_check_seconds, log, hung_seconds=min(5.0, timeout / 2))
    while True:
        running, ending = _look_at_runs(spool, orphans)
        try:
            # What is running needs to be sent only once, however long a sampler takes to finish.
            delivery.send(settings, [] if ending else running, with_card_hours=True, deadline=deadline)
            if not ending and not delivery.waiting():
                break
            trouble, failures = "a sampler has not finished", 0
        except UnreachableError as error:
            trouble, failures = str(error), failures + 1
        pause = backoff(failures - 1) if failures else 0.1
        if time.monotonic() + pause + (_LEAST_TRY_SECONDS if failures else 0.1) >= deadline:
            waiting = len(delivery.waiting()) + ending
            raise UnreachableError(f"{waiting} records wait in the spool: {trouble}" if waiting else trouble)
        time.sleep(pause)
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
