"""The rule for underuse. Findings apply it to numbers, and `sgpu report idle` applies it to SQL columns.

`busy` is seconds times utilisation. `working` is the seconds in which that work was done, without the idle ones.
"""

from typing import Any, Protocol, TypeVar


class _Arithmetic(Protocol):
    def __mul__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...


Seconds = TypeVar("Seconds", bound=_Arithmetic)


def is_underused(busy: Seconds, working: Seconds, low_percent: float) -> Any:
    """Whether utilisation while working was under `low_percent`: a bool for numbers, a condition for SQL columns."""
    return busy * 100 < working * low_percent


def underused_seconds(busy: Seconds, working: Seconds, healthy_percent: float) -> Seconds:
    """The time that the same work would not have needed at a healthy utilisation."""
    saved: Seconds = working - busy * (100 / healthy_percent)
    return saved
