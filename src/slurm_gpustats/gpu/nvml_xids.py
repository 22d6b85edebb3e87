"""Xids from NVML's events and from the kernel log. NVML misses some of the worst, such as 79, 119 and 120."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from slurm_gpustats.core.metrics import XIDS
from slurm_gpustats.core.readings import Reading, XidEvents
from slurm_gpustats.gpu.device import NOT_SUPPORTED, GpuError, Identity, Probe
from slurm_gpustats.gpu.nvml_calls import NOTHING_NEW, call, optional

_XID_EVENT = 0x8
_WHOLE_CARD = 0xFFFFFFFF
_HIT_EVERY_SLICE = frozenset({79, 119, 120})
_DRAIN_SECONDS = 1.0
_KERNEL_LINE = re.compile(rb"NVRM: Xid \((?:PCI:)?(\w+):(\w+):(\w+)(?:\.\d)?(?: GPU-I:(\d+))?[^)\n]*\): (\d+)")


def xid_probe(card: Any, identity: Identity, kernel_log: str) -> Probe:
    return Probe((XIDS,), _XidWatch(card, identity, kernel_log).read)


class _XidWatch:
    def __init__(self, card: Any, identity: Identity, kernel_log: str) -> None:
        self._gpu_instance = identity.instance[0] if identity.instance else None
        self._events = _register(card)
        self._address = _pci_address(card)
        self._log = _open_at_end(kernel_log) if self._address else None
        self._from_events: Counter[int] = Counter()
        self._from_log: Counter[int] = Counter()
        self._reported: Counter[int] = Counter()

    def read(self, now: float) -> list[Reading]:
        if self._events is None and self._log is None and not self._reported:
            raise GpuError(NOT_SUPPORTED, "neither NVML's events nor the kernel log can be read")
        events, logged = list(self._drain_events()), list(self._drain_log())
        if not (events or logged):
            return [XidEvents({})]
        self._from_events.update(events)
        self._from_log.update(logged)
        # Most Xids come both ways, so the higher count is the true one.
        total = self._from_events | self._from_log
        new, self._reported = total - self._reported, total
        return [XidEvents(dict(new))]

    def _drain_events(self) -> Iterator[int]:
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._events is not None and time.monotonic() < deadline:
            try:
                event = call("EventSetWait_v2", self._events, 0)
            except GpuError as error:
                if error.reason.code != NOTHING_NEW:
                    self._events = None
                return
            if self._gpu_instance is None or event.gpuInstanceId in (self._gpu_instance, _WHOLE_CARD):
                yield min(event.eventData, 999)

    def _drain_log(self) -> Iterator[int]:
        deadline, unfinished = time.monotonic() + _DRAIN_SECONDS, b""
        while self._log is not None and time.monotonic() < deadline:
            try:
                chunk = os.read(self._log, 65536)
            except BrokenPipeError:  # the kernel overwrote records that we had not read
                continue
            except OSError:
                return
            if not chunk:
                return
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            for *address, instance, code in _KERNEL_LINE.findall(lines):
                if _numbers(address) == self._address and self._concerns_us(instance, int(code)):
                    yield int(code)

    def _concerns_us(self, instance: bytes, code: int) -> bool:
        if self._gpu_instance is None:
            return True
        return int(instance) == self._gpu_instance if instance else code in _HIT_EVERY_SLICE


def _register(card: Any) -> Any:
    events = optional("EventSetCreate")
    try:
        if events is not None:
            call("DeviceRegisterEvents", card, _XID_EVENT, events)
    except GpuError:
        optional("EventSetFree", events)
        return None
    return events


def _pci_address(card: Any) -> tuple[int, ...] | None:
    pci = optional("DeviceGetPciInfo", card)
    return (pci.domain, pci.bus, pci.device) if pci else None


def _numbers(hexadecimal: list[bytes]) -> tuple[int, ...] | None:
    try:
        return tuple(int(part, 16) for part in hexadecimal)
    except ValueError:
        return None


def _open_at_end(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(descriptor, 0, os.SEEK_END)
    except OSError:
        return None
    return descriptor
