"""What the sampler needs of a GPU, whatever stands behind it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from slurm_gpustats.core.readings import Reading, RunningProcess
from slurm_gpustats.core.records import Reason
from slurm_gpustats.core.settings import SamplerSettings

NOT_SUPPORTED = "not_supported"
SCRAMBLED_PROCESSES = "scrambled_processes"
# After these, asking again is pointless.
_PERMANENT = frozenset({NOT_SUPPORTED, "no_permission", "needs_dcgm"})


class GpuError(Exception):
    """Every vendor error becomes this one at the edge."""

    def __init__(self, code: str, message: str, permanent: bool | None = None) -> None:
        super().__init__(message)
        self.reason = Reason(code, message)
        self.permanent = code in _PERMANENT if permanent is None else permanent


Read = Callable[[float], Sequence[Reading]]


class Probe(NamedTuple):
    keys: tuple[str, ...]
    read: Read
    """Takes the time since the run's start. It may raise GpuError, or never return."""
    pace: Literal["once", "tick", "fast", "slow", "backup"] = "tick"
    """A backup runs at each tick to check the ring, and fast once the ring cannot be trusted."""
    longest_period: float = math.inf
    """It loses readings if it runs less often than this."""


class Identity(NamedTuple):
    uuid: str
    card_uuid: str
    model: str | None = None
    mode: str = "full"
    minor: int | None = None
    memory_bytes: float | None = None
    fraction: float = 1.0
    instance: tuple[int, int] | None = None
    """A MIG slice's GPU instance and compute instance."""
    instance_share: float = 1.0
    """Under 1 for a compute instance that is only a part of its GPU instance."""
    card_index: int = 0
    """The number that the driver opens the card by."""
    memory_is_managed: bool = False
    """The operating system manages its memory and keeps freed pages, so only the processes' own figures are true."""


class Device(Protocol):
    @property
    def identity(self) -> Identity: ...
    @property
    def slices(self) -> Sequence["Device"]: ...
    def probes(self, settings: SamplerSettings, since: float = 0.0) -> list[Probe]:
        """The time before `since` has been measured already."""

    def processes(self) -> list[RunningProcess]: ...
    def close(self) -> None: ...


class Driver(Protocol):
    def start(self) -> tuple[int, str | None]:
        """The number of cards, and the driver's version. It attaches to no card."""

    def card(self, index: int) -> Device:
        """Attaches to the card until this process ends, which blocks its reset."""


def first_supported(*ways: Read) -> Read:
    """Reads in the first way that works. One that the card can never support is not tried again."""
    remaining = list(ways)

    def read(now: float) -> Sequence[Reading]:
        for way in remaining[:-1]:
            try:
                return way(now)
            except GpuError as error:
                if error.permanent:
                    remaining.remove(way)
                elif error.reason.code != NOT_SUPPORTED:
                    raise
        try:
            return remaining[-1](now)
        except GpuError as error:
            error.permanent &= len(remaining) == 1
            raise

    return read
