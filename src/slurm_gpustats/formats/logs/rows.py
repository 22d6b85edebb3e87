"""A log's readings as columns of numbers, and the GPUs that they belong to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.enums import ReadingSource

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Flags = NDArray[np.bool_]

MOST_GPUS = 256
NO_GPU = -1


@dataclass
class Rows:
    """Each array has an entry for each row. What a row lacks is NaN."""

    line: Integers
    time: Floats
    gpu: Integers
    """A position in `GpuNames.names`."""
    header_line: Integers
    """The line of the header that the row is under."""
    values: dict[str, Floats]
    source: ReadingSource = ReadingSource.LOG

    def __len__(self) -> int:
        return len(self.line)

    def __getitem__(self, chosen: slice | Flags | Integers) -> "Rows":
        values = {key: column[chosen] for key, column in self.values.items()}
        return Rows(
            self.line[chosen], self.time[chosen], self.gpu[chosen], self.header_line[chosen], values, self.source
        )


def joined(parts: list[Rows]) -> Rows:
    keys = dict.fromkeys(key for part in parts for key in part.values)
    return Rows(
        np.concatenate([part.line for part in parts]),
        np.concatenate([part.time for part in parts]),
        np.concatenate([part.gpu for part in parts]),
        np.concatenate([part.header_line for part in parts]),
        {key: np.concatenate([_column(part, key) for part in parts]) for key in keys},
        parts[0].source,
    )


def _column(rows: Rows, key: str) -> Floats:
    return rows.values[key] if key in rows.values else np.full(len(rows), np.nan)


def run_starts(keys: NDArray[Any]) -> Integers:
    """The positions at which a new run of equal keys begins."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))


def positions_by_value(numbers: Integers) -> Iterator[tuple[int, Integers]]:
    """Each number that occurs, with its positions in order. None may be negative. Small types sort quicker."""
    order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        yield int(numbers[positions[0]]), positions


class GpuName(NamedTuple):
    """All that a row says about which GPU it is of. What it does not say is empty."""

    task: str = ""
    """What `srun --label` or pdsh put before the line."""
    host: str = ""
    number: str = ""
    """Its index on its node."""
    uuid: str = ""
    bus: str = ""
    serial: str = ""
    model: str = ""

    @property
    def is_numbered(self) -> bool:
        """Whether it singles out one of a node's GPUs."""
        return bool(self.number or self.uuid or self.bus)

    def may_be(self, other: "GpuName") -> bool:
        """A card in trouble has ERR! for its UUID, bus id or model, and is still the same card."""
        agree = (ours == theirs or not (ours and theirs) for ours, theirs in zip(self[3:], other[3:], strict=True))
        return self[:3] == other[:3] and all(agree)


class GpuNames:
    """Lists the GPUs of a log. Names that differ in any part are different GPUs."""

    def __init__(self) -> None:
        self.names: list[GpuName] = []
        self._positions: dict[GpuName, int] = {}

    def position(self, name: GpuName) -> int:
        """NO_GPU if the name says too little to choose between the GPUs."""
        if name not in self._positions:
            fitting = [position for position, known in enumerate(self.names) if name.may_be(known)]
            if len(fitting) > 1:
                return NO_GPU
            if fitting:
                known = self.names[fitting[0]]
                self.names[fitting[0]] = GpuName(*(ours or theirs for ours, theirs in zip(name, known, strict=True)))
            else:
                self.names.append(name)
                check_gpu_count(len(self.names))
            self._positions[name] = fitting[0] if fitting else len(self.names) - 1
        return self._positions[name]


def check_gpu_count(count: int) -> None:
    if count > MOST_GPUS:
        raise InputError(f"it names more than {MOST_GPUS} GPUs; split it by node, or check its header or --columns")
