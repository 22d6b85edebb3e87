"""Rows of the reports on nodes and clusters, from the cards' hourly sums. Cards that no job holds count too."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

from slurm_gpustats.model.cards import Card, CardSums
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.queries import CardReport, GpuFault
from slurm_gpustats.slurm.hostlist import natural_order

Row = dict[str, Any]
_FRESH_SECONDS = 600.0  # twice the inventory timer's interval
_RETIRED_SECONDS = 30 * 86400.0


def present_cards(cards: list[Card], start: float) -> list[Card]:
    """Leaves out those that had long been gone by this time."""
    return [card for card in cards if card.seen > start - _RETIRED_SECONDS]


def card_states(cards: list[Card], health: list[Row], now: float, idle_percent: float) -> list[Row]:
    """Each card is faulty, silent, free, busy, idle (though held), or held with its use unknown."""
    problems = {row["uuid"]: "; ".join(row["problems"]) for row in health if row["health"] == "failure"}
    rows = []
    for card in sorted(cards, key=lambda card: (natural_order(card.node), card.minor or 0)):
        is_fresh = now - (card.read_at or 0) < _FRESH_SECONDS
        util = card.util_percent if is_fresh else None
        states = {
            "faulty": card.uuid in problems,
            "silent": now - card.seen >= _FRESH_SECONDS,
            "free": not (is_fresh and card.held),
            "held": util is None,
            "idle": (util or 0.0) < idle_percent,
            "busy": True,
        }
        state = next(state for state, holds in states.items() if holds)
        row = {"node": card.node, "uuid": card.uuid, "model": card.model, "state": state, "gpu_util_percent": util}
        rows.append(row | {"problem": problems.get(card.uuid)})
    return rows


class CardFigures:
    """Sums up the cards' hours between `start` and `end`, by cluster or by node."""

    def __init__(self, report: CardReport, faults: list[GpuFault], start: float, end: float, now: float) -> None:
        self._start, self._end, self._now = start, end, now
        self._cards = present_cards(report.cards, start)
        self._hours: dict[str, dict[float, CardSums]] = {}
        for uuid, hour, sums in report.hours:
            self._hours.setdefault(uuid, {})[hour] = sums
        self._xids: dict[str | None, Counter[str]] = {}
        for fault in faults:
            counts = {code: count.times for code, count in (fault.figures.xids or {}).items()}
            self._xids.setdefault(fault.card_uuid, Counter()).update(counts)

    def cluster_rows(self) -> list[Row]:
        return [
            {"cluster": cluster, "nodes": len({card.node for card in cards}), **self._figures(cards)}
            | {"hours": self._hourly(cards)}
            for cluster, cards in self._grouped(lambda card: card.cluster).items()
        ]

    def node_rows(self) -> list[Row]:
        rows = []
        for (cluster, node), cards in self._grouped(lambda card: (card.cluster, card.node)).items():
            row = {"cluster": cluster, "node": node, "mode": _distinct(card.mode for card in cards)}
            row |= {
                "model": _distinct(card.model for card in cards),
                "driver": _distinct(card.driver for card in cards),
            }
            each = [{"uuid": card.uuid, "minor": card.minor, **self._figures([card])} for card in cards]
            rows.append(row | self._figures(cards) | {"cards": each})
        return rows

    def _grouped(self, key: Callable[[Card], Any]) -> dict[Any, list[Card]]:
        groups: dict[Any, list[Card]] = {}
        for card in sorted(
            self._cards, key=lambda card: (card.cluster or "", len(card.node), card.node, card.minor or 0)
        ):
            groups.setdefault(key(card), []).append(card)
        return groups

    def _figures(self, cards: list[Card]) -> Row:
        by_hour = self._by_hour(cards)
        total = reduce(CardSums.plus, by_hour.values(), CardSums())
        fresh = [card for card in cards if card.read_at and self._now - card.read_at < _FRESH_SECONDS]
        memory = sum(card.memory_bytes or 0 for card in cards)
        capacity = sum(map(self._seconds_present, cards))

        def gauge(mean_of: Callable[[CardSums], float | None], current: list[float | None]) -> Row:
            hourly = [mean for mean in map(mean_of, by_hour.values()) if mean is not None]
            known = [value for value in current if value is not None]
            figures = {"min": min(hourly, default=None), "mean": mean_of(total), "max": max(hourly, default=None)}
            return figures | {"current": sum(known) / len(known) if known else None}

        held_memory = sum(card.held * (card.memory_bytes or 0) for card in fresh if self._now - card.seen < 150)
        return {
            "gpus": len(cards),
            "physical_gpus": sum(card.mode != GpuMode.VGPU for card in cards),
            "vgpus": sum(card.mode == GpuMode.VGPU for card in cards),
            "mig_instances": sum(len(card.slices) for card in cards),
            "memory_total_bytes": memory or None,
            "memory_allocated_percent": 100 * held_memory / memory if memory else None,
            "held_gpu_hours": total.held_seconds / 3600,
            "held_percent": _ratio(100 * total.held_seconds, capacity),
            "coverage": _ratio(total.util_seconds, capacity),
            "gpu_util_percent": gauge(_util, [card.util_percent for card in fresh]),
            "memory_used_bytes": gauge(_memory, [card.memory_used_bytes for card in fresh]),
            "power_watts": gauge(_power, [card.power_watts for card in fresh]),
            "temperature_celsius": gauge(_temperature, [card.temperature_celsius for card in fresh]),
            "bandwidth_util_percent": _ratio(total.dram_sum, total.dram_seconds),
            "energy_kwh": total.energy_joules / 3.6e6 if total.power_seconds else None,
            "xids": dict(sum((self._xids.get(card.uuid, Counter()) for card in cards), Counter[str]())),
            "busy_percent": _ratio(total.util_sum, capacity) if total.util_seconds else None,
        }

    def _seconds_present(self, card: Card) -> float:
        """The part of the window since the card was first seen, or since its first hour if that is earlier."""
        since = min([card.first_seen or self._start, *self._hours.get(card.uuid, ())])
        return max(0.0, min(self._end, self._now) - max(self._start, since))

    def _by_hour(self, cards: list[Card]) -> dict[float, CardSums]:
        by_hour: dict[float, CardSums] = {}
        for card in cards:
            for hour, sums in self._hours.get(card.uuid, {}).items():
                by_hour[hour] = by_hour[hour].plus(sums) if hour in by_hour else sums
        return by_hour

    def _hourly(self, cards: list[Card]) -> list[Row]:
        return [
            {"hour": hour, "gpu_util_percent": _util(sums), "memory_used_bytes": _memory(sums)}
            | {"held_gpus": sums.held_seconds / seconds}
            | {"busy_gpus": sums.util_sum / 100 / seconds if sums.util_seconds else None}
            for hour, sums in sorted(self._by_hour(cards).items())
            for seconds in [max(1.0, min(hour + 3600, self._end, self._now) - max(hour, self._start))]
        ]


def _ratio(amount: float, base: float) -> float | None:
    return amount / base if base > 0 else None


def _util(sums: CardSums) -> float | None:
    return _ratio(sums.util_sum, sums.util_seconds)


def _memory(sums: CardSums) -> float | None:
    return _ratio(sums.memory_sum, sums.memory_seconds)


def _power(sums: CardSums) -> float | None:
    return _ratio(sums.energy_joules, sums.power_seconds)


def _temperature(sums: CardSums) -> float | None:
    return _ratio(sums.temperature_sum, sums.temperature_seconds)


def _distinct(values: Any) -> str | None:
    """Joins the distinct values with commas, or returns None if there are none."""
    return ",".join(sorted(set(filter(None, values)))) or None
