"""What it takes to start NVML, and which cards that opens."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pynvml

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.gpu.nvidia.nvml_calls import call, optional
from slurm_gpustats.model.diagnosis import Check, failed, passed, skipped, warned
from slurm_gpustats.units import plural

_SLOW_START_SECONDS = 2.0
_PERSISTENCE_CURE = "As root, enable the service nvidia-persistenced, or run `nvidia-smi -pm 1` at each boot."
_ATTACH_CURE = "A sampler may block the reset of a neighbour's card. Reset cards only when the node has no jobs."


def check_start() -> Iterator[Check]:
    """Checks how long NVML takes to start, and which cards it opens. It must run before this process opens any card."""
    start = time.monotonic()
    try:
        call("InitWithFlags", pynvml.NVML_INIT_FLAG_NO_ATTACH)
    except GpuError as error:
        call("Init")  # raises if NVML cannot start without the flag either
        seconds = time.monotonic() - start
        attach = failed("no_attach", f"NVML does not start with NVML_INIT_FLAG_NO_ATTACH: {error}", _ATTACH_CURE)
    else:
        listed, before = call("DeviceGetCount"), _open_cards()
        opened = any(optional("DeviceGetHandleByIndex", index) for index in range(listed))
        seconds, after = time.monotonic() - start, _open_cards()
        call("Shutdown")
        call("Init")
        seconds = seconds if opened else time.monotonic() - start
        attach = _check_attachment(listed, call("DeviceGetCount"), before, after)
    call("Shutdown")
    took = f"NVML started and opened a card in {seconds:.3f} s"
    if seconds > _SLOW_START_SECONDS:
        yield warned("start_up", f"{took}, which each job's figures will miss", _PERSISTENCE_CURE)
    else:
        yield passed("start_up", took)
    yield attach


def check_persistence(card: Any) -> Check:
    mode = optional("DeviceGetPersistenceMode", card)
    if mode is None:
        return skipped("persistence", "the driver does not report persistence mode")
    if mode == pynvml.NVML_FEATURE_ENABLED:
        return passed("persistence", "persistence mode is on")
    return warned("persistence", "persistence mode is off, so a start can take seconds", _PERSISTENCE_CURE)


def _check_attachment(listed: int, count: int, before: set[str], after: set[str]) -> Check:
    flag = "with NVML_INIT_FLAG_NO_ATTACH"
    if listed != count:
        return failed("no_attach", f"{flag} the driver lists {listed} of {plural(count, 'card')}", _ATTACH_CURE)
    if before or len(after) > 1:
        unasked = f"before any was asked for: {sorted(before)}" if before else f"after one was: {sorted(after)}"
        return failed("no_attach", f"{flag} cards were open {unasked}", _ATTACH_CURE)
    if not after:
        return skipped("no_attach", "an opened card does not show in /proc/self/fd, so a closed one cannot be told")
    return passed("no_attach", f"{flag} the driver lists {plural(count, 'card')}, and opens only the one asked for")


def _open_cards() -> set[str]:
    names = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            names.add(os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")))
    return {name for name in names if re.fullmatch(r"nvidia\d+", name)}
