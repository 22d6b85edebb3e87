"""Suspects a hang: GPUs that spin at low power, or a job that was killed while it held their memory and did nothing."""

from typing import NamedTuple

from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.findings.waiting import holding_up, name_of
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import LONGEST_WAIT, MEMORY, WAITING
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.curves import mean_curve

_KILLED_STATES = ("TIMEOUT", "CANCELLED", "FAILED")  # a collective's watchdog ends a job as FAILED
_NEARLY_ALL = 0.9
_LEAST_HELD_BYTES = 2**28
_STOPPED_APART_SECONDS = 10.0


class Hang(NamedTuple):
    finding: Finding
    gpu_times: list[GpuTime]
    """Without the idle time that the hang has claimed, and without unused GPUs that it explains."""
    busy_hours: float = 0.0
    """The part of its hours in which the GPUs read as busy, and which so are not idle hours."""


def find_hang(run: Run, gpu_times: list[GpuTime], settings: FindingSettings) -> Hang | None:
    used = [each for each in gpu_times if not each.is_unused(settings)]
    if not used:
        return None
    return _spinning(run, gpu_times, used, settings) or _silent(run, gpu_times, used, settings)


def held_in_tail(run: Run, gpu_time: GpuTime) -> float:
    """The memory that the GPU still held late in its idle tail, or 0 if the program had let most of it go."""
    gpu, tail = gpu_time.gpu, gpu_time.idle.tail
    gauge = gpu.figures.gauges.get(MEMORY)
    if gauge is None or not tail:
        return 0.0
    # The very last reading may be from after the kill.
    [late] = mean_curve([gpu], MEMORY, run.seen - 0.3 * tail, run.seen - 0.2 * tail, 1)
    held = max(late or 0.0, gauge.last or 0.0)
    return held if held >= max(_LEAST_HELD_BYTES, gpu_time.number("memory_working_peak_bytes") / 2) else 0.0


def _spinning(run: Run, gpu_times: list[GpuTime], used: list[GpuTime], settings: FindingSettings) -> Hang | None:
    """A GPU that waits in a collective reads as busy, but draws little."""
    hung = [each for each in used if each.number(LONGEST_WAIT) >= settings.hang_seconds]
    if not hung:
        return None
    longest = max(hung, key=lambda each: (each.number(LONGEST_WAIT), each.working))
    seconds = longest.number(LONGEST_WAIT)
    from_the_start = seconds >= _NEARLY_ALL * longest.working
    if from_the_start and run.info.state == "COMPLETED":  # it had light kernels
        return None
    # Where a GPU works on while the rest wait, it is holding them up, and the job is not hung.
    slow = holding_up(used)
    if any(e.working >= _NEARLY_ALL * longest.working and e.util >= settings.low_utilization_percent for e in slow):
        return None
    # A rank that died, or never came, rests while the others wait for it.
    never_came = [each for each in gpu_times if each not in used] if from_the_start else []
    stopped = [each for each in used if each not in hung and each.idle.tail >= seconds / 2]
    busy_hours = sum(each.hours(each.number(LONGEST_WAIT)) for each in hung)
    hours = busy_hours + sum(e.hours(e.quiet) for e in never_came) + sum(e.hours(e.idle.tail) for e in stopped)
    involved = used + never_came
    resting = [each for each in involved if each.number(WAITING) < seconds / 2]
    odd_one = name_of(resting, involved) or name_of(slow, involved) or name_of(hung, involved)
    evidence = {"seconds": seconds, "gpus": len(hung), "odd_one_out": odd_one}
    left = [_without_tail(each) if each in stopped else each for each in gpu_times if each not in never_came]
    return Hang(Finding("possible_hang", "note", hours, evidence), left, busy_hours)


def _silent(run: Run, gpu_times: list[GpuTime], used: list[GpuTime], settings: FindingSettings) -> Hang | None:
    """A program that had finished would have given its memory back."""
    if run.info.state not in _KILLED_STATES or run.info.is_interactive:
        return None
    seconds = min(each.idle.tail for each in used)
    if seconds < max(settings.min_idle_seconds, settings.min_share_percent / 100 * (run.elapsed or 0.0), 1e-9):
        return None
    held = [held_in_tail(run, each) for each in used]
    if 2 * sum(map(bool, held)) < len(used):
        return None
    let_go = [each for each, size in zip(used, held, strict=True) if not size]
    stopped_first = [each for each in used if each.idle.tail > seconds + _STOPPED_APART_SECONDS]
    odd_one = name_of(let_go, used) or name_of(stopped_first, used)
    evidence = {"seconds": seconds, "gpus": len(used), "odd_one_out": odd_one, "held_bytes": max(held)}
    hours = sum(each.hours(each.idle.tail) for each in used)
    left = [_without_tail(each) if each in used else each for each in gpu_times]
    return Hang(Finding("possible_hang", "note", hours, evidence), left)


def _without_tail(gpu_time: GpuTime) -> GpuTime:
    idle: Idle = gpu_time.idle
    return gpu_time._replace(idle=idle._replace(tail=0.0), set_aside=gpu_time.set_aside + idle.tail)
