"""Records the driver's raw answers as plain data, leaving out all that could identify the machine."""

import ctypes
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from slurm_gpustats.gpu.nvidia.nvml_calls import VALUE_MEMBERS

DRIVER_CALL = re.compile(r"nvml((?:Device|System|Gpm|EventSet|Init|Shutdown)\w*)")
_KEPT_TEXT = frozenset({"DeviceGetName", "SystemGetDriverVersion", "DeviceGetPciInfo"})
_NUMBERS_THAT_IDENTIFY = re.compile("Serial|Pdi|BoardId|Platform|Fabric|AccountingPids")
_FIRST_PID, _PID_LIMIT = 4_190_001, 2**22


class Answer(NamedTuple):
    """One driver call and its result. A field call gives one for each field, so that batching does not matter."""

    at: float
    function: str
    arguments: list[Any]
    code: int
    value: Any = None


class Recorder:
    """Wraps nvidia-ml-py's functions for the rest of this process. Times are those of the monotonic clock."""

    def __init__(self, on_call: Callable[[str | None], None]) -> None:
        """`on_call` is called with each function's name before it runs, and with None after."""
        self.answers: list[Answer] = []
        self.durations: dict[str, list[float]] = {}
        self._on_call, self._inside = on_call, threading.local()
        self._handles: dict[int, str] = {}
        self._gpm_samples: dict[int, tuple[list[Any], float]] = {}
        self._uuids: dict[str, str] = {}
        self._pids: dict[int, int] = {}
        for name, function in list(vars(pynvml).items()):
            match = DRIVER_CALL.fullmatch(name)
            if match and callable(function) and not isinstance(function, type):
                setattr(pynvml, name, self._wrapped(match[1], function))

    def uuid(self, real: str) -> str:
        """A made-up UUID that always stands for this real one."""
        kind = "MIG" if real.startswith("MIG-") else "GPU"
        return self._uuids.setdefault(real, f"{kind}-00000000-0000-0000-0000-{len(self._uuids):012}")

    def pid(self, real: int) -> int:
        """A made-up pid that always stands for this real one."""
        if not 0 < real <= _PID_LIMIT:  # the driver garbled it, and playback must see that too
            return real
        return self._pids.setdefault(real, _FIRST_PID + len(self._pids))

    def label(self, handle: Any) -> str:
        """The name by which the recording refers to an NVML handle."""
        return self._handles.setdefault(_address(handle), f"handle{len(self._handles)}")

    def _wrapped(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*arguments: Any, **options: Any) -> Any:
            if getattr(self._inside, "call", False):  # the binding calls its own functions
                return function(*arguments, **options)
            self._inside.call = True
            self._on_call(name)
            start, code, result = time.monotonic(), pynvml.NVML_ERROR_UNKNOWN, None
            try:
                result, code = function(*arguments, **options), pynvml.NVML_SUCCESS
            except pynvml.NVMLError as error:
                code = error.value
                raise
            finally:
                self.durations.setdefault(name, []).append(time.monotonic() - start)
                self._inside.call = False
                self._on_call(None)
                self._note(start, name, [*arguments, *options.values()], code, result)
            return result

        return recorded

    def _note(self, at: float, name: str, arguments: list[Any], code: int, result: Any) -> None:
        if _NUMBERS_THAT_IDENTIFY.search(name):
            return
        if name == "DeviceGetFieldValues":
            for position, field in enumerate(arguments[1]):
                key = [self.label(arguments[0]), *((field, 0) if isinstance(field, int) else field)]
                self.answers.append(Answer(at, name, key, code, None if code else _field(result[position])))
            return
        if name == "GpmMetricsGet":
            source, since = self._gpm_samples.get(_address(arguments[0].sample1), ([], at))
            until = self._gpm_samples.get(_address(arguments[0].sample2), ([], at))[1]
            self.answers.append(Answer(until, name, source, code, None if code else _metrics(result, until - since)))
            return
        if name in ("GpmSampleGet", "GpmMigSampleGet"):
            *arguments, sample = arguments
            result = None
            if not code:
                self._gpm_samples[_address(sample)] = (self._plain(arguments), at)
        self.answers.append(
            Answer(at, name, self._plain(arguments), code, None if code else self._value(name, arguments, result))
        )

    def _value(self, name: str, arguments: list[Any], result: Any) -> Any:
        if name == "DeviceGetUUID":
            return self.uuid(result)
        if name == "DeviceGetSamples":
            member = VALUE_MEMBERS.get(result[0], "uiVal")
            return [result[0], [[sample.timeStamp, getattr(sample.sampleValue, member)] for sample in result[1]]]
        # A handle is named after its place, since a driver may hand out several for one device.
        if name == "DeviceGetHandleByIndex":
            self._handles[_address(result)] = f"card{arguments[0]}"
        elif name == "DeviceGetMigDeviceHandleByIndex":
            self._handles[_address(result)] = f"{self.label(arguments[0])}/slot{arguments[1]}"
        return self._plain(result, keep_text=name in _KEPT_TEXT)

    def _plain(self, value: Any, keep_text: bool = False) -> Any:
        """The value as data for JSON. Strings are left out unless `keep_text`, since they may identify the machine."""
        if isinstance(value, int | float):
            return value
        if isinstance(value, str):
            return value if keep_text else None
        if isinstance(value, list | tuple):
            return [self._plain(each, keep_text) for each in value]
        if isinstance(value, ctypes._Pointer):
            return self.label(value)
        if isinstance(value, ctypes.Structure | pynvml.nvmlFriendlyObject):
            names = [field[0] for field in value._fields_] if isinstance(value, ctypes.Structure) else vars(value)
            members = {name: self._plain(getattr(value, name), keep_text) for name in names}
            return members | {"pid": self.pid(members["pid"])} if "pid" in members else members
        return None


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _field(entry: Any) -> list[Any]:
    """A field's own return code, its type and its value."""
    member = None if entry.nvmlReturn else VALUE_MEMBERS.get(entry.valueType)
    return [entry.nvmlReturn, entry.valueType, member and getattr(entry.value, member)]


def _metrics(request: Any, seconds: float) -> dict[str, Any]:
    entries = request.metrics[: request.numMetrics]
    metrics = {str(each.metricId): [each.nvmlReturn, None if each.nvmlReturn else each.value] for each in entries}
    return {"seconds": round(seconds, 4), "metrics": metrics}
