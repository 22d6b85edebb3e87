"""The one list of the findings, and what follows from it."""

from slurm_gpustats.findings import (
    changes,
    faults,
    gaps,
    hangs,
    overrun,
    precision,
    request,
    sizing,
    turns,
    underuse,
    uneven,
    unused,
    waiting,
)
from slurm_gpustats.settings.site import FindingNames, Settings, load_settings

# The rules are applied in this order. So an earlier finding has the first claim on lost time, can hide a later one,
# and is shown first where severity and hours are equal.
_IN_ORDER = (
    *(faults.HARDWARE_FAULT, faults.APPLICATION_FAULT, faults.THROTTLED, faults.WRONG_GPU, faults.INCOMPLETE_DATA),
    *(hangs.POSSIBLE_HANG, overrun.WILL_TIME_OUT),
    *(unused.SPARE_GPUS, unused.NEVER_USED, unused.UNUSED_GPUS),
    *(underuse.STARVED, turns.TAKING_TURNS),
    *(gaps.MOSTLY_IDLE, gaps.SLOW_START, gaps.IDLE_TAIL),
    *(gaps.STALLS, waiting.WAITING_ON_PEERS, uneven.IMBALANCE),
    *(underuse.CPU_BOUND, underuse.LOW_UTILIZATION, underuse.BUSY_BUT_SHALLOW, precision.IDLE_TENSOR_CORES),
    *(changes.UTILIZATION_DROP, changes.MEMORY_GROWTH),
    *(sizing.NEAR_MEMORY_LIMIT, sizing.OVERSIZED_GPU),
    *(request.OVERSIZED_REQUEST, request.OUT_OF_MEMORY, request.TIMED_OUT, request.RESTARTS),
)
DEFINITIONS = {each.code: each for each in _IN_ORDER}
THRESHOLDS = {threshold.key: threshold for each in _IN_ORDER for threshold in each.thresholds}

OTHER_CAUSE = "other"
# The order of CSV's columns in release 0.2.0. A new cause is not added here: it follows these by itself.
_RELEASED_CAUSES = (
    *("never_used", "unused_gpus", "spare_gpus", "slow_start", "idle_tail", "mostly_idle", "stalls", "low_utilization"),
    *("cpu_bound", "taking_turns", "imbalance", "busy_but_shallow", "waiting_on_peers", "possible_hang", OTHER_CAUSE),
)
LOSS_CAUSES = tuple(dict.fromkeys([*_RELEASED_CAUSES, *(each.code for each in _IN_ORDER if each.loss)]))
"""What a lost hour can be put down to."""


def cause_in_words(cause: str) -> str:
    """Returns a sentence on a cause of lost hours, for readers who do not know its code."""
    if cause not in DEFINITIONS:
        return "The GPUs were idle in spells too short to have one cause."
    return f"{DEFINITIONS[cause].title}."


def load_checked_settings(given: str | None) -> Settings:
    """Reads the settings file, and refuses a code or a threshold that no finding has."""
    return load_settings(given, FindingNames(list(DEFINITIONS), list(THRESHOLDS)))
