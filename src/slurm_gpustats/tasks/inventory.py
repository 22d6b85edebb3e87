"""Records a node's cards, and takes a reading of those that no job holds."""

import os
import time

from slurm_gpustats.core.errors import InputError, UnreachableError
from slurm_gpustats.core.records import Card, CardSums
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.node.claim import held_devices
from slurm_gpustats.node.clock import RunClock
from slurm_gpustats.node.envelope import NewerRecordError
from slurm_gpustats.node.freed_cards import FreedCards
from slurm_gpustats.node.ledger import Contribution, add_to_ledger, ledger_path, read_ledger
from slurm_gpustats.node.session import Session, Subject
from slurm_gpustats.node.survey import Found, Survey
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.slurm.hook_environment import Slot
from slurm_gpustats.tasks.flush import open_spool

_READING_SECONDS = 1.0
_DRIVER_SECONDS = 20.0
_LONGEST_REACH_SECONDS = 900.0  # a reading stands for the time since the last, but no longer than this


def take_inventory(settings: Settings, node: str) -> list[Card]:
    spool = open_spool(settings)
    held = held_devices(spool)

    def unheld(survey: Survey) -> list[tuple[Slot, Found]]:
        devices = [device for device in survey.devices() if device.identity.uuid not in held]
        devices = [device for device in devices if device.identity.card_index not in survey.skipped]
        return [(Slot(device.identity.uuid, device.identity.uuid), device) for device in devices]

    quiet = settings._replace(sampler=settings.sampler._replace(dcgm=False, pcie_polling=False))
    session = Session(
        Subject(node, unheld, freed=FreedCards(spool, node)), quiet, RunClock(), lambda slot, reason: None
    )
    session.survey.done.wait(_DRIVER_SECONDS)
    if failure := session.survey.failure:
        session.survey.stop_listing()
        raise UnreachableError(f"cannot list this node's GPUs: {failure.message}; check with nvidia-smi")
    session.wait_until_open(_DRIVER_SECONDS)
    time.sleep(_READING_SECONDS)
    session.finish()

    now, cluster = time.time(), settings.cluster or os.environ.get("SLURM_CLUSTER_NAME") or local_cluster()
    cards = session.survey.inventory(cluster, node, now)
    try:
        covered = read_ledger(spool, ledger_path(spool, node)).covered
        contributions = []
        for meter in session.meters.values():
            identity, sums = meter.device.identity, meter.sums()
            last = max((end for _, end in covered.get(identity.uuid, [])), default=now - _READING_SECONDS)
            start = max(last, now - _LONGEST_REACH_SECONDS)
            stretched = CardSums().plus(sums, (now - start) / sums.held_seconds)._replace(held_seconds=0.0)
            contributions.append(Contribution(identity, start, now, stretched))
        add_to_ledger(spool, node, cards, contributions)
    except (OSError, NewerRecordError) as error:
        raise InputError(f"cannot write to the spool {spool.path}: {error}") from None
    return cards
