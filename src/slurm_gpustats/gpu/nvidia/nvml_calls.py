"""The one place that calls nvidia-ml-py, and turns whatever it raises into a GpuError."""

from typing import Any

import pynvml as nvml

from slurm_gpustats.gpu.call_guard import GUARD
from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.model.enums import ReasonCode

_UNSUPPORTED = (ReasonCode.NOT_SUPPORTED, "this card or driver does not report it")
_NO_DRIVER = (ReasonCode.NO_DRIVER, "no NVIDIA driver could be loaded")
_NO_READING = (ReasonCode.NO_DATA, "the driver had no reading")
_REASONS = {
    nvml.NVML_ERROR_INVALID_ARGUMENT: _UNSUPPORTED,
    nvml.NVML_ERROR_NOT_SUPPORTED: _UNSUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND: _UNSUPPORTED,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: _UNSUPPORTED,
    nvml.NVML_ERROR_DEPRECATED: _UNSUPPORTED,
    nvml.NVML_ERROR_UNINITIALIZED: _NO_DRIVER,
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: _NO_DRIVER,
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: _NO_DRIVER,
    nvml.NVML_ERROR_GPU_NOT_FOUND: _NO_DRIVER,
    nvml.NVML_ERROR_NOT_FOUND: _NO_READING,
    nvml.NVML_ERROR_INSUFFICIENT_SIZE: _NO_READING,
    nvml.NVML_ERROR_TIMEOUT: _NO_READING,
    nvml.NVML_ERROR_NO_DATA: _NO_READING,
    nvml.NVML_ERROR_NOT_READY: _NO_READING,
    nvml.NVML_ERROR_NO_PERMISSION: (ReasonCode.NO_PERMISSION, "the driver refused for want of rights"),
    nvml.NVML_ERROR_GPU_IS_LOST: (ReasonCode.GPU_LOST, "the GPU was lost (NVML error 15)"),
    nvml.NVML_ERROR_RESET_REQUIRED: (ReasonCode.GPU_LOST, "the GPU needs a reset (NVML error 16)"),
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        ReasonCode.DRIVER_MISMATCH,
        "the NVIDIA driver and its library differ in version (NVML error 18)",
    ),
}
VALUE_MEMBERS = {
    nvml.NVML_VALUE_TYPE_DOUBLE: "dVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_LONG: "ulVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
    nvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
    nvml.NVML_VALUE_TYPE_SIGNED_INT: "siVal",
    nvml.NVML_VALUE_TYPE_UNSIGNED_SHORT: "usVal",
}
# nvml.h promises thread safety, but real drivers crash when two threads are in these, even for different cards.
_NOT_THREAD_SAFE = frozenset(
    {
        *("DeviceGetFieldValues", "GpmQueryDeviceSupport", "GpmSampleAlloc"),
        *("GpmSampleGet", "GpmMigSampleGet", "GpmMetricsGet"),
    }
)
_TRIES = 3


def error_for(code: int) -> GpuError:
    reason = _REASONS.get(code, (ReasonCode.DRIVER_ERROR, f"the driver failed with NVML error {code}"))
    # INVALID_ARGUMENT can mean that a handle does not take the call, but drivers also return it as a one-off.
    return GpuError(*reason, permanent=False if code == nvml.NVML_ERROR_INVALID_ARGUMENT else None)


def call(name: str, *arguments: Any) -> Any:
    """Calls the function nvml<name>, unless the guard bars it. Any failure is raised as a GpuError."""
    full_name = f"nvml{name}"
    function = getattr(nvml, full_name, None)
    if function is None:  # an older binding
        raise GpuError(*_UNSUPPORTED)
    if GUARD.bad_calls:
        GUARD.check(full_name)
    try:
        return GUARD.alone(full_name, function, arguments) if name in _NOT_THREAD_SAFE else function(*arguments)
    except nvml.NVMLError as error:
        raise error_for(error.value) from None
    except GpuError:
        raise
    except Exception as error:  # the binding also raises plain exceptions
        raise GpuError(ReasonCode.DRIVER_ERROR, f"{full_name} failed: {error}") from None


def insist(name: str, *arguments: Any) -> Any:
    """As `call`, with retries. Use it where one passing failure would leave the rest of the job unmeasured."""
    for _ in range(_TRIES - 1):
        try:
            return call(name, *arguments)
        except GpuError as error:
            if error.permanent:
                raise
    return call(name, *arguments)


def optional(name: str, *arguments: Any) -> Any:
    """As `insist`, but None if the call fails."""
    try:
        return insist(name, *arguments)
    except GpuError:
        return None


def memory(handle: Any) -> Any:
    """A device's memory figures, by version 2 of the call, which does not count the driver's reserve as used.

    Drivers before 510 have only version 1, and no reserve.
    """
    try:
        info = insist("DeviceGetMemoryInfo", handle, nvml.nvmlMemory_v2)
    except GpuError as error:
        if error.reason.code != ReasonCode.NOT_SUPPORTED or not error.permanent:
            raise
        info = call("DeviceGetMemoryInfo", handle)
    if not info.total:
        raise GpuError(*_UNSUPPORTED)
    return info


class FieldReader:
    """Reads all of a card's fields in one call at each poll, since field calls queue up behind each other."""

    def __init__(self, card: Any) -> None:
        self._card = card
        self._wanted: list[tuple[int, int]] = []
        self._unread: dict[tuple[int, int], Any] = {}

    def read(self, field_id: int, scope: int = 0) -> float:
        field = (field_id, scope)
        if field not in self._unread:
            if field not in self._wanted:
                self._wanted.append(field)
            # Each poll reads the fields in the same order, so only this one and those after it are still needed.
            fields = self._wanted[self._wanted.index(field) :]
            self._unread = dict(zip(fields, call("DeviceGetFieldValues", self._card, fields), strict=True))
        entry = self._unread.pop(field)
        # The call's own success means little: each entry has a return code.
        if entry.nvmlReturn or entry.valueType not in VALUE_MEMBERS:
            error = error_for(entry.nvmlReturn or nvml.NVML_ERROR_NOT_SUPPORTED)
            if error.permanent:
                self._wanted.remove(field)
            raise error
        return float(getattr(entry.value, VALUE_MEMBERS[entry.valueType]))
