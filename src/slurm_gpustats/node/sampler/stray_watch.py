"""Looks for the job's processes on GPUs other than its own, for as long as one of its own has had no process."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.gpu.device import Identity
from slurm_gpustats.gpu.drivers import vendor_rules
from slurm_gpustats.node.sampler.card_listing import CardLister, CardListing, Request
from slurm_gpustats.node.sampler.freed_cards import FreedCards, while_listing
from slurm_gpustats.node.sampler.meter import OwnerOf
from slurm_gpustats.slurm.cgroups import Owner, process_name

# Each look attaches to the other jobs' cards for a moment, so the looks soon grow rare.
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 300.0
_LOOK_SECONDS = 10


class Sighting(NamedTuple):
    """One of the job's processes, on a GPU that is not being measured."""

    device: Identity
    pid: int
    has_other_job: bool


class StrayWatch:
    def __init__(self, freed: FreedCards | None, owner_of: OwnerOf, on_sighting: Callable[[], None]) -> None:
        self._freed, self._owner_of, self._on_sighting = freed, owner_of, on_sighting
        self._lister = CardLister(lambda driver: None, self._on_card)
        self._stopped = threading.Event()
        self._own_uuids: set[str] = set()
        self._may_be_ours = False
        self.sightings: dict[str, Sighting] = {}
        """The latest on each GPU, by its UUID."""

    def start(self, own_uuids: set[str], skip: list[int], is_needed: Callable[[], bool], may_be_ours: bool) -> None:
        """Looks in the background while `is_needed`. `skip` has the indexes of the cards to leave out.

        With `may_be_ours`, the job's real GPU may be among the others, and so may be one that has just been freed.
        """
        self._own_uuids, self._may_be_ours = own_uuids, may_be_ours
        threading.Thread(target=self._watch, args=(skip, is_needed), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._lister.stop()

    def _watch(self, skip: list[int], is_needed: Callable[[], bool]) -> None:
        waited, pause = 0.0, _FIRST_PAUSE_SECONDS
        while not self._stopped.wait(pause) and is_needed():
            with while_listing(self._freed) as freed_cards:
                freed = [card.card_index for card in self._still_free(freed_cards)]
                self._lister.run(Request(skip + freed, with_processes=True, seconds=_LOOK_SECONDS))
            waited += pause
            pause = min(2 * waited, _LONGEST_PAUSE_SECONDS)

    def _still_free(self, cards: list[CardListing]) -> list[CardListing]:
        """Leaves out the cards that are past their reset, and those that the job itself has open."""
        if not (self._freed and self._may_be_ours):
            return cards
        cards = [card for card in cards if not self._freed.is_handed_on(card)]
        paths = self._jobs_open_files() if cards else set()
        return [card for card in cards if not any(vendor_rules().opens_card(path, card.devices[0]) for path in paths)]

    def _jobs_open_files(self) -> set[str]:
        paths = set()
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if self._owner_of(int(pid)) is Owner.THIS_JOB:
                    for descriptor in os.listdir(f"/proc/{pid}/fd"):
                        with suppress(OSError):
                            paths.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        return paths

    def _on_card(self, card: CardListing) -> None:
        for device in card.devices:
            pids = [] if device.uuid in self._own_uuids else card.pids.get(device.uuid, [])
            owners = {self._owner_of(pid): pid for pid in pids if process_name(pid) != vendor_rules().SERVER_PROCESS}
            if Owner.THIS_JOB in owners:
                sighting = Sighting(device, owners[Owner.THIS_JOB], Owner.OTHER_JOB in owners)
                self.sightings = self.sightings | {device.uuid: sighting}  # a new one, since another thread reads it
                self._on_sighting()
