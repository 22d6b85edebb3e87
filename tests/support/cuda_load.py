"""A known load for a real card, through the driver alone: cuda_load.py SECONDS PERIOD SHARE. Prints its busy time."""

import ctypes
import sys
import time

SPIN = b"""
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


def main(seconds, period, share):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if code := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")

    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(2**30))
    nanoseconds, rounds, start = ctypes.c_uint64(round(period * share * 1e9)), round(seconds / period), time.monotonic()
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    for done in range(1, rounds + 1):
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        time.sleep(max(0, start + done * period - time.monotonic()))
    print(rounds * period * share)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
