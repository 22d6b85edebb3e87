"""The reports on cards give the same figures from the days that sync has kept as from the hours themselves."""

import random
import time

from pytest import approx

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.cards import Card, CardHour, CardRecord, CardSums
from slurm_gpustats.store.card_days import keep_card_days
from slurm_gpustats.store.card_writer import deliver_cards
from support.measuring import node_record

HOUR, DAY = 3600, 86400


def flat(value, path=""):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    if items is None:
        return {path: value}
    return {key: each for name, item in items for key, each in flat(item, f"{path}.{name}").items()}


def test_kept_days_change_no_figure_and_a_late_delivery_still_counts(cli, store):
    cli.use(store)
    chance, today = random.Random(1), time.time() // DAY * DAY
    cards = [Card(f"c{n}", f"n{n // 2}", "other" if n == 4 else "test", n % 2, seen=today) for n in range(5)]

    def deliver(hours):
        sums = [
            CardHour(card.uuid, hour, CardSums(*(chance.choice((0, 900, 3000)) for _ in range(11))))
            for card in cards
            for hour in hours
        ]
        with store.database.connect() as connection:
            deliver_cards(connection, CardRecord(cards, sums))

    def keep():
        with store.database.connect() as connection:
            keep_card_days(connection, 60)

    def reports():
        windows = [(today - 70 * DAY, today), (today - 5.3 * DAY, today - 1.6 * DAY)]
        return flat(
            [
                cli("report", *name.split(), f"-Suts{start:.0f}", f"-Euts{end:.0f}", "--json").json["rows"]
                for name in ("nodes", "cluster", "cluster -Nn1", "cluster -Mother", "health", "health -Nn1")
                for start, end in windows
            ]
        )

    deliver(today - hours * HOUR for hours in (*range(2, 160, 3), *range(160, 1600, 50)))
    for days in (1, 2, 3, 5, 20, 35):
        hot = [Load(HOUR, 90, 8, heat_slowdown=40 + days % 7)]
        store.deliver(node_record(days, start=today - days * DAY, seconds=HOUR, loads=(90, hot, 90)))
    from_hours = reports()
    keep()
    assert (
        store.sql("SELECT MAX(days) FROM kept_card_periods")[0][0] == 32,
        any("slower" in key and its for key, its in from_hours.items()),
    ) == (
        True,
        True,
    )
    assert reports() == approx(from_hours)
    deliver([today - 33 * DAY + 3 * HOUR])
    late = reports()
    store.sql("DELETE FROM kept_card_periods")
    assert (late != approx(from_hours), reports()) == (True, approx(late))
