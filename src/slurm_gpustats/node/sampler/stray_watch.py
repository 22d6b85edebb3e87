"""Looks for the job's processes on GPUs other than its own, for as long as one of its own has had no process."""

import threading
from collections.abc import Callable

from slurm_gpustats.node.sampler.card_listing import CardLister, CardListing, Request
from slurm_gpustats.node.sampler.freed_cards import FreedCards, while_listing

# Each look attaches to the other jobs' cards for a moment, so the looks soon grow rare.
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 300.0
_LOOK_SECONDS = 10


class StrayWatch:
    def __init__(self, freed: FreedCards | None, is_jobs_process: Callable[[int], bool]) -> None:
        self._freed, self._is_jobs_process = freed, is_jobs_process
        self._lister = CardLister(lambda driver: None, self._on_card)
        self._stopped = threading.Event()
        self._own_uuids: set[str] = set()
        self.uuids: frozenset[str] = frozenset()
        """The other GPUs on which the job's processes have been seen."""

    def start(self, own_uuids: set[str], skip: list[int], is_needed: Callable[[], bool]) -> None:
        """Looks in the background while `is_needed`. `skip` has the indexes of the cards to leave out."""
        self._own_uuids = own_uuids
        threading.Thread(target=self._watch, args=(skip, is_needed), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._lister.stop()

    def _watch(self, skip: list[int], is_needed: Callable[[], bool]) -> None:
        waited, pause = 0.0, _FIRST_PAUSE_SECONDS
        while not self._stopped.wait(pause) and is_needed():
            with while_listing(self._freed) as freed_cards:
                freed = [card.card_index for card in freed_cards]
                self._lister.run(Request(skip + freed, with_processes=True, seconds=_LOOK_SECONDS))
            waited += pause
            pause = min(2 * waited, _LONGEST_PAUSE_SECONDS)

    def _on_card(self, card: CardListing) -> None:
        for uuid, pids in card.pids.items():
            if uuid not in self._own_uuids and any(map(self._is_jobs_process, pids)):
                self.uuids |= {uuid}
