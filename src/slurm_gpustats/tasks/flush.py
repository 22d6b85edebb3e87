"""Delivers a node's finished records now."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.core.errors import InputError, UnreachableError
from slurm_gpustats.core.records import NodeRecord
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.node.claim import list_claims
from slurm_gpustats.node.envelope import NewerRecordError
from slurm_gpustats.node.orphans import OrphanKeeper
from slurm_gpustats.node.spool import Spool, ring
from slurm_gpustats.node.syslog import Syslog
from slurm_gpustats.tasks.delivery import Delivery


class Flushed(NamedTuple):
    delivered: int
    set_aside: int


def open_spool(settings: Settings) -> Spool:
    spool = Spool(settings.spool, settings.spool_limit_mib)
    try:
        spool.create()
        os.listdir(spool.outbox)
    except OSError as error:
        raise InputError(f"cannot use the spool {spool.path}: {error.strerror}; run this as root") from None
    return spool


def flush(settings: Settings, timeout: float) -> Flushed:
    spool, log, deadline = open_spool(settings), Syslog("flush: "), time.monotonic() + timeout
    delivery = Delivery(spool, log, timeout)  # no signal ends SQLite's wait for a lock
    keeper = OrphanKeeper(spool, settings.sampler.slurm_check_seconds, log, hung_seconds=min(5.0, timeout / 2))
    while True:
        running, ending = _look_at_claims(spool, keeper)
        try:
            delivery.send(settings, running, with_ledgers=True, deadline=deadline)
            if not ending and not delivery.waiting():
                break
            trouble = "a sampler has not finished"
        except UnreachableError as error:
            trouble = str(error)
        if time.monotonic() + 0.2 >= deadline:
            raise UnreachableError(f"{len(delivery.waiting()) + ending} records wait in the spool: {trouble}")
        time.sleep(0.1)
    ring(spool.courier_bell)  # it may be waiting out a failure, and can leave now
    for path, why in delivery.too_new.items():
        raise InputError(f"left {path} as it is: {why}")
    return Flushed(delivery.delivered, delivery.set_aside)


def _look_at_claims(spool: Spool, keeper: OrphanKeeper) -> tuple[list[NodeRecord], int]:
    """The running jobs' records, and how many jobs are over but not yet in the outbox."""
    running, ending = [], 0
    for claim in list_claims(spool.live):
        with suppress(NewerRecordError, OSError):
            record = keeper.current_record(claim)
            if claim.made_at() is not None and (claim.stopped_at() is not None or claim.from_epilog_alone):
                ending += 1
            elif record:
                running.append(record)
    return running, ending
