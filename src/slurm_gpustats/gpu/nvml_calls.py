"""The one place that calls nvidia-ml-py, and turns whatever it raises into a GpuError."""

from typing import Any

import pynvml

from slurm_gpustats.gpu.device import NOT_SUPPORTED, GpuError

NOTHING_NEW = "no_data"
_UNSUPPORTED = (NOT_SUPPORTED, "this card or driver does not report it")
_NO_DRIVER = ("no_driver", "no NVIDIA driver could be loaded")
_REASONS = {
    **dict.fromkeys((2, 3, 13, 25, 26), _UNSUPPORTED),
    **dict.fromkeys((1, 9, 12, 28), _NO_DRIVER),
    **dict.fromkeys((6, 7, 10, 21, 27), (NOTHING_NEW, "the driver had no reading")),
    4: ("no_permission", "the driver refused for want of rights"),
    15: ("gpu_lost", "the GPU was lost (NVML error 15)"),
    16: ("gpu_lost", "the GPU needs a reset (NVML error 16)"),
    18: ("driver_mismatch", "the NVIDIA driver and its library differ in version (NVML error 18)"),
}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def error_for(code: int) -> GpuError:
    return GpuError(*_REASONS.get(code, ("driver_error", f"the driver failed with NVML error {code}")))


def call(name: str, *arguments: Any) -> Any:
    function = getattr(pynvml, f"nvml{name}", None)
    if function is None:  # an older binding
        raise GpuError(*_UNSUPPORTED)
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        raise error_for(error.value) from None
    except Exception as error:  # the binding also raises plain exceptions
        raise GpuError("driver_error", f"nvml{name} failed: {error}") from None


def optional(name: str, *arguments: Any) -> Any:
    try:
        return call(name, *arguments)
    except GpuError:
        return None


def field(handle: Any, field_id: int, scope: int = 0) -> float:
    """Overall success means little: each entry has its own return code."""
    entry = call("DeviceGetFieldValues", handle, [(field_id, scope)])[0]
    if entry.nvmlReturn:
        raise error_for(entry.nvmlReturn)
    if not 0 <= entry.valueType < len(_VALUE_MEMBERS):
        raise GpuError(*_UNSUPPORTED)
    return float(getattr(entry.value, _VALUE_MEMBERS[entry.valueType]))


def memory(handle: Any) -> Any:
    """Version 2 leaves out the driver's reserve. Drivers before 510 have only version 1, where there is none."""
    try:
        info = call("DeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2)
    except GpuError as error:
        if error.reason.code != NOT_SUPPORTED:
            raise
        info = call("DeviceGetMemoryInfo", handle)
    if not info.total:
        raise GpuError(*_UNSUPPORTED)
    return info


def new_gpm_request() -> Any:
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version = 1
    return request
