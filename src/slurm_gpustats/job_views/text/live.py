"""The screen of `sgpu watch --live`."""

from collections import Counter, deque
from typing import Any

from slurm_gpustats import units
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, POWER, TEMPERATURE, UTIL
from slurm_gpustats.render.table import from_rows
from slurm_gpustats.render.terminal import Terminal, cut, printable

_PATIENCE = 3  # readings of one GPU, before a round ends without the nodes that are slow to start


class LiveScreen:
    def __init__(self, title: str, gpu_count: int) -> None:
        self._title, self._gpu_count = title, gpu_count
        self._in_round: Counter[str] = Counter()
        self._latest: dict[str, dict[str, Any]] = {}
        self._history: dict[str, deque[float | None]] = {}

    def add(self, reading: dict[str, Any]) -> bool:
        """Returns whether a round of readings is over: every GPU has been read, or the rest are too late."""
        label = f"{reading['node']}:{reading['slot']}"
        self._latest[label] = reading
        self._history.setdefault(label, deque(maxlen=120)).append(reading[UTIL])
        self._in_round[label] += 1
        expected = len(self._latest) if len(self._history[label]) > _PATIENCE else self._gpu_count
        if len(self._in_round) >= expected or self._in_round[label] > _PATIENCE:
            self._in_round.clear()
        return not self._in_round

    def lines(self, terminal: Terminal) -> list[str]:
        labels = sorted(self._latest, key=lambda label: (len(label), label))
        table = from_rows(("GPU", "Util", "Memory", "Of", "Power", "Temp"), [self._row(label) for label in labels])
        room = max(1, terminal.width - len(table[0]) - 2)
        for row, label in enumerate(labels, 1):
            table[row] += "  " + terminal.sparkline(list(self._history[label])[-room:])
        shared = ["* marks the whole card's figures."] if any(each["shared"] for each in self._latest.values()) else []
        missing = self._gpu_count - len(labels)
        silent = [f"No reading yet from {missing} of the job's {self._gpu_count} GPUs."] if missing > 0 else []
        return [terminal.paint(printable(self._title), "bold"), "", *table, *shared, *silent]

    def _row(self, label: str) -> list[str]:
        reading = self._latest[label]
        mark = "*" if reading["shared"] else ""
        memory = [units.size(reading[key]) for key in (MEMORY, MEMORY_TOTAL)]
        card = [units.quantity(reading[POWER], "W") + mark, units.quantity(reading[TEMPERATURE], "C")]
        return [cut(printable(label), 22), units.percent(reading[UTIL]) + mark, *memory, *card]
