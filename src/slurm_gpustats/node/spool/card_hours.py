"""The card-hours file: a node's inventory and its cards' hourly sums.

All the node's samplers add to this one file. It remembers which intervals it has counted, so no second counts twice.
"""

import os
import time
from typing import NamedTuple

from slurm_gpustats.codec import DecodeError
from slurm_gpustats.gpu.device import Identity
from slurm_gpustats.model.cards import Card, CardHour, CardRecord, CardSums
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.locks import wait_for_lock
from slurm_gpustats.node.spool.record_file import RecordKind, pack, read_file, write_file
from slurm_gpustats.stats.intervals import Intervals, uncovered

HOUR = 3600.0
_OPEN_SECONDS = 2 * HOUR
_CURRENT_SECONDS = 150.0
_LOCK_SECONDS = 0.5


class Contribution(NamedTuple):
    """What was measured on one card or slice from `start` to `end`."""

    device: Identity
    start: float
    end: float
    sums: CardSums
    released: bool = False
    """The job has ended, so this says nothing about the card's present state."""


class Latest(NamedTuple):
    """A channel's most recent contribution, from which the card's present state is shown."""

    card_uuid: str
    end: float
    seconds: float
    sums: CardSums


class CardHours(NamedTuple):
    """The content of the card-hours file. `covered` and `latest` are kept by channel: see `_channels`."""

    cards: dict[str, Card] = {}
    hours: list[CardHour] = []
    covered: dict[str, Intervals] = {}
    """The intervals that have been counted."""
    latest: dict[str, Latest] = {}

    def record(self) -> CardRecord:
        """The cards, with their latest readings, and the hours, as the database takes them."""
        return CardRecord([self._with_readings(card) for card in self.cards.values()], self.hours)

    def plus(self, inventory: list[Card], contributions: list[Contribution]) -> "CardHours":
        """A copy with these cards and contributions added. Time that has been counted already is skipped."""
        hours = {(each.uuid, each.hour): each.sums for each in self.hours}
        covered, latest = dict(self.covered), dict(self.latest)
        for device, start, end, sums, released in contributions:
            if end <= start:
                continue
            for channel, part in _channels(device, sums).items():
                if channel not in latest or latest[channel].end < end:
                    latest[channel] = Latest(device.card_uuid, end, end - start, CardSums() if released else part)
                for first, last in uncovered(covered.get(channel, []), start, end):
                    for hour in range(int(first // HOUR), int(last // HOUR) + 1):
                        key = (device.card_uuid, hour * HOUR)
                        seconds = min(last, (hour + 1) * HOUR) - max(first, hour * HOUR)
                        hours[key] = hours.get(key, CardSums()).plus(part, seconds / (end - start))
                covered[channel] = _union(covered.get(channel, []), start, end)
        cards = self.cards | {card.uuid: card for card in inventory}
        return CardHours(cards, [CardHour(*key, sums) for key, sums in hours.items()], covered, latest)

    def close_before(self, moment: float) -> tuple["CardHours", list[CardHour]]:
        """Drops everything that ended before `moment`. Returns what is left, and the hours that were dropped."""
        kept = CardHours(
            {uuid: card for uuid, card in self.cards.items() if card.seen >= moment},
            [each for each in self.hours if each.hour + HOUR >= moment],
            {key: [span for span in spans if span[1] >= moment] for key, spans in self.covered.items() if spans},
            {key: each for key, each in self.latest.items() if each.end >= moment},
        )
        return kept, [each for each in self.hours if each.hour + HOUR < moment]

    def _with_readings(self, card: Card) -> Card:
        own = [each for each in self.latest.values() if each.card_uuid == card.uuid]
        if not own:
            return card
        read_at, sums = max(each.end for each in own), CardSums()
        for each in own:
            if each.end > read_at - _CURRENT_SECONDS:
                sums = sums.plus(each.sums, 1 / each.seconds)
        return card._replace(
            read_at=read_at,
            held=min(1.0, sums.held_seconds),
            util_percent=sums.util_sum / sums.util_seconds if sums.util_seconds else None,
            memory_used_bytes=sums.memory_sum if sums.memory_seconds else None,
            power_watts=sums.energy_joules / sums.power_seconds if sums.power_seconds else None,
            temperature_celsius=sums.temperature_sum / sums.temperature_seconds if sums.temperature_seconds else None,
        )


_CARD_HOURS = RecordKind("Ledger", CardHours)  # its name in released files


def card_hours_path(spool: Spool, node: str) -> str:
    return os.path.join(spool.cards, f"{node}.json")


def read_card_hours(spool: Spool, path: str) -> CardHours:
    """Reads a card-hours file. A missing one reads as empty, and so does a damaged one, which is set aside."""
    try:
        return read_file(path, _CARD_HOURS)
    except FileNotFoundError:
        return CardHours()
    except DecodeError:
        spool.set_aside(path)
        return CardHours()


def add_card_hours(spool: Spool, node: str, inventory: list[Card], contributions: list[Contribution]) -> None:
    """Adds to the node's card-hours file, and moves old hours to the outbox.

    After an OSError nothing has been added.
    """
    path = card_hours_path(spool, node)
    lock = wait_for_lock(f"{path}.lock", _LOCK_SECONDS)
    try:
        card_hours = read_card_hours(spool, path).plus(inventory, contributions)
        card_hours, closed = card_hours.close_before(
            max((card.seen for card in inventory), default=0.0) - _OPEN_SECONDS
        )
        if closed:
            spool.post(f"cards.{node}.{time.time_ns()}", CardRecord([], closed))
        write_file(path, pack(_CARD_HOURS, card_hours))
    finally:
        os.close(lock)


def _channels(device: Identity, sums: CardSums) -> dict[str, CardSums]:
    """Splits a device's sums into two channels, whose time is tracked apart: the device's own and its card's.

    Each slice adds its own share of activity and memory. Power and temperature are the card's, and count once.
    """
    of_card = CardSums(
        power_seconds=sums.power_seconds,
        energy_joules=sums.energy_joules,
        temperature_seconds=sums.temperature_seconds,
        temperature_sum=sums.temperature_sum,
    )
    of_device = CardSums().plus(sums.plus(of_card, -1), device.fraction)
    of_device = of_device._replace(memory_sum=sums.memory_sum * device.instance_share)
    return {device.uuid: of_device, f"{device.card_uuid} draw": of_card}


def _union(covered: Intervals, start: float, end: float) -> Intervals:
    merged: Intervals = []
    for first, last in sorted([*covered, (start, end)]):
        if merged and first <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
