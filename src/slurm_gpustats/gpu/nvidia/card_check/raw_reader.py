"""Asks the driver directly, between the sampler's polls. The recorder keeps the answers.

This gives the checks readings that our own code has not touched. It also lets a recording be played back to a later
sampler, which may poll at other times or for other metrics.
"""

import pynvml

from slurm_gpustats.gpu.nvidia.card_check.tested_gpu import TestedGpu, process_list
from slurm_gpustats.gpu.nvidia.cuda_load import HELD_BYTES, LoadProcess
from slurm_gpustats.gpu.nvidia.nvml_calls import VALUE_MEMBERS, optional

VIOLATION_FIELDS = range(pynvml.NVML_FI_DEV_PERF_POLICY_POWER, pynvml.NVML_FI_DEV_PERF_POLICY_RELIABILITY + 1)
_RINGS = (pynvml.NVML_GPU_UTILIZATION_SAMPLES, pynvml.NVML_MEMORY_UTILIZATION_SAMPLES)
_FACTS = ("Index", "PciInfo", "Architecture", "NumaNodeId", "AddressingMode", "ComputeMode", "CudaComputeCapability")
_WHOLE_CARD_CALLS = {
    "UtilizationRates": (),
    "Samples": (pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0),
    "PowerUsage": (),
    "TotalEnergyConsumption": (),
    "Temperature": (pynvml.NVML_TEMPERATURE_GPU,),
    "ClockInfo": (pynvml.NVML_CLOCK_SM,),
    "EncoderUtilization": (),
}


class RawReader:
    """Makes NVML calls only so that the recorder has their answers."""

    def __init__(self, tested: TestedGpu) -> None:
        self._handle, self._card = tested.handle, tested.card_handle
        self._is_slice = tested.device.identity.instance is not None
        self._cursors = dict.fromkeys(_RINGS, 0)

    def read_facts(self) -> None:
        for name in _FACTS:
            optional(f"DeviceGet{name}", self._card)

    def read(self) -> None:
        for name in ("PowerUsage", "TotalEnergyConsumption", "UtilizationRates", "CurrentClocksThrottleReasons"):
            optional(f"DeviceGet{name}", self._card)
        optional("DeviceGetMemoryInfo", self._handle, pynvml.nvmlMemory_v2)
        optional("DeviceGetFieldValues", self._card, list(VIOLATION_FIELDS))
        for kind in ("Compute", "MPSCompute"):
            process_list(kind, self._handle)
        for ring, cursor in self._cursors.items():
            answer = optional("DeviceGetSamples", self._card, ring, cursor)
            if answer:
                self._cursors[ring] = max([cursor, *(sample.timeStamp for sample in answer[1])])

    def read_whole_rings(self) -> None:
        for ring in _RINGS:
            optional("DeviceGetSamples", self._card, ring, 0)

    def try_card_calls_on_slice(self) -> dict[str, int]:
        """Makes whole-card calls on a MIG slice, and returns NVML's own return codes, which `call` would merge."""
        codes = {}
        for name, arguments in _WHOLE_CARD_CALLS.items() if self._is_slice else ():
            try:
                getattr(pynvml, f"nvmlDeviceGet{name}")(self._handle, *arguments)
                codes[name] = pynvml.NVML_SUCCESS
            except pynvml.NVMLError as error:
                codes[name] = error.value
        return codes

    def watch_copies(self, load: LoadProcess) -> list[int]:
        """Reads the PCIe counter of received bytes while over 2**32 bytes are copied.

        Empty if the card has no counter.
        """
        counts = [self._received_bytes()]
        while counts[-1] is not None and (len(counts) - 1) * HELD_BYTES <= 2**32:
            load.copy_to_card()
            counts.append(self._received_bytes())
        return [count for count in counts if count is not None]

    def _received_bytes(self) -> int | None:
        field = getattr(pynvml, "NVML_FI_DEV_PCIE_COUNT_RX_BYTES", None)  # older bindings lack it
        entries = field and optional("DeviceGetFieldValues", self._card, [field])
        if not entries or entries[0].nvmlReturn or entries[0].valueType not in VALUE_MEMBERS:
            return None
        return int(getattr(entries[0].value, VALUE_MEMBERS[entries[0].valueType]))
