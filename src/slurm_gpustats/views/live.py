"""The screen of `sgpu watch --live`."""

from collections import deque
from typing import Any

from slurm_gpustats.model import units
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, POWER, TEMPERATURE, UTIL
from slurm_gpustats.views.table import from_rows
from slurm_gpustats.views.terminal import Terminal, cut, printable


class LiveScreen:
    def __init__(self, title: str) -> None:
        self._title = title
        self._latest: dict[str, dict[str, Any]] = {}
        self._history: dict[str, deque[float | None]] = {}

    def add(self, reading: dict[str, Any]) -> None:
        label = f"{reading['node']}:{reading['slot']}"
        self._latest[label] = reading
        self._history.setdefault(label, deque(maxlen=120)).append(reading[UTIL])

    def lines(self, terminal: Terminal) -> list[str]:
        labels = sorted(self._latest, key=lambda label: (len(label), label))
        table = from_rows(("GPU", "Util", "Memory", "Of", "Power", "Temp"), [self._row(label) for label in labels])
        room = max(1, terminal.width - len(table[0]) - 2)
        for row, label in enumerate(labels, 1):
            table[row] += "  " + terminal.sparkline(list(self._history[label])[-room:])
        shared = ["* marks the whole card's figures."] if any(each["shared"] for each in self._latest.values()) else []
        return [terminal.paint(printable(self._title), "bold"), "", *table, *shared]

    def _row(self, label: str) -> list[str]:
        reading = self._latest[label]
        mark = "*" if reading["shared"] else ""
        memory = [units.size(reading[key]) for key in (MEMORY, MEMORY_TOTAL)]
        card = [units.quantity(reading[POWER], "W") + mark, units.quantity(reading[TEMPERATURE], "C")]
        return [cut(printable(label), 22), units.percent(reading[UTIL]) + mark, *memory, *card]
