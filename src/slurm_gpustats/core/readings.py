"""What a probe, or a line of a log, hands to the accumulator. Times are seconds since the run's start."""

from typing import NamedTuple

from slurm_gpustats.core.records import Reason


class Point(NamedTuple):
    """A reading of the moment, which stands for the time since the one before."""

    key: str
    value: float
    source: str = "poll"


class Span(NamedTuple):
    """A mean over a known interval."""

    key: str
    start: float
    end: float
    value: float
    source: str
    is_sample: bool = True
    """False for a mean of several samples, whose own values come as Levels."""


class Levels(NamedTuple):
    """How long samples stood at each value."""

    key: str
    seconds: dict[int, float]


class Total(NamedTuple):
    """The present value of a running counter."""

    key: str
    value: float


class Fact(NamedTuple):
    key: str
    value: float


class Missing(NamedTuple):
    key: str
    reason: Reason
    until: float | None = None
    """The end of the time without a value, if that is not now."""


class RunningProcess(NamedTuple):
    pid: int
    memory_bytes: float | None
    name: str | None = None


class Processes(NamedTuple):
    """The job's processes that are on the GPU now."""

    running: list[RunningProcess]
    doubtful: bool = False
    """Whether another is there too that could be the job's."""


class XidEvents(NamedTuple):
    """Counts by code since the last reading. Even with none, it shows that Xids are being watched."""

    counts: dict[int, int]


Reading = Point | Span | Levels | Total | Fact | Missing | Processes | XidEvents

# Not a metric: the bytes that the memory moves per second for each MHz of its clock.
BYTES_PER_MEMORY_MHZ = "bytes_per_memory_mhz"
