"""Joins what each GPU recorded of a run's steps and phases with what Slurm says of its steps."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_gpustats.accounting.progress import with_progress
from slurm_gpustats.accounting.segment_figures import OVERLAPPED, SEGMENT_KEYS, Credited, added, credit_segments
from slurm_gpustats.accounting.summary import summarise
from slurm_gpustats.accounting.usage import add_usage
from slurm_gpustats.accounting.waits import summed_waits
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Figures, Reason
from slurm_gpustats.model.job_info import SlurmStep
from slurm_gpustats.model.metrics import ALL_KEYS, IDLE, METRICS, UTIL, XIDS
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run, Segment, Usage
from slurm_gpustats.model.segments import BATCH, NOBODY, OTHER_STEPS, SUMMED, WATCH_STEP_NAME, GpuSegment

_METRICS = [METRICS[key] for key in SEGMENT_KEYS]
_WHOLE_RUNS_ONLY = Reason(ReasonCode.NOT_RECORDED, "it is kept only for the whole job")
_NOT_KEPT = {key: _WHOLE_RUNS_ONLY for key in ALL_KEYS if key not in (*SEGMENT_KEYS, IDLE)}
_NO_GPU = Reason(ReasonCode.NO_GPU, "it had no GPU")
_NOT_FOLLOWED = Reason(ReasonCode.NOT_RECORDED, "no node recorded this step")
_LEAST_OVERLAP_SECONDS = 1.0


class _OnGpu(NamedTuple):
    recorded: GpuSegment
    credited: Credited


def with_segments(run: Run, recorded_gpus: list[Gpu]) -> Run:
    """Fills in a credited run's steps and phases. `recorded_gpus` are its first GPUs as they were before crediting."""
    rests = [
        max(0.0, before.figures.seconds(UTIL) - gpu.figures.seconds(UTIL)) if UTIL in gpu.figures.gauges else 0.0
        for before, gpu in zip(recorded_gpus, run.gpus, strict=False)
    ]
    marked = _by_label(run, rests, lambda gpu: gpu.phases)
    phases = sorted((_segment(run, label, each) for label, each in marked.items()), key=lambda phase: phase.start or 0)
    return run._replace(steps=_steps(run, rests), phases=[with_progress(each, run, [each.name]) for each in phases])


def _steps(run: Run, rests: list[float]) -> list[Segment]:
    accounted = {step.label: step for step in run.info.steps or ()}
    hidden = {label for label, step in accounted.items() if step.name == WATCH_STEP_NAME}
    found = _by_label(run, rests, lambda gpu: _relabelled(gpu.steps or [], hidden, run.info.name))
    numbers = sorted({label for label in (*found, *accounted) if label.isdigit()} - hidden, key=int)
    steps = [_numbered_step(run, number, found.get(number, []), accounted.get(number)) for number in numbers]
    summed = [_summed_step(run, label, each) for label, each in found.items() if label.startswith(SUMMED)]
    summed.sort(key=lambda step: step.start or 0)
    if not steps and not summed:
        if all(gpu.steps is None for gpu in run.gpus) and not accounted:
            return []
        rest = Segment(BATCH, run.start, run.end, run.elapsed, run.summary, run.usage, run.gpus, waits=run.waits)
    else:
        rest = _segment(run, BATCH, found.get(BATCH, []))
        seconds = max(0.0, (run.elapsed or 0.0) - _covered_seconds(run, steps))
        if summed:  # their spells are not kept
            held = {gpu.label: gpu.held_seconds or 0.0 for gpu in rest.gpus}
            seconds = min([seconds, *(held.get(gpu.label, 0.0) for gpu in run.gpus if gpu.steps)])
        rest = rest._replace(start=run.start, end=run.end, elapsed=seconds, times=1)
    # An allocation from salloc or srun has no batch script.
    outer = next((accounted[label] for label in (BATCH, "interactive", "extern") if label in accounted), None)
    label = outer.label if outer else "extern" if accounted else BATCH
    state = outer.state if outer else run.info.state
    rest = rest._replace(name=label, id=f"{run.id}.{label}", state=state, is_batch=True)
    return [with_progress(rest, run, [BATCH]), *steps, *summed]


def _relabelled(steps: list[GpuSegment], hidden: set[str], job_name: str | None) -> list[GpuSegment]:
    """Gives the batch script the time of our own steps, and joins the summed steps that turn out to have one name."""
    joined: dict[str, GpuSegment] = {}
    for step in steps:
        label = BATCH if step.label in hidden else step.label
        if label.startswith(SUMMED):
            label = _summed_label(step, job_name)
        if other := joined.get(label):
            numbers = [*(other.numbers or ()), *(step.numbers or ())]
            step = other._replace(
                start=min(other.start, step.start),
                end=max(other.end, step.end),
                seconds=other.seconds + step.seconds,
                times=other.times + step.times,
                is_open=other.is_open or step.is_open,
                numbers=(min(numbers), max(numbers)) if numbers else None,
                sums=added(other.sums, step.sums),
            )
        joined[label] = step._replace(label=label)
    return list(joined.values())


def _summed_label(step: GpuSegment, job_name: str | None) -> str:
    return SUMMED + (_name(step, job_name) or OTHER_STEPS)


def _name(step: GpuSegment, job_name: str | None) -> str | None:
    """Slurm names a step after its program, unless srun was given a name."""
    is_named = step.job_name and job_name and not job_name.startswith(step.job_name)  # ours may have been cut
    return step.job_name if is_named else step.program


def _by_label(run: Run, rests: list[float], segments_of: Callable[[Gpu], list[GpuSegment]]) -> dict[str, list[_OnGpu]]:
    recorded = [segments_of(gpu) for gpu in run.gpus]
    if all(each.label in (BATCH, NOBODY) for segments in recorded for each in segments):
        return {}
    suspended = {step.label for step in run.info.steps or () if step.suspended_seconds and step.label.isdigit()}
    likeliest = suspended if run.info.suspended_seconds else None
    found: dict[str, list[_OnGpu]] = {}
    for gpu, segments, rest in zip(run.gpus, recorded, rests, strict=False):
        credited = credit_segments(gpu, segments, run.elapsed or 0.0, rest, likeliest)
        for each in segments:
            found.setdefault(each.label, []).append(_OnGpu(each, credited[each.label]))
    found.pop(NOBODY, None)
    return found


def _segment(run: Run, name: str, found: list[_OnGpu]) -> Segment:
    if not found:
        return Segment(name, None, None, None, _unknown(_NOT_FOLLOWED), Usage())
    recorded = [each.recorded for each in found]
    held = [each.credited for each in found if each.recorded.sums.held_seconds or each.recorded.sums.overlap_seconds]
    gpus = [each.gpu for each in held]
    summary = summarise(gpus, _METRICS) if gpus else _unknown(_NO_GPU)
    summary = summary._replace(unavailable=summary.unavailable | _NOT_KEPT | {XIDS: _WHOLE_RUNS_ONLY})
    is_open = run.end is None and any(each.is_open for each in recorded)
    usage = add_usage([each.usage for each in held])
    return Segment(
        name,
        min(each.start for each in recorded),
        None if is_open else max(each.end for each in recorded),
        max(0.0, *(each.recorded.seconds - each.credited.rest_seconds for each in found)),
        summary,
        usage,
        gpus,
        max(each.times for each in recorded),
        overlapped=any(each.sums.overlap_seconds >= _LEAST_OVERLAP_SECONDS for each in recorded)
        or summary.unavailable.get(UTIL) == OVERLAPPED,
        waits=summed_waits(gpus, usage),
    )


def _numbered_step(run: Run, number: str, found: list[_OnGpu], accounted: SlurmStep | None) -> Segment:
    own_name = next(filter(None, (_name(each.recorded, run.info.name) for each in found)), None)
    step = _segment(run, (accounted and accounted.name) or own_name or f"step {number}", found)
    if accounted and accounted.start and not found:
        seconds = (accounted.end or run.end or run.seen) - accounted.start - accounted.suspended_seconds
        step = step._replace(start=accounted.start, end=accounted.end or run.end, elapsed=max(0.0, seconds))
    state = accounted.state if accounted else None
    step = step._replace(id=f"{run.id}.{number}", state=state or ("RUNNING" if found and not step.end else None))
    return with_progress(step, run, [number])


def _summed_step(run: Run, label: str, found: list[_OnGpu]) -> Segment:
    numbers = [number for each in found for number in each.recorded.numbers or ()]
    times_by_node = {each.credited.gpu.node: each.recorded.times for each in found}
    step = _segment(run, label.removeprefix(SUMMED), found)
    step = step._replace(
        id=f"{run.id}.{min(numbers, default=0)}-{max(numbers, default=0)}", times=sum(times_by_node.values())
    )
    recorded = (each for gpu in run.gpus for each in gpu.steps or () if each.numbers) if run.progress else ()
    return with_progress(step, run, {each.label for each in recorded if _summed_label(each, run.info.name) == label})


def _covered_seconds(run: Run, steps: list[Segment]) -> float:
    """For how long at least one of these steps ran, less suspended time."""
    covered = until = 0.0
    for step in sorted(steps, key=lambda step: step.start or 0.0):
        if step.start is not None:
            end = step.end or run.seen
            covered += max(0.0, min(end - max(step.start, until), step.elapsed or 0.0))
            until = max(until, end)
    return covered


def _unknown(reason: Reason) -> Figures:
    return Figures(unavailable=dict.fromkeys(ALL_KEYS, reason))
