"""The process that runs the vendor's check. It tells its parent of each step, call and result, one JSON line each."""

import json
import os
import sys
import time
from collections.abc import Callable

from slurm_gpustats.admin.card_check import driver_cure
from slurm_gpustats.gpu.device import Device, GpuError
from slurm_gpustats.gpu.vendors import local_vendor
from slurm_gpustats.model.diagnosis import Check, failed
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.replay import replay
from slurm_gpustats.settings.site import Settings

_PERIOD = 0.37  # between calls of `meanwhile`; it is out of step with a load's bursts


class _WaitingClock(VirtualClock):
    """Makes `replay` run in real time. It calls `meanwhile` while it waits, in the same thread, so no calls overlap."""

    def __init__(self, start: float, meanwhile: Callable[[], None]) -> None:
        super().__init__(time.time() - (time.monotonic() - start))
        self._start, self._meanwhile, self._due = start, meanwhile, 0.0

    def now(self) -> float:
        now = time.monotonic() - self._start
        while now < self.elapsed:
            if now >= self._due:
                self._due = now + _PERIOD
                self._meanwhile()
            else:
                time.sleep(min(self._due, self.elapsed) - now)
            now = time.monotonic() - self._start
        self.elapsed = now
        return now


class _Bench:
    def tell(self, kind: str, content: object) -> None:
        try:
            print(json.dumps([kind, content]), flush=True)
        except BrokenPipeError:  # the parent is gone; an exception would pass for a driver error, and the load go on
            os._exit(1)

    def measure(self, device: Device, start: float, seconds: float, meanwhile: Callable[[], None]) -> Gpu:
        return replay(device, "here", "0", _WaitingClock(start, meanwhile), seconds, Settings())


def _failure(error: GpuError) -> Check:
    words = local_vendor().words
    if error.reason.code == ReasonCode.NO_LOAD:
        place = f"in a job with a GPU, with {words.visible_variable} unset or naming one"
        return failed("load", str(error), f"Run it where a {words.toolkit} program would run: {place}.")
    if error.reason.code == ReasonCode.NO_DRIVER:
        return failed("driver", str(error), f"Run it on a machine where {words.status_tool} works.")
    return failed("driver", str(error), driver_cure())


def main(seconds: float) -> None:
    """Runs the check of this machine's vendor, with a load of this many seconds."""
    bench = _Bench()
    try:
        for check in local_vendor().check_card(bench, seconds):
            bench.tell("check", check)
    except GpuError as error:
        bench.tell("check", _failure(error))
    bench.tell("done", None)


if __name__ == "__main__":
    main(float(sys.argv[1]))
