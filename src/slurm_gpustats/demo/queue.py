"""Two months of arrivals at a small cluster, and a scheduler that makes them wait for their GPUs."""

import random
from collections.abc import Iterator
from typing import NamedTuple

HOUR, DAY = 3600, 86400
GPUS_PER_NODE = 4
FIRST_QUEUED_JOB = 1001
_LENGTHS = 5
PARTITIONS = {"gpu": ["g1", "g2", "g3", "g4"], "small": ["s1"]}
_PATIENCE_SECONDS = 14 * HOUR
_MENDED_DAYS_AGO = 20  # user3 was told that their jobs lack cores


class Kind(NamedTuple):
    partition: str
    gpus: int
    hours: tuple[float, float]
    a_day: float
    """How many arrive on a working day."""


KINDS = {
    "training": Kind("gpu", 4, (4, 16), 2.7),
    "docking": Kind("gpu", 1, (3, 12), 2.0),
    "notebook": Kind("gpu", 1, (3, 10), 1.2),
    "inference": Kind("gpu", 1, (6, 18), 1.2),
    "one-of-four": Kind("gpu", 4, (4, 12), 0.5),
    "split-model": Kind("gpu", 4, (3, 10), 0.4),
    "forgotten": Kind("gpu", 2, (8, 20), 0.5),
    "fine-tune": Kind("gpu", 4, (3, 8), 0.3),
    "segmenting": Kind("small", 1, (4, 14), 2.5),
}


class Planned(NamedTuple):
    job_id: int
    kind: str
    nodes: list[str]
    start: float
    """For a job without nodes, when it was cancelled."""
    seconds: float
    first_gpu: int = 0
    task: int | None = None
    running: bool = False
    waited: float = 0.0
    is_mended: bool = False
    name: str | None = None
    """Its kind, unless it is given."""
    state: str | None = None
    """How it ends, if not as jobs of its kind do."""
    restarts: int = 0


def scheduled(chance: random.Random, start: float, end: float) -> Iterator[Planned]:
    """Each job takes the GPUs that are free first, or is cancelled if that takes too long. All end before `end`."""
    free_at = {node: [start] * GPUS_PER_NODE for nodes in PARTITIONS.values() for node in nodes}
    for job_id, (submit, name) in enumerate(sorted(_arrivals(chance, start, end)), FIRST_QUEUED_JOB):
        kind = KINDS[name]
        begin, node, first = min(
            (max(submit + 5, *free_at[node][first : first + kind.gpus]), node, first)
            # Small jobs fill the last nodes first, to leave whole ones free.
            for node in PARTITIONS[kind.partition][-2 if kind.gpus < GPUS_PER_NODE else 0 :]
            for first in range(0, GPUS_PER_NODE, kind.gpus)
        )
        shortest, longest = kind.hours
        seconds = round((shortest + (longest - shortest) * chance.randrange(_LENGTHS) / (_LENGTHS - 1)) * HOUR * 0.97)
        if begin - submit > _PATIENCE_SECONDS and submit + _PATIENCE_SECONDS < end:
            yield Planned(job_id, name, [], submit + _PATIENCE_SECONDS, 0, waited=_PATIENCE_SECONDS)
        elif begin + seconds <= end:
            free_at[node][first : first + kind.gpus] = [begin + seconds + 10] * kind.gpus
            is_mended = name == "inference" and submit > end - _MENDED_DAYS_AGO * DAY
            yield Planned(job_id, name, [node], begin, seconds, first, waited=begin - submit, is_mended=is_mended)


def _arrivals(chance: random.Random, start: float, end: float) -> Iterator[tuple[float, str]]:
    """Most come in five days of each seven, and in eight hours of each day. Demand grows by half over the time."""
    days = int((end - start) // DAY) + 1
    for day in range(days):
        pace = (0.35 if day % 7 >= 5 else 1.0) * (1.35 + 0.6 * day / days)
        for name, kind in KINDS.items():
            for _ in range(int(pace * kind.a_day + chance.random())):
                yield (start + day * DAY + chance.triangular(0, 20, 6) * HOUR) // 1, name
