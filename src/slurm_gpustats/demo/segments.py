"""The demo's job with steps, and its job with phases."""

from typing import NamedTuple

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.job_info import SlurmStep
from slurm_gpustats.model.segments import BATCH
from slurm_gpustats.node.sampler.replay import ScriptedStep, SegmentScript
from slurm_gpustats.stats.step_log import StepFacts

_EPOCHS = 6


class DividedJob(NamedTuple):
    loads: list[list[Load]]
    """For each GPU."""
    script: SegmentScript

    def slurm_steps(self, start: float) -> list[SlurmStep]:
        """What Slurm's accounting would say of its steps."""
        return [SlurmStep(BATCH, BATCH, "COMPLETED")] + [
            SlurmStep(str(number), step.facts.job_name, "COMPLETED", int(start + step.start), int(start + step.end))
            for number, step in enumerate(self.script.steps)
        ]


def pipeline(seconds: float) -> DividedJob:
    """Prepares without a GPU, trains on four, and evaluates on one. A profiler joins the training for a while."""

    def step(name: str, first: float, last: float, slots: str) -> ScriptedStep:
        return ScriptedStep(first * seconds, last * seconds, StepFacts(frozenset(slots), name, "python"))

    steps = [step("prepare", 0, 0.15, ""), step("train", 0.15, 0.7, "0123"), step("profile", 0.3, 0.4, "3")]
    loads = [[Load(0.15 * seconds), Load(0.55 * seconds, util, 68)] for util in (93, 92, 92, 91)]
    loads = [[*load, Load(seconds) if slot else Load(seconds, 64, 21)] for slot, load in enumerate(loads)]
    return DividedJob(loads, SegmentScript([*steps, step("evaluate", 0.7, 1, "0")]))


def marked(seconds: float) -> DividedJob:
    """One process that loads its data, and then trains and validates in turns, all in FP32."""
    epoch = 0.8 * seconds / _EPOCHS
    load, marks = [Load(0.2 * seconds, 0, 2)], [(1.0, "load data")]
    for number in range(_EPOCHS):
        load += [Load(0.8 * epoch, 90, 54, pipes=(0, 62)), Load(0.2 * epoch, 45, 30, pipes=(0, 30))]
        marks += [(0.2 * seconds + (number + at) * epoch, name) for at, name in ((0, "train"), (0.8, "validate"))]
    return DividedJob([[*load, Load(seconds)]] * 2, SegmentScript([], marks))
