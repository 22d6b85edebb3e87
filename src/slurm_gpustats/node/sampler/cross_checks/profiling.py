"""Checks the profiling counters against utilisation, and on a MIG slice, which has none, against its processes."""

from slurm_gpustats.gpu.device import Identity
from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import (
    BANDWIDTH,
    DRAM_ACTIVITY,
    GRAPHICS_ACTIVITY,
    SM_ACTIVITY,
    TENSOR_PEAK,
    UTIL,
    XIDS,
)
from slurm_gpustats.model.readings import XidEvents
from slurm_gpustats.node.sampler.cross_checks.poll import Poll, Suspicion

COUNTERS_DEAD = Reason(ReasonCode.PROFILING_ZERO, "the profiling counters read 0 while the GPU is in use")
PLATEAU = Reason(ReasonCode.PROFILING_PLATEAU, "DCGM's figures for this slice stop at a fraction of 100%")

_MAIN_COUNTERS = (GRAPHICS_ACTIVITY, SM_ACTIVITY, DRAM_ACTIVITY)
_COUNTERS = (
    *(*_MAIN_COUNTERS, BANDWIDTH, TENSOR_PEAK, "sm_occupancy_percent"),
    *(f"{pipe}_activity_percent" for pipe in ("tensor", "fp16", "fp32", "fp64")),
)
_WORKING_PERCENT = 5.0
_LOADED_BYTES = 2**30  # more than a bare CUDA context, so something has been copied in
_PLATEAU_POINTS = 1.0
_SLICES_PER_CARD = 7


class DeadCountersCheck:
    """Detects profiling counters that read exactly 0 while the card works, as they can after an Xid."""

    def __init__(self, identity: Identity) -> None:
        self.suspicion = Suspicion()
        self._is_slice = identity.instance is not None
        self._have_moved = self._had_xid = False

    def check(self, poll: Poll, utilisation_is_sound: bool) -> None:
        for wrong in self.suspicion.judge(poll, self._look_dead(poll, utilisation_is_sound)):
            wrong.doubt(COUNTERS_DEAD, (*_COUNTERS, UTIL) if self._is_slice else _COUNTERS)
        for events in poll.readings.get(XIDS, ()):
            if type(events) is XidEvents and (events.counts or events.elsewhere):
                self._have_moved, self._had_xid = False, True

    def _look_dead(self, poll: Poll, utilisation_is_sound: bool) -> bool | None:
        values = [span.value for key in _MAIN_COUNTERS for span in poll.spans(key)]
        if not values:
            return None
        if any(values):
            self._have_moved, self._had_xid = True, False
            return False
        if not self._is_slice:
            utils = poll.values(UTIL)
            if not utilisation_is_sound:
                return False
            if utils and sum(utils) >= _WORKING_PERCENT * len(utils):
                return True
            return None if self.suspicion.is_confirmed or not utils else False
        # Once the counters are seen to work, their 0 is believed: a process may well hold memory and do nothing.
        processes = poll.processes()
        if self._have_moved or (processes and not processes.running):
            return False
        if processes is None:
            return None
        return self._had_xid or sum(each.memory_bytes or 0 for each in processes.running) >= _LOADED_BYTES


class PlateauCheck:
    """Detects a MIG slice whose DCGM figures top out at a fraction of 100%.

    A fully loaded 3g slice of an A100 has read 33%. The cause is not known.
    """

    def __init__(self, identity: Identity) -> None:
        self.suspicion = Suspicion()
        slices = max(1, round(identity.fraction * _SLICES_PER_CARD))
        plateaus = (100 / slices, 100 * identity.fraction) if identity.instance else ()
        self._plateaus = [plateau for plateau in plateaus if plateau < 99]
        self._highest = 0.0

    def check(self, poll: Poll) -> None:
        if not self._plateaus:
            return
        values = [span.value for span in poll.spans(UTIL) if span.source == ReadingSource.DCGM]
        self._highest = max([self._highest, *values])
        is_suspect: bool | None = None
        if not any(abs(self._highest - plateau) <= _PLATEAU_POINTS for plateau in self._plateaus):
            is_suspect = False
        elif values and max(values) >= self._highest - 2 * _PLATEAU_POINTS:
            is_suspect = True
        for wrong in self.suspicion.judge(poll, is_suspect):
            if any(wrong.values(UTIL)):  # 0 is 0 on any scale
                wrong.doubt(PLATEAU, (*_COUNTERS, UTIL))
