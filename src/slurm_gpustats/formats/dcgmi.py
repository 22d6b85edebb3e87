"""The text that `dcgmi dmon` and `dcgmi discovery` print."""

import re
from typing import NamedTuple

from slurm_gpustats.model.metrics import DRAM_ACTIVITY, SM_ACTIVITY

# The field id, dmon's name for the column, and our metric. DCGM gives these as ratios.
PROFILING_FIELDS = (
    (1001, "GRACT", "graphics_activity_percent"),
    (1002, "SMACT", SM_ACTIVITY),
    (1003, "SMOCC", "sm_occupancy_percent"),
    (1004, "TENSO", "tensor_activity_percent"),
    (1005, "DRAMA", DRAM_ACTIVITY),
    (1006, "FP64A", "fp64_activity_percent"),
    (1007, "FP32A", "fp32_activity_percent"),
    (1008, "FP16A", "fp16_activity_percent"),
)
_HEADER = re.compile(r"\s*#\s*Entity\s+(.*)")
_ROW = re.compile(r"\s*(GPU(?:-I|-CI)?)\s+(\d+)\s+(.*)")
_LOWEST_BLANK = 140737488355328.0  # DCGM writes this or a higher number in place of a missing value


class DmonRow(NamedTuple):
    entity: str
    values: list[float | None]


def parse_header(line: str) -> list[str] | None:
    """The column names after "Entity", or None if the line is not dmon's header."""
    header = _HEADER.match(line)
    return header[1].split() if header else None


def parse_row(line: str, columns: int) -> DmonRow | None:
    """Returns None unless the line is a row with this many values.

    An absent value prints as spaces, so a row with too few cannot be matched to its columns.
    """
    row = _ROW.match(line)
    if not row:
        return None
    cells = row[3].split()
    if len(cells) != columns:
        return None
    return DmonRow(f"{row[1]} {row[2]}", [_value(cell) for cell in cells])


def gpu_ids(listing: str) -> dict[str, int]:
    """DCGM's id for each card's UUID, from `dcgmi discovery -l`."""
    ids, current = {}, None
    for line in listing.splitlines():
        if row := re.match(r"\|\s*(\d+)\s*\|", line):
            current = int(row[1])
        if (uuid := re.search(r"Device UUID: (\S+)", line)) and current is not None:
            ids[uuid[1]] = current
    return ids


def instance_ids(hierarchy: str) -> dict[tuple[str, int], int]:
    """DCGM's id for each card's UUID and NVML GPU instance id, from `dcgmi discovery -c`."""
    ids, card = {}, None
    for line in hierarchy.splitlines():
        if uuid := re.search(r"GPU (GPU-\S+) \(EntityID", line):
            card = uuid[1]
        elif (instance := re.search(r"-> I \d+/(\d+)\b.*EntityID: (\d+)", line)) and card:
            ids[card, int(instance[1])] = int(instance[2])
    return ids


def _value(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if value < _LOWEST_BLANK else None
