"""The card or slice under test, and whether it is free."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import pynvml

from slurm_gpustats.core.units import plural, size
from slurm_gpustats.gpu.device import Device, Driver, GpuError
from slurm_gpustats.gpu.nvml_calls import call, optional
from slurm_gpustats.slurm.cgroups import process_name

_MPS_SERVER = "nvidia-cuda-mps"  # as the kernel cuts its name
_QUIET_PERCENT = 5
_SMALLEST_CONTEXT_BYTES = 2**26


class Subject(NamedTuple):
    device: Device
    handle: Any
    card_handle: Any
    sharers: Sequence[Device]
    """Itself, and the other compute instances of its GPU instance."""


def find_subject(driver: Driver, count: int, bare_uuid: str) -> Subject:
    trouble = ""
    for index in range(count):
        try:
            card = driver.card(index)
        except GpuError as error:
            trouble = f"; card {index} could not be opened: {error}"
            continue
        for device in (card, *card.slices):
            if device.identity.uuid.endswith(bare_uuid):
                handle = call("DeviceGetHandleByIndex", index)
                if not (instance := device.identity.instance):
                    return Subject(device, handle, handle, [device])
                sharers = [each for each in card.slices if (each.identity.instance or ())[:1] == instance[:1]]
                return Subject(device, _slice_handle(handle, device.identity.uuid), handle, sharers)
    raise GpuError("no_card", f"NVML does not list CUDA's first device, {bare_uuid}{trouble}")


def other_work(subject: Subject) -> str | None:
    """A desktop or an MPS server that does nothing is no work."""
    pids = {process.pid for device in subject.sharers for process in device.processes()}
    drawing = {entry.pid for entry in process_list("Graphics", subject.handle)}
    if computing := [pid for pid in pids - drawing if process_name(pid) != _MPS_SERVER]:
        return f"the GPU is in use by {plural(len(computing), 'other program')} (pid {min(computing)})"
    # A container hides others' processes, but not their memory. A card that is merely stuck at 100% holds none.
    memory = optional("DeviceGetMemoryInfo", subject.handle, pynvml.nvmlMemory_v2)
    if pids or not memory or memory.used > _SMALLEST_CONTEXT_BYTES:
        for _ in range(5):
            rates = optional("DeviceGetUtilizationRates", subject.handle)
            if rates and rates.gpu > _QUIET_PERCENT:
                return f"the GPU is {rates.gpu}% busy" + (f" and holds {size(memory.used)}" if memory else "")
            time.sleep(0.2)
    return None


def process_list(kind: str, handle: Any) -> list[Any]:
    for version in ("v3", "v2"):
        if (entries := optional(f"DeviceGet{kind}RunningProcesses_{version}", handle)) is not None:
            return list(entries)
    return []


def _slice_handle(card: Any, uuid: str) -> Any:
    for slot in range(call("DeviceGetMaxMigDeviceCount", card)):
        handle = optional("DeviceGetMigDeviceHandleByIndex", card, slot)
        if handle and optional("DeviceGetUUID", handle) == uuid:
            return handle
    raise GpuError("no_card", f"the slice {uuid} is gone")
