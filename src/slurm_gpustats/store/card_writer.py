"""Writes a node's inventory and its cards' hourly sums."""

import json

import sqlalchemy as sa

from slurm_gpustats.model.cards import CardRecord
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
        known = sa.select(cards.c.uuid, cards.c.seen).where(cards.c.uuid.in_(uuids))
        seen = {uuid: moment for uuid, moment in connection.execute(known)}  # noqa: C416
        if newer := [card for card in record.cards if card.seen > seen.get(card.uuid, 0) + 1e-5]:
            connection.execute(cards.delete().where(cards.c.uuid.in_([card.uuid for card in newer])))
            values = [{name: clipped(value) for name, value in card._asdict().items()} for card in newer]
            connection.execute(cards.insert(), [row | {"slices": json.dumps(row["slices"])} for row in values])
        for hour in sorted({each.hour for each in record.hours}):
            _write_hour(connection, record, hour, uuids)


def _write_hour(connection: sa.Connection, record: CardRecord, hour: float, uuids: list[str]) -> None:
    """Replaces the stored sums of one hour, for the cards whose sums have grown."""
    columns = card_hours.c
    progress = columns.held_seconds + columns.util_seconds + columns.power_seconds
    known = sa.select(columns.uuid, progress).where(columns.hour == hour, columns.uuid.in_(uuids))
    stored = {uuid: seconds for uuid, seconds in connection.execute(known)}  # noqa: C416
    grown = {
        uuid: sums
        for uuid, its_hour, sums in record.hours
        if its_hour == hour and sums.held_seconds + sums.util_seconds + sums.power_seconds > stored.get(uuid, 0) + 1e-6
    }
    if grown:
        connection.execute(card_hours.delete().where(columns.hour == hour, columns.uuid.in_(grown)))
        values = [{"hour": hour, "uuid": uuid, **sums._asdict()} for uuid, sums in grown.items()]
        connection.execute(card_hours.insert(), values)
