"""A card's serial number, the recovery that it needs, and its remapped rows of memory."""

from typing import Any

import pynvml as nvml

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.gpu.nvidia.nvml_calls import FieldReader, optional
from slurm_gpustats.model.health import NO_RECOVERY, Condition

# By the values of nvmlDeviceGpuRecoveryAction_t. Older bindings have no names for the later ones.
_RECOVERY_ACTIONS = {
    0: NO_RECOVERY,
    1: "reset the GPU",
    2: "reboot the node",
    3: "stop the traffic between GPUs",
    4: "drain and reset the GPU",
    5: "recover the IMEX domain",
    6: "reset the GPU's PCIe bus",
    7: "reboot the system",
}
_NO_VALUE = 2**31 - 16  # the driver's markers for a missing value lie above this


def read_condition(card: Any) -> Condition:
    """Returns what the card tells. Cards before Ampere, and those in MIG mode, tell nothing of remapped rows."""
    serial = optional("DeviceGetSerial", card)
    condition = Condition(serial if serial and serial.strip("0") else None, _recovery_action(card))
    rows = optional("DeviceGetRemappedRows", card)
    if rows is None or max(rows) >= _NO_VALUE:
        return condition
    return Condition(*condition[:2], rows[0], rows[1], bool(rows[2]), bool(rows[3]))


def _recovery_action(card: Any) -> str | None:
    try:
        action = int(FieldReader(card).read(nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION))
    except GpuError:
        return None
    return _RECOVERY_ACTIONS.get(action, f"take NVML's recovery action {action}") if 0 <= action < _NO_VALUE else None
