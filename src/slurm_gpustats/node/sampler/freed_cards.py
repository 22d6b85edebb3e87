"""The cards whose jobs have just ended. A later Epilog script may be resetting them, so no listing opens them.

A sampler that ends leaves a file for each of its cards, which says what the card is. Each listing holds a shared lock,
and the ending sampler waits for that lock. So once our Epilog returns, no process of ours is attached to those cards.

A second file has Slurm's numbers for that job's GPUs. A job that is given one of them starts after all those Epilogs.
"""

import fcntl
import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import NamedTuple

from slurm_gpustats.codec import DecodeError
from slurm_gpustats.node.sampler.card_listing import CardListing
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.locks import wait_for_lock
from slurm_gpustats.node.spool.record_file import NewerRecordError, RecordKind, pack, read_file, write_file


class _FreedSlots(NamedTuple):
    labels: list[str]


_FREED_CARD = RecordKind("FreedCard", CardListing)
_FREED_SLOTS = RecordKind("FreedSlots", _FreedSlots)
_EPILOG_SECONDS = 300.0
_LISTING_SECONDS = 0.5


class FreedCards:
    def __init__(self, spool: Spool, node: str, slots: Collection[str] = ()) -> None:
        """`slots` has Slurm's numbers for the GPUs of our own job."""
        self._folder, self._node, self._slots = spool.freed, node, set(slots)
        self._lock_path = os.path.join(spool.path, "listing.lock")

    @contextmanager
    def while_listing(self) -> Iterator[list[CardListing]]:
        """Holds the shared lock during a listing, and yields the cards that the listing must leave alone."""
        with ExitStack() as stack:
            with suppress(OSError):
                fcntl.flock(stack.enter_context(open(self._lock_path, "ab")), fcntl.LOCK_SH)
            yield self._recent()

    def announce(self, cards: list[CardListing]) -> None:
        """Marks the cards as freed, and waits briefly for any listing that is under way."""
        with suppress(OSError):
            for card in cards:
                path = self._path(card)
                write_file(f"{path}.slots", pack(_FREED_SLOTS, _FreedSlots(sorted(self._slots))), durable=False)
                write_file(path, pack(_FREED_CARD, card), durable=False)
            os.close(wait_for_lock(self._lock_path, _LISTING_SECONDS))

    def is_handed_on(self, card: CardListing) -> bool:
        """Whether Slurm has given our job a GPU of the job that freed this card, so that no reset is to come."""
        try:
            return not self._slots.isdisjoint(read_file(f"{self._path(card)}.slots", _FREED_SLOTS).labels)
        except (OSError, DecodeError, NewerRecordError):
            return False

    def _path(self, card: CardListing) -> str:
        return os.path.join(self._folder, f"{self._node}.{card.card_index}")

    def _recent(self) -> list[CardListing]:
        # A card's index can change at a reboot.
        longest = min(_EPILOG_SECONDS, time.clock_gettime(time.CLOCK_BOOTTIME))
        cards = []
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(OSError, DecodeError, NewerRecordError):
                    if (
                        entry.name.rpartition(".")[0] == self._node
                        and abs(time.time() - entry.stat().st_mtime) < longest
                    ):
                        cards.append(read_file(entry.path, _FREED_CARD))
        return cards


def while_listing(freed: FreedCards | None) -> AbstractContextManager[list[CardListing]]:
    """As `FreedCards.while_listing`, but also for a user sampler, which cannot enter the spool and passes None."""
    return freed.while_listing() if freed else nullcontext([])
