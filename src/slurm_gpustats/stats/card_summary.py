"""Reduces cards' hourly sums to summaries, and merges those."""

from collections.abc import Iterable, Sequence

from slurm_gpustats.model.card_summary import GAUGES, CardReport, Summary
from slurm_gpustats.model.cards import Card, CardHour, CardSums


def card_report(cards: list[Card], hours: Iterable[CardHour]) -> CardReport:
    """Summarises these cards' hours. Those of other cards are left out."""
    places = {card.uuid: (card.cluster, card.node) for card in cards}
    of_cards: dict[str, dict[float, CardSums]] = {}
    of_nodes: dict[tuple[str | None, str], dict[float, list[CardSums]]] = {}
    for uuid, hour, sums in hours:
        if uuid in places:
            of_cards.setdefault(uuid, {})[hour] = sums
            of_nodes.setdefault(places[uuid], {}).setdefault(hour, []).append(sums)
    node_hours = {place: {hour: added(parts) for hour, parts in its.items()} for place, its in of_nodes.items()}
    of_clusters: dict[tuple[str | None, float], list[CardSums]] = {}
    for (cluster, _), its in node_hours.items():
        for hour, sums in its.items():
            of_clusters.setdefault((cluster, hour), []).append(sums)
    return CardReport(
        cards,
        [(places[uuid][0], uuid, summary_of(its)) for uuid, its in of_cards.items()],
        [(*place, summary_of(its)) for place, its in node_hours.items()],
        [(*key, added(parts)) for key, parts in of_clusters.items()],
    )


def added(parts: Iterable[CardSums]) -> CardSums:
    return CardSums(*map(sum, zip(*parts, strict=True)))


def summary_of(by_hour: dict[float, CardSums]) -> Summary:
    if not by_hour:
        return Summary()
    columns = dict(zip(CardSums._fields, zip(*by_hour.values(), strict=True), strict=True))
    means = [
        [amount / seconds for amount, seconds in zip(columns[total], columns[time], strict=True) if seconds > 0]
        for total, time in GAUGES.values()
    ]
    lows, highs = ([extreme(each) if each else None for each in means] for extreme in (min, max))
    return Summary(CardSums(*map(sum, columns.values())), lows, highs, min(by_hour))


def merged(parts: Sequence[Summary]) -> Summary:
    """Merges summaries of one card or node, each of different hours, into one."""
    if len(parts) < 2:
        return parts[0] if parts else Summary()
    return Summary(
        added(part.sums for part in parts),
        [min(_known(values), default=None) for values in zip(*(part.lows for part in parts), strict=True)],
        [max(_known(values), default=None) for values in zip(*(part.highs for part in parts), strict=True)],
        min(_known(part.first_hour for part in parts), default=None),
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
