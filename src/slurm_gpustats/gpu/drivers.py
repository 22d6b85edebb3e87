"""The one place that picks the GPU driver."""

import json
import os

from slurm_gpustats.core.codec import decode
from slurm_gpustats.gpu.device import Driver

DEMO_VARIABLE = "SGPU_DEMO_GPUS"


def choose_driver() -> Driver:
    """Each is imported only when it is chosen, to keep the sampler small."""
    if DEMO_VARIABLE in os.environ:
        from slurm_gpustats.gpu.simulated import Script, SimulatedDriver

        return SimulatedDriver(decode(list[Script], json.loads(os.environ[DEMO_VARIABLE])))
    from slurm_gpustats.gpu.nvml import NvmlDriver

    return NvmlDriver()
