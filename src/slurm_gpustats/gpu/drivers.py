"""The one place that picks the GPU vendor: its driver, and its rules."""

import json
import os

from slurm_gpustats.codec import decode
from slurm_gpustats.gpu.device import Driver, VendorRules
from slurm_gpustats.gpu.nvidia import rules as nvidia_rules

DEMO_VARIABLE = "SGPU_DEMO_GPUS"


def choose_driver() -> Driver:
    """The demo's simulated driver or NVML. Each is imported only when chosen, to keep the sampler small."""
    if DEMO_VARIABLE in os.environ:
        from slurm_gpustats.gpu.simulated import Script, SimulatedDriver

        return SimulatedDriver(decode(list[Script], json.loads(os.environ[DEMO_VARIABLE])))
    from slurm_gpustats.gpu.nvidia.nvml import NvmlDriver

    return NvmlDriver()


def vendor_rules() -> VendorRules:
    """Always NVIDIA's rules, since the demo's simulated cards pose as NVIDIA's."""
    return nvidia_rules
