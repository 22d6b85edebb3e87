"""Writes a node's inventory and its cards' hourly sums."""

import json
from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from slurm_gpustats.batches import batches
from slurm_gpustats.model.cards import CardHour, CardRecord
from slurm_gpustats.store.rows import clipped
from slurm_gpustats.store.schema import card_hours, cards
from slurm_gpustats.store.writer import lock


def deliver_cards(connection: sa.Connection, record: CardRecord) -> None:
    """Stores a node's card-hours file. An older copy of it, delivered late, changes nothing."""
    uuids = sorted({card.uuid for card in record.cards} | {each.uuid for each in record.hours})
    if not uuids:
        return
    with connection.begin():
        lock(connection, uuids[0])
        known = sa.select(cards.c.uuid, cards.c.seen, cards.c.first_seen).where(cards.c.uuid.in_(uuids))
        stored = {uuid: (seen, first_seen) for uuid, seen, first_seen in connection.execute(known)}
        if newer := [card for card in record.cards if card.seen > stored.get(card.uuid, (0,))[0] + 1e-5]:
            connection.execute(cards.delete().where(cards.c.uuid.in_([card.uuid for card in newer])))
            first_hour = min((each.hour for each in record.hours), default=newer[0].seen)
            newer = [card._replace(first_seen=stored.get(card.uuid, (0, 0))[1] or first_hour) for card in newer]
            values = [{name: clipped(value) for name, value in card._asdict().items()} for card in newer]
            connection.execute(cards.insert(), [row | {"slices": json.dumps(row["slices"])} for row in values])
        if record.hours:
            _write_hours(connection, record.hours, uuids)


def _write_hours(connection: sa.Connection, hours: list[CardHour], uuids: list[str]) -> None:
    """Replaces the stored sums that have grown."""
    columns = card_hours.c
    progress = columns.held_seconds + columns.util_seconds + columns.power_seconds
    known = sa.select(columns.uuid, columns.hour, progress).where(columns.uuid.in_(uuids))
    stored = {
        (uuid, hour): seconds
        for batch in batches(sorted({each.hour for each in hours}))
        for uuid, hour, seconds in connection.execute(known.where(columns.hour.in_(batch)))
    }
    grown = {
        (uuid, hour): sums
        for uuid, hour, sums in hours
        if sums.held_seconds + sums.util_seconds + sums.power_seconds > stored.get((uuid, hour), 0) + 1e-6
    }
    for hour, keys in groupby(sorted(grown.keys() & stored.keys(), key=itemgetter(1)), itemgetter(1)):
        connection.execute(
            card_hours.delete().where(columns.hour == hour, columns.uuid.in_([uuid for uuid, _ in keys]))
        )
    if grown:
        values = [{"hour": hour, "uuid": uuid, **sums._asdict()} for (uuid, hour), sums in grown.items()]
        connection.execute(card_hours.insert(), values)
