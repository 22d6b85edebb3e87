"""Segments divide a run's time, in two ways: into Slurm's steps, and into the phases that the job marks itself."""

from typing import NamedTuple

from slurm_gpustats.model.metrics import MEMORY, POWER, PROCESS_MEMORY, SM_ACTIVITY, UTIL
from slurm_gpustats.model.waits import Waits

SEGMENT_GAUGES = (UTIL, SM_ACTIVITY, POWER, MEMORY, PROCESS_MEMORY)

# A segment's label is a step's number, a phase's name, BATCH or NOBODY. Summed steps have SUMMED before their name.
BATCH = "batch"
"""The time in no srun step."""
NOBODY = ""
"""The time that is credited to no segment: several steps were on the card, or no phase had been marked."""
SUMMED = "+"

SEPARATE_STEPS = 100
"""Steps with higher numbers are summed by name."""
MOST_STEP_NAMES = 32
OTHER_STEPS = "(other steps)"
WATCH_STEP_NAME = "sgpu-watch"

MOST_PHASE_NAMES = 64
OTHER_PHASES = "(other phases)"
TOO_MANY_MARKS = "(too many marks)"
LONGEST_NAME = 64
MOST_MARKS_PER_SECOND = 20


class SegmentSums(NamedTuple):
    """One GPU's sums over the time for which it was credited to one segment."""

    held_seconds: float = 0.0
    gauges: dict[str, tuple[float, float, float]] = {}
    """For each gauge: the seconds measured, the integral over them, and the highest value."""
    idle_seconds: float = 0.0
    """Its part of the GPU's idle time, so that the segments add up to the run."""
    lead_seconds: float | None = None
    """The quiet time before the GPU's first use in it, or None if it was never used."""
    quiet_seconds: float = 0.0
    """The quiet time since the last use."""
    blurred_seconds: float = 0.0
    """How much of its power readings is really from other segments, as no poll fell on the boundary."""
    overlap_seconds: float = 0.0
    """How long another step was on the GPU too."""
    paused_seconds: float = 0.0
    """Its part of the GPU's pauses that are too short to count as idle."""
    lost_seconds: float = 0.0
    """The part of `overlap_seconds` that was not credited to this segment."""
    suspended_seconds: float = 0.0
    """How long the sampler saw the job suspended during this segment. No other sum includes that time."""
    waits: Waits = {}


class GpuSegment(NamedTuple):
    """A segment as a node recorded it for one GPU."""

    label: str
    start: float
    end: float
    """When it last ended or, while it goes on, the time of the record."""
    seconds: float = 0.0
    """How long it lasted, added up over each time that it began."""
    times: int = 1
    """How often it began. A summed step is counted on its first node alone."""
    is_open: bool = False
    job_name: str | None = None
    """A step's SLURM_JOB_NAME. That is its name if it was given one, and else the job's."""
    program: str | None = None
    numbers: tuple[int, int] | None = None
    """The first and the last of the summed steps."""
    sums: SegmentSums = SegmentSums()


def segment_name(text: str) -> str:
    """A user's text as a name: one line of printable characters, no longer than the limit."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())[:LONGEST_NAME].rstrip()
