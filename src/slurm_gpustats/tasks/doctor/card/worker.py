"""The process that talks to the driver. It tells its parent of each step, call and result, one JSON line each."""

import json
import os
import sys
import time
from collections.abc import Iterator

from slurm_gpustats.core.diagnosis import Check, failed, passed
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.gpu.cuda_load import LoadProcess
from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.gpu.nvml import NvmlDriver
from slurm_gpustats.gpu.recorder import Recorder
from slurm_gpustats.gpu.recording import Recording, recording_text
from slurm_gpustats.node.replay import replay
from slurm_gpustats.tasks.doctor.card import assumptions, figures, start_up
from slurm_gpustats.tasks.doctor.card.evidence import Evidence
from slurm_gpustats.tasks.doctor.card.subject import Subject, find_subject, other_work
from slurm_gpustats.tasks.doctor.card.witness import WaitingClock, Witness

_LOAD_CURE = (
    "Run it where a CUDA program would run: in a job with a GPU, with CUDA_VISIBLE_DEVICES unset or naming one."
)


def _tell(kind: str, content: object) -> None:
    try:
        print(json.dumps([kind, content]), flush=True)
    except BrokenPipeError:  # an exception would pass for the driver's, and the load would go on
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
    subject = find_subject(driver, count, process.bare_uuid)
    identity = subject.device.identity
    yield passed("card", f"{identity.model} ({identity.uuid}), driver {version}")
    yield start_up.check_persistence(subject.card_handle)
    if work := other_work(subject):
        yield failed("free_card", f"{work}, so no load was put on it", "Name a free GPU in CUDA_VISIBLE_DEVICES.")
        return
    _tell("step", "measuring the load")
    yield from _under_load(subject, process, recorder, seconds)


def _under_load(subject: Subject, process: LoadProcess, recorder: Recorder, seconds: float) -> Iterator[Check]:
    witness = Witness(subject)
    witness.read_facts()
    clock = WaitingClock(witness.read)
    process.start(clock.zero, seconds)
    gpu = replay(subject.device, "here", "0", clock, seconds, Settings())
    clocks = {"Unix time": time.time(), "the time since boot": time.monotonic()}
    witness.read_whole_rings()
    _tell("step", "waiting for the load to end")
    load = process.finish()
    _tell("step", "trying the remaining calls")
    slice_codes = witness.try_card_calls_on_slice()
    received = witness.watch_copies(process)
    answers = [answer._replace(at=round(answer.at - clock.zero, 4)) for answer in recorder.answers]
    recording = Recording(
        recorder.uuid(subject.device.identity.uuid), load._replace(pid=recorder.pid(load.pid)), answers
    )
    _tell("recording", recording_text(recording))
    costs = assumptions.call_costs(recorder.durations)
    _tell("costs", costs)
    evidence = Evidence(answers, recorder.label(subject.card_handle), recorder.label(subject.handle))
    results = figures.check_figures(gpu, load, answers)
    yield from results
    yield assumptions.check_energy_counter(evidence, seconds)
    yield assumptions.check_ring_span(evidence)
    yield assumptions.check_ring_clock(evidence, clocks)
    yield assumptions.check_call_costs(costs)
    yield from assumptions.check_gpm(evidence, costs, is_root=os.geteuid() == 0)
    yield assumptions.check_violation_unit(evidence)
    yield assumptions.check_pcie_width(received)
    yield assumptions.check_slice_errors(slice_codes)
    yield assumptions.check_setup("vgpu", "on a vGPU", gpu.mode == "vgpu", results)
    yield assumptions.check_setup("mps", "under MPS", evidence.lists_mps_client(recording.load.pid), results)


def main(seconds: float) -> None:
    try:
        for check in _checks(seconds):
            _tell("check", check)
    except GpuError as error:
        if error.reason.code == "no_load":
            _tell("check", failed("load", str(error), _LOAD_CURE))
        else:
            _tell("check", failed("driver", str(error), "Run it on a machine where nvidia-smi works."))
    _tell("done", None)


if __name__ == "__main__":
    main(float(sys.argv[1]))
