"""Why a GPU waited, going by what the job's processes did on the host meanwhile."""

from enum import StrEnum, auto
from typing import NamedTuple

GPU_IDLE = "gpu_idle_percent"
"""The key in every reason's evidence that says in how much of its time the GPU did no work at all."""


class WaitReason(StrEnum):
    """What the host showed."""

    UNKNOWN = auto()
    SINGLE_THREAD = auto()
    """A main thread never rested. A rank that spins in a collective looks the same."""
    TOO_FEW_WORKERS = auto()
    TOO_FEW_CORES = auto()
    STORAGE = auto()
    WRITING = auto()
    COMPILING = auto()
    NETWORK = auto()
    SHORT_OF_MEMORY = auto()
    ASLEEP = auto()
    """No process ran, and no bytes moved."""


class WaitSums(NamedTuple):
    """One GPU's time under one reason."""

    seconds: float = 0.0
    """The time lost while it was idle or underused: what its work would not have taken at a healthy utilisation."""
    evidence: dict[str, float] = {}
    """The host's figures, as means over `seconds`."""
    low_power_seconds: float = 0.0
    """The time in which it read busy at low power. That is no loss in itself, but can confirm a suspected hang."""
    low_power_bytes: float = 0.0
    """What the job's processes on its node read and wrote in that time."""

    def plus(self, other: "WaitSums", share: float = 1.0) -> "WaitSums":
        """Adds another's time, of which `share` counts."""
        added = other.seconds * share
        weight = added / (self.seconds + added) if added else 0.0
        means = {key: self.evidence.get(key, value) for key, value in other.evidence.items()}
        means = {key: mean + (other.evidence[key] - mean) * weight for key, mean in means.items()}
        return WaitSums(
            self.seconds + added,
            self.evidence | means,
            self.low_power_seconds + other.low_power_seconds * share,
            self.low_power_bytes + other.low_power_bytes * share,
        )


Waits = dict[str, WaitSums]
"""By the reason."""


class Wait(NamedTuple):
    """The hours that a run, a step or a phase lost under one reason."""

    reason: WaitReason
    gpu_hours: float
    evidence: dict[str, float] = {}


def added_waits(first: Waits, second: Waits, share: float = 1.0) -> Waits:
    """Returns the sum of the two, of which the second counts by `share`."""
    return first | {reason: first.get(reason, WaitSums()).plus(sums, share) for reason, sums in second.items()}
