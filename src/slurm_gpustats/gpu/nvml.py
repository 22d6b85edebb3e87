"""Cards and MIG slices as NVML shows them."""

import os
import re
from typing import Any

from slurm_gpustats.core.readings import RunningProcess
from slurm_gpustats.core.settings import SamplerSettings
from slurm_gpustats.gpu import nvml_probes
from slurm_gpustats.gpu.dcgm import DcgmMonitor
from slurm_gpustats.gpu.device import GpuError, Identity, Probe
from slurm_gpustats.gpu.nvml_calls import NOTHING_NEW, call, memory, optional
from slurm_gpustats.gpu.nvml_profiling import profiling_probes
from slurm_gpustats.gpu.nvml_xids import xid_probe

_VGPU_GUEST = 2


class NvmlDriver:
    def start(self) -> tuple[int, str | None]:
        os.environ.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # it disables most calls
        call("Init")
        return call("DeviceGetCount"), optional("SystemGetDriverVersion")

    def card(self, index: int) -> "NvmlDevice":
        # By index, since a lookup by UUID wakes the other cards and fails if any one is lost.
        handle = call("DeviceGetHandleByIndex", index)
        uuid = call("DeviceGetUUID", handle)
        in_mig_mode = (optional("DeviceGetMigMode", handle) or [0])[0] == 1
        is_virtual = optional("DeviceGetVirtualizationMode", handle) == _VGPU_GUEST
        identity = Identity(
            uuid=uuid,
            card_uuid=uuid,
            model=optional("DeviceGetName", handle),
            mode="mig" if in_mig_mode else "vgpu" if is_virtual else "full",
            minor=optional("DeviceGetMinorNumber", handle),
            memory_bytes=_memory_size(handle),
        )
        card = NvmlDevice(handle, handle, identity)
        if in_mig_mode:
            card.slices = _slices(handle, identity)
        return card


class NvmlDevice:
    def __init__(self, handle: Any, card_handle: Any, identity: Identity, memory_share: float | None = 1.0) -> None:
        self._handle, self._card_handle, self._memory_share = handle, card_handle, memory_share
        self._process_calls = [
            [f"DeviceGet{kind}RunningProcesses_v3", f"DeviceGet{kind}RunningProcesses_v2"]
            for kind in ("Compute", "Graphics", "MPSCompute")
        ]
        self._dcgm: DcgmMonitor | None = None
        self.identity = identity
        self.slices: list[NvmlDevice] = []

    def probes(self, settings: SamplerSettings) -> list[Probe]:
        self._dcgm = DcgmMonitor(settings, self.identity) if settings.dcgm else None
        whole = self.identity.instance is None
        return [
            *nvml_probes.facts(self._handle, self._card_handle, self._memory_share),
            *(nvml_probes.activity(self._handle) if whole else nvml_probes.not_on_slices()),
            nvml_probes.memory_used(self._handle),
            *nvml_probes.card_state(self._card_handle),
            *profiling_probes(self._card_handle, self.identity, settings, self._dcgm),
            *nvml_probes.errors_and_slowdowns(self._card_handle),
            xid_probe(self._card_handle, self.identity, settings.kernel_log),
        ]

    def processes(self) -> list[RunningProcess]:
        by_pid: dict[int, RunningProcess] = {}  # one process can be in two lists
        for names in self._process_calls:
            for entry in self._list_processes(names, required=names is self._process_calls[0]):
                size = entry.usedGpuMemory
                by_pid.setdefault(entry.pid, RunningProcess(entry.pid, size if size is None or size < 2**42 else None))
        return list(by_pid.values())

    def close(self) -> None:
        if self._dcgm:
            self._dcgm.close()

    def _list_processes(self, names: list[str], required: bool) -> list[Any]:
        while names:
            try:
                return list(call(names[0], self._handle))
            except GpuError as error:
                if not error.permanent or (required and len(names) == 1):
                    raise
                del names[0]
        return []


def _memory_size(handle: Any) -> float | None:
    try:
        size = float(memory(handle).total)
    except GpuError:
        return None
    return size if size < 2**42 else None


def _slices(card_handle: Any, card: Identity) -> list[NvmlDevice]:
    slots, slices = call("DeviceGetMaxMigDeviceCount", card_handle), []
    for slot in range(slots):
        try:
            handle = call("DeviceGetMigDeviceHandleByIndex", card_handle, slot)
        except GpuError as error:
            if error.reason.code in (NOTHING_NEW, "no_permission"):  # an empty slot, or another job's
                continue
            raise
        name, size = optional("DeviceGetName", handle) or card.model, _memory_size(handle)
        identity = card._replace(
            uuid=call("DeviceGetUUID", handle),
            model=name,
            memory_bytes=size,
            fraction=min(1.0, _compute_slices(handle, name or "") / slots),
            instance=(call("DeviceGetGpuInstanceId", handle), optional("DeviceGetComputeInstanceId", handle) or 0),
        )
        # Memory, and so bandwidth, is dealt out in eighths.
        memory_share = round(8 * size / card.memory_bytes) / 8 if size and card.memory_bytes else None
        slices.append(NvmlDevice(handle, card_handle, identity, memory_share))
    return slices


def _compute_slices(handle: Any, name: str) -> int:
    if attributes := optional("DeviceGetAttributes", handle):
        return int(attributes.computeInstanceSliceCount or attributes.gpuInstanceSliceCount or 1)
    profile = re.search(r"MIG (\d+)[cg]\.", name)
    return int(profile[1]) if profile else 1
