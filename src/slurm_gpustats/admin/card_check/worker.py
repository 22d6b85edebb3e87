"""The process that talks to the driver. It tells its parent of each step, call and result, one JSON line each."""

import json
import os
import sys
import time
from collections.abc import Iterator

from slurm_gpustats.admin.card_check import DRIVER_CURE, assumptions, figures, start_up
from slurm_gpustats.admin.card_check.raw_answers import RawAnswers
from slurm_gpustats.admin.card_check.raw_reader import RawReader, WaitingClock
from slurm_gpustats.admin.card_check.tested_gpu import TestedGpu, find_tested_gpu, is_stuck, other_work
from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.gpu.nvidia.cuda_load import LoadProcess
from slurm_gpustats.gpu.nvidia.nvml import NvmlDriver
from slurm_gpustats.gpu.nvidia.recorder import Recorder
from slurm_gpustats.gpu.nvidia.recording import Recording, recording_text
from slurm_gpustats.model.diagnosis import Check, failed, passed
from slurm_gpustats.model.enums import GpuMode, ReasonCode
from slurm_gpustats.node.sampler.cross_checks.utilisation import STUCK
from slurm_gpustats.node.sampler.replay import replay
from slurm_gpustats.settings.site import Settings

_LOAD_CURE = (
    "Run it where a CUDA program would run: in a job with a GPU, with CUDA_VISIBLE_DEVICES unset or naming one."
)


def _tell(kind: str, content: object) -> None:
    try:
        print(json.dumps([kind, content]), flush=True)
    except BrokenPipeError:  # the parent is gone; an exception would be taken for a driver error, and the load go on
        os._exit(1)


def _checks(seconds: float) -> Iterator[Check]:
    os.environ.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # it disables most calls
    _tell("step", "starting NVML")
    yield from start_up.check_start()
    recorder, driver = Recorder(lambda name: _tell("call", name)), NvmlDriver()
    count, version = driver.start()
    _tell("step", "starting CUDA")
    process = LoadProcess()
    _tell("step", "finding the card")
    tested = find_tested_gpu(driver, count, process.bare_uuid)
    identity = tested.device.identity
    yield passed("card", f"{identity.model} ({identity.uuid}), driver {version}")
    yield start_up.check_persistence(tested.card_handle)
    if work := other_work(tested):
        yield failed("free_card", f"{work}, so no load was put on it", "Name a free GPU in CUDA_VISIBLE_DEVICES.")
        return
    if is_stuck(tested):
        cure = f"As root, run `nvidia-smi --gpu-reset -i {identity.card_uuid}`, or reboot."
        yield failed("stuck", STUCK.message, cure)
        return
    _tell("step", "measuring the load")
    yield from _under_load(tested, process, recorder, seconds)


def _under_load(tested: TestedGpu, process: LoadProcess, recorder: Recorder, seconds: float) -> Iterator[Check]:
    raw_reader = RawReader(tested)
    raw_reader.read_facts()
    clock = WaitingClock(raw_reader.read)
    process.start(clock.zero, seconds)
    gpu = replay(tested.device, "here", "0", clock, seconds, Settings())
    clocks = {"Unix time": time.time(), "the time since boot": time.monotonic()}
    raw_reader.read_whole_rings()
    _tell("step", "waiting for the load to end")
    load = process.finish()
    _tell("step", "trying the remaining calls")
    slice_codes = raw_reader.try_card_calls_on_slice()
    received = raw_reader.watch_copies(process)
    answers = [answer._replace(at=round(answer.at - clock.zero, 4)) for answer in recorder.answers]
    recording = Recording(
        recorder.uuid(tested.device.identity.uuid), load._replace(pid=recorder.pid(load.pid)), answers
    )
    _tell("recording", recording_text(recording))
    costs = assumptions.call_costs(recorder.durations)
    _tell("costs", costs)
    raw = RawAnswers(answers, recorder.label(tested.card_handle), recorder.label(tested.handle))
    results = figures.check_figures(gpu, load, answers)
    yield from results
    yield assumptions.check_energy_counter(raw, seconds)
    yield assumptions.check_ring_span(raw)
    yield assumptions.check_ring_clock(raw, clocks)
    yield assumptions.check_call_costs(costs)
    yield from assumptions.check_gpm(raw, costs, is_root=os.geteuid() == 0)
    yield assumptions.check_violation_unit(raw)
    yield assumptions.check_pcie_width(received)
    yield assumptions.check_slice_errors(slice_codes)
    yield assumptions.check_setup("vgpu", "on a vGPU", gpu.mode == GpuMode.VGPU, results)
    yield assumptions.check_setup("mps", "under MPS", raw.lists_mps_client(recording.load.pid), results)


def main(seconds: float) -> None:
    try:
        for check in _checks(seconds):
            _tell("check", check)
    except GpuError as error:
        if error.reason.code == ReasonCode.NO_LOAD:
            _tell("check", failed("load", str(error), _LOAD_CURE))
        elif error.reason.code == ReasonCode.NO_DRIVER:
            _tell("check", failed("driver", str(error), "Run it on a machine where nvidia-smi works."))
        else:
            _tell("check", failed("driver", str(error), DRIVER_CURE))
    _tell("done", None)


if __name__ == "__main__":
    main(float(sys.argv[1]))
