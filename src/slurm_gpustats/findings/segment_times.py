"""Divides each GPU's time among the run's steps, or among its phases, as the findings need it.

It differs from the credited figures in two ways. Idle time is start-up, middle or tail as it is for the whole run.
And where a GPU waited for a step that did not hold it, that time is the step's, not the batch script's.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from slurm_gpustats.accounting.steps import is_unbroken, window_of
from slurm_gpustats.findings.gpu_time import GpuTime, gpu_time_of
from slurm_gpustats.model.figures import Figures, Idle
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.runs import Run, Segment
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.timeline import MAX_BUCKETS, Row

Window = tuple[float, float]
_MOST_SHARED_TIME = 0.1  # a step that shares more of its time with others did not run alone
_SLACK = 1.02


class SegmentTime(NamedTuple):
    """A step or a phase, with its part of each GPU's time, by the GPU's label."""

    segment: Segment
    gpu_times: dict[str, GpuTime]


def segment_times(run: Run, segments: list[Segment], used: list[GpuTime]) -> list[SegmentTime]:
    """Divides the time of these GPUs. The parts' idle and paused times never add up to more than a GPU's own."""
    # The less sure it is when a segment ran, the later it takes its share.
    ordered = sorted(segments, key=lambda each: (each.is_batch, not is_unbroken(each, run)))
    held = [{gpu.label: gpu for gpu in each.gpus} for each in ordered]
    alone = _steps_that_ran_alone(run) if ordered and ordered[-1].is_batch else set()
    divided = [SegmentTime(each, {}) for each in ordered]
    for whole in used:
        label = whole.gpu.label
        left = _Undivided(run, whole, gpu_time_of(held[-1][label]) if alone and label in held[-1] else None)
        for (segment, gpu_times), gpus in zip(divided, held, strict=True):
            if label in gpus:
                gpu_times[label] = left.take(segment, (segment.is_batch and left.batch) or gpu_time_of(gpus[label]))
            elif segment.id in alone and (waited := left.wait_for(segment)):
                gpu_times[label] = left.take(segment, waited)
    return divided


def overlap(first: Window, second: Window) -> float:
    return max(0.0, min(first[1], second[1]) - max(first[0], second[0]))


class _Undivided:
    """What is left of one GPU's idle time, and of the batch script's time on it."""

    def __init__(self, run: Run, whole: GpuTime, batch: GpuTime | None) -> None:
        self.batch, self._run, self._idle, self._paused = batch, run, whole.idle, whole.paused
        start = run.start or run.seen
        self._startup, self._tail = (start, start + whole.idle.startup), (run.seen - whole.idle.tail, run.seen)
        self._curve: Callable[[], Row] = cache(lambda: mean_curve([whole.gpu], UTIL, start, run.seen, MAX_BUCKETS))

    def take(self, segment: Segment, part: GpuTime) -> GpuTime:
        """Says, by when the segment ran, which of the GPU's idle time this part's is."""
        window, left, seconds = window_of(segment, self._run), self._idle, part.idle.total
        startup = min(seconds, left.startup, overlap(window, self._startup))
        tail = min(seconds - startup, left.tail, overlap(window, self._tail))
        middle, paused = min(seconds - startup - tail, left.middle), min(part.paused, self._paused)
        self._idle = Idle(0.0, left.startup - startup, left.middle - middle, left.tail - tail)
        self._paused -= paused
        return part._replace(idle=Idle(0.0, startup, middle, tail), paused=paused)

    def wait_for(self, step: Segment) -> GpuTime | None:
        """Takes from the batch script the time for which the GPU surely did nothing while this step ran."""
        batch, elapsed = self.batch, step.elapsed or 0.0
        if batch is None:
            return None
        quiet, at_the_ends = elapsed - batch.working, 0.0
        if is_unbroken(step, self._run):
            window = window_of(step, self._run)
            at_the_ends = overlap(window, self._startup) + overlap(window, self._tail)
            quiet = max(quiet, at_the_ends)
            if quiet * _SLACK < elapsed:  # the script itself has used the GPU, perhaps at another time
                quiet = max(quiet, self._quiet_in_timeline(window))
        quiet = min(quiet, elapsed, batch.idle.total + batch.paused)
        if quiet <= 0:
            return None
        gaps = batch.paused + min(batch.idle.total, self._idle.middle)
        paused = min(batch.paused, max(0.0, quiet - at_the_ends) * batch.paused / (gaps or 1.0))
        idle = min(batch.idle.total, quiet - paused)
        self.batch = batch._replace(
            measured=batch.measured - idle - paused,
            idle=Idle(middle=batch.idle.total - idle),
            paused=batch.paused - paused,
        )
        return GpuTime(batch.gpu._replace(figures=Figures()), idle + paused, Idle(middle=idle), paused, 0.0)

    def _quiet_in_timeline(self, window: Window) -> float:
        start = self._startup[0]
        width = (self._run.seen - start) / MAX_BUCKETS
        moments = [start + point * width for point, util in enumerate(self._curve()) if util is not None and util < 1]
        return sum(overlap(window, (moment, moment + width)) for moment in moments)


def _steps_that_ran_alone(run: Run) -> set[str | None]:
    """The ids of the steps for which the rest of the job's GPUs can be said to have waited."""
    steps = run.steps[1:]
    if sum(step.elapsed or 0.0 for step in run.steps) <= _SLACK * (run.elapsed or 0.0):
        return {step.id for step in steps if step.has_known_gpus}
    # A step without GPUs that runs beside the others, such as a monitor, keeps nothing waiting.
    rivals, alone = [step for step in steps if step.gpus or not step.has_known_gpus], set()
    for step in sorted(steps, key=lambda step: -(step.elapsed or 0.0)):
        window = window_of(step, run)
        shared = sum(overlap(window, window_of(other, run)) for other in rivals if other is not step)
        if step.has_known_gpus and is_unbroken(step, run) and shared <= _MOST_SHARED_TIME * (step.elapsed or 0.0):
            alone.add(step.id)
            rivals += [] if step.gpus else [step]
    return alone
