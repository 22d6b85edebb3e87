"""What the sampler needs of a GPU, whatever stands behind it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from slurm_gpustats.core.readings import Reading, RunningProcess
from slurm_gpustats.core.records import Reason
from slurm_gpustats.core.settings import SamplerSettings

NOT_SUPPORTED = "not_supported"
# After these, asking again is pointless.
_PERMANENT = frozenset({NOT_SUPPORTED, "no_permission", "needs_dcgm"})


class GpuError(Exception):
    """Every vendor error becomes this one at the edge."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.reason = Reason(code, message)

    @property
    def permanent(self) -> bool:
        return self.reason.code in _PERMANENT


Read = Callable[[float], Sequence[Reading]]


class Probe(NamedTuple):
    keys: tuple[str, ...]
    read: Read
    """Takes the time since the run's start. It may raise GpuError, or never return."""
    pace: Literal["once", "tick", "fast", "slow"] = "tick"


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


class Device(Protocol):
    @property
    def identity(self) -> Identity: ...
    @property
    def slices(self) -> Sequence["Device"]: ...
    def probes(self, settings: SamplerSettings) -> list[Probe]: ...
    def processes(self) -> list[RunningProcess]: ...
    def close(self) -> None: ...


class Driver(Protocol):
    def start(self) -> tuple[int, str | None]:
        """The number of cards, and the driver's version."""

    def card(self, index: int) -> Device: ...


def first_supported(*ways: Read) -> Read:
    """Reads in the first way that the card supports, and does not try the earlier ones again."""
    remaining = list(ways)

    def read(now: float) -> Sequence[Reading]:
        while True:
            try:
                return remaining[0](now)
            except GpuError as error:
                if not error.permanent or len(remaining) == 1:
                    raise
                del remaining[0]

    return read
