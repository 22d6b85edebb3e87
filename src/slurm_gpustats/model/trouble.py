"""Trouble: something about a job that its owner would want to hear of at once."""

from enum import StrEnum, auto
from typing import NamedTuple


class TroubleKind(StrEnum):
    """The kinds of trouble, the most pressing first."""

    FAULT = auto()
    HANG = auto()
    GPU_MEMORY = auto()
    HOST_MEMORY = auto()
    TIME_LIMIT = auto()
    IDLE = auto()
    UNUSED_GPUS = auto()


class Trouble(NamedTuple):
    """One kind of trouble, in words for the job's owner."""

    kind: TroubleKind
    title: str
    """It holds nothing that a user has written, so it can be a mail's subject."""
    message: str
    fix: str
    finding: str | None = None
    """The code of the finding that says the same, if one does."""
