"""Cards' hourly sums over a window, reduced to what the reports on nodes and clusters need."""

from typing import NamedTuple

from slurm_gpustats.model.cards import Card, CardSums

GAUGES = {
    "gpu_util_percent": ("util_sum", "util_seconds"),
    "memory_used_bytes": ("memory_sum", "memory_seconds"),
    "power_watts": ("energy_joules", "power_seconds"),
    "temperature_celsius": ("temperature_sum", "temperature_seconds"),
}
"""The two fields of CardSums whose ratio is each gauge's mean."""


class Summary(NamedTuple):
    sums: CardSums = CardSums()
    lows: list[float | None] = [None] * len(GAUGES)
    highs: list[float | None] = [None] * len(GAUGES)
    """The extremes of each gauge's hourly means."""
    first_hour: float | None = None


class CardReport(NamedTuple):
    cards: list[Card]
    of_cards: list[tuple[str | None, str, Summary]] = []
    """By cluster and UUID."""
    of_nodes: list[tuple[str | None, str, Summary]] = []
    """By cluster and node."""
    hours: list[tuple[str | None, float, CardSums]] = []
    """By cluster and hour. In all three lists, a key can come more than once, for different days."""
    xids: dict[str, dict[str, int]] = {}
    """How often each card had each Xid, by its UUID."""
