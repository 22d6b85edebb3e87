"""Keeps a process away from the driver calls that have crashed or hung it, and from calls that must not overlap.

The driver's state belongs to the whole process, so the process has one guard: `GUARD`.
"""

import re
import threading
import time
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.model.enums import ReasonCode

T = TypeVar("T")
_LONGEST_WAIT_SECONDS = 0.25  # an exclusive call that has run for longer than this is not waited for
_FIRST_PAUSE_SECONDS = 60.0
# A call that has crashed on this many cards is barred on all. After this many crashes on one card, all its calls are.
_CARDS_FOR_ALL, _CALLS_FOR_ALL = 2, 3


class BadCall(NamedTuple):
    """A driver call that crashed or hung."""

    function: str
    card_index: int | None
    hung_at: float | None = None
    """When the call began, by the monotonic clock. None for a call that crashed."""


class CallGuard:
    """Knows the calls that crashed or hung, and the card that each thread is working on."""

    def __init__(self) -> None:
        self.bad_calls: list[BadCall] = []
        self._thread = threading.local()
        self._exclusive = threading.Lock()
        self._holder: BadCall | None = None

    def on_card(self, card_index: int, work: Callable[..., T], *arguments: Any) -> T:
        """Calls `work`, so that a crash or a hang in any of its driver calls is blamed on this card."""
        self._thread.card_index = card_index
        return cast(T, _frame_named_for(card_index)(work, arguments))

    def check(self, function: str) -> None:
        """Raises GpuError if the call must not be made now."""
        card_index = getattr(self._thread, "card_index", None)
        crashes = self._crashes_that_bar(card_index, function)
        if crashes:
            where = "" if any(crash.card_index == card_index for crash in crashes) else " on other cards"
            raise GpuError(ReasonCode.CRASHED, f"the driver crashed in {crashes[-1].function}{where}", permanent=True)
        hangs = [at for name, card, at in self.bad_calls if at is not None and (name, card) == (function, card_index)]
        # A hang may have been a passing stall, so the call is tried again, after a longer pause each time.
        if hangs and time.monotonic() < hangs[-1] + _FIRST_PAUSE_SECONDS * 4 ** (len(hangs) - 1):
            raise GpuError(ReasonCode.HUNG, f"the driver's {function} did not return")

    def _crashes_that_bar(self, card_index: int | None, function: str) -> list[BadCall]:
        """The earlier crashes that forbid this call on this card. Empty if it is allowed."""
        crashes = [call for call in self.bad_calls if call.hung_at is None]
        of_card = [call for call in crashes if call.card_index == card_index]
        of_function = [call for call in crashes if call.function == function]
        if len(of_card) >= _CALLS_FOR_ALL:
            return of_card
        return of_function if len(of_function) >= _CARDS_FOR_ALL else [call for call in of_card if call in of_function]

    def alone(self, name: str, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Makes the call under a lock that all such calls share. Raises GpuError if the lock's holder hangs."""
        while not self._exclusive.acquire(timeout=_LONGEST_WAIT_SECONDS / 5):
            if self.blocking_call(_LONGEST_WAIT_SECONDS):
                raise GpuError(ReasonCode.HUNG, "a call to the driver did not return")
        try:
            self._holder = BadCall(name, getattr(self._thread, "card_index", None), time.monotonic())
            return function(*arguments)
        finally:
            self._holder = None
            self._exclusive.release()

    def blocking_call(self, seconds: float) -> BadCall | None:
        """Returns the call that has held the lock of `alone` for longer than this, if any."""
        holder = self._holder
        return holder if holder and time.monotonic() - (holder.hung_at or 0.0) > seconds else None


def crashed_call(traceback: str, driver_function: str) -> BadCall | None:
    """Returns the driver call in which a crash happened, or None if it was not in the driver.

    The traceback is faulthandler's, of the crashing thread, with the innermost frame first.
    """
    functions = re.findall(rf" in ({driver_function})$", traceback, re.MULTILINE)
    card = re.search(r" in on_card_(\d+)$", traceback, re.MULTILINE)
    return BadCall(functions[-1], int(card[1]) if card else None) if functions else None


@cache
def _frame_named_for(card_index: int) -> Callable[..., Any]:
    """A wrapper function named on_card_N, since a crash's traceback shows names but no arguments."""

    def run(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return work(*arguments)

    return FunctionType(run.__code__.replace(co_name=f"on_card_{card_index}"), {})


GUARD = CallGuard()
