"""A known load on CUDA's first device, through libcuda alone. It runs in a process of its own, as a job would."""

import ctypes
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.model.enums import ReasonCode

HELD_BYTES = 2**30
_PIECE_BYTES = 2**26
_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
_BLOCKS_PER_SM = 4  # few enough to run at once, and enough to leave no SM out
_KERNEL_SECONDS = 0.3  # a card that drives a display kills long kernels
_REST_SHARE = 0.1
# For each stage: its end as a share of the run, the seconds between kernel starts, and whether kernels use every SM.
_STAGES = ((0.35, 0.0, False), (0.6, 1.0, False), (0.85, 0.0, True))
_SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 now, end;
    .reg .pred early;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
"""


class Kernel(NamedTuple):
    """One kernel that ran: when, for how long, and on what share of the SMs."""

    start: float
    seconds: float
    sm_share: float


class Load(NamedTuple):
    """What was done to the card in a run of this many seconds."""

    seconds: float
    pid: int
    held_bytes: int
    kernels: list[Kernel]

    @property
    def util_percent(self) -> float:
        return 100 * sum(kernel.seconds for kernel in self.kernels) / self.seconds

    @property
    def sm_percent(self) -> float:
        return 100 * sum(kernel.seconds * kernel.sm_share for kernel in self.kernels) / self.seconds


class LoadProcess:
    """The child process that makes the load. It leaves the card alone until `start`, and ends with this one."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.bare_uuid: str = self._answer()
        """The device's UUID without GPU- or MIG-. Asking CUDA spares us a guess at how it orders the cards."""

    def start(self, origin: float, seconds: float) -> None:
        self._seconds = seconds
        self._ask("run", origin, seconds)

    def finish(self) -> Load:
        return Load(self._seconds, self._process.pid, HELD_BYTES, [Kernel(*each) for each in self._answer()])

    def copy_to_card(self) -> None:
        """Sends HELD_BYTES over the bus."""
        self._ask("copy")
        self._answer()

    def _ask(self, *request: object) -> None:
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def _answer(self) -> Any:
        for line in self._process.stdout or ():
            if line.startswith("{"):
                reply = json.loads(line)
                if "error" in reply:
                    raise GpuError(ReasonCode.NO_LOAD, reply["error"])
                return reply["answer"]
        raise GpuError(ReasonCode.NO_LOAD, f"the process that calls CUDA ended with status {self._process.wait()}")


class _Cuda:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._device, self._memory = ctypes.c_int(), ctypes.c_uint64()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(self._device), 0)

    def bare_uuid(self) -> str:
        raw = ctypes.create_string_buffer(16)
        # Only the second version gives a slice's own UUID.
        name = "cuDeviceGetUuid_v2" if hasattr(self._library, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        self._call(name, raw, self._device)
        return str(uuid.UUID(bytes=raw.raw))

    def run(self, origin: float, seconds: float) -> Iterator[Kernel]:
        time.sleep(max(0.0, origin + _REST_SHARE * seconds - time.monotonic()))
        spin, sm_count = self._prepare()
        nanoseconds = ctypes.c_uint64(round(_KERNEL_SECONDS * 1e9))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
        for end, period, is_wide in _STAGES:
            blocks = _BLOCKS_PER_SM * sm_count if is_wide else 1
            while (start := time.monotonic() - origin) < end * seconds:
                self._call("cuLaunchKernel", spin, blocks, 1, 1, 1, 1, 1, 0, None, parameters, None)
                self._call("cuCtxSynchronize")
                yield Kernel(round(start, 4), _KERNEL_SECONDS, 1.0 if is_wide else 1 / sm_count)
                time.sleep(max(0.0, origin + start + period - time.monotonic()))

    def copy(self) -> None:
        piece = ctypes.create_string_buffer(_PIECE_BYTES)
        for _ in range(HELD_BYTES // _PIECE_BYTES):
            self._call("cuMemcpyHtoD_v2", self._memory, piece, ctypes.c_size_t(_PIECE_BYTES))
        self._call("cuCtxSynchronize")

    def _prepare(self) -> tuple[ctypes.c_void_p, int]:
        context, module, spin = (ctypes.c_void_p() for _ in range(3))
        count = ctypes.c_int()
        self._call("cuDeviceGetAttribute", ctypes.byref(count), _CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, self._device)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuModuleLoadData", ctypes.byref(module), _SPIN)
        self._call("cuModuleGetFunction", ctypes.byref(spin), module, b"spin")
        self._call("cuMemAlloc_v2", ctypes.byref(self._memory), ctypes.c_size_t(HELD_BYTES))
        return spin, count.value

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            words = ctypes.c_char_p()
            self._library.cuGetErrorString(code, ctypes.byref(words))
            raise OSError(f"{name} failed with CUDA error {code} ({(words.value or b'unknown').decode()})")


def _serve() -> None:
    """The child process: answers each request on stdin with a line of JSON."""

    def reply(**message: object) -> None:
        print(json.dumps(message), flush=True)

    try:
        cuda = _Cuda()
        reply(answer=cuda.bare_uuid())
        for verb, *arguments in map(json.loads, sys.stdin):
            if verb == "copy":
                cuda.copy()
            reply(answer=list(cuda.run(*arguments)) if verb == "run" else None)
    except (OSError, AttributeError) as error:  # AttributeError: this libcuda lacks a function
        reply(error=str(error))


if __name__ == "__main__":
    _serve()
