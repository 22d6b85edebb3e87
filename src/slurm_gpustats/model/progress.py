"""The work that a job counts itself, with `sgpu.progress()`."""

from typing import NamedTuple

MOST_COUNT_LINES_PER_SECOND = 1000


class NodeProgress(NamedTuple):
    """What one sampler has counted of one unit. Times are seconds into its run, less suspended time."""

    unit: str
    done: float = 0.0
    total: float | None = None
    first: float = 0.0
    last: float = 0.0
    until: float = 0.0
    """The time of the record."""
    lead: float = 0.0
    """What came with the first counts. Nobody knows how long that work took, so the rate leaves it out."""
    longest_gap: float = 0.0
    awaited: tuple[float, float] = (0.0, 0.0)
    """The latest stretch without a count in which one was due: a process that counts ran, in a phase with counts."""
    steps: dict[str, float] = {}
    phases: dict[str, float] = {}
    history: list[tuple[float, float]] = []
    """Some times, with suspended time left in, each with the count by then, less `lead`."""
    is_incomplete: bool = False
    """Whether counts came too fast, so that some may be missing."""
    processes: dict[str, float] = {}
    """Each process's running total. A restarted sampler goes on from there. Not in the database."""


class Progress(NamedTuple):
    """The work of a run, a step or a phase in one unit, summed over its processes and nodes."""

    unit: str
    done: float
    per_second: float | None
    """For a run, between its first count and its last. For a step or a phase, over all its time."""
    overall_per_second: float | None
    """Over the whole elapsed time, with the start-up."""
    joules_each: float | None
    gpu_hours_each: float | None
    total: float | None = None
    seconds_left: float | None = None
    """As of the run's newest figures. Of an ended run it is known only if that reached its total or its time limit."""
    finishes_in_time: bool | None = None
    """Whether a running job will reach its total within its time limit. None if that cannot be told yet."""
    counting_seconds: float = 0.0
    """The time from the first count to the last."""
    silent_seconds: float = 0.0
    """The time since the last count."""
    overdue_seconds: float = 0.0
    """The part of that in which a count was due. It is 0 once the total is reached."""
    longest_gap_seconds: float = 0.0
    is_incomplete: bool = False
