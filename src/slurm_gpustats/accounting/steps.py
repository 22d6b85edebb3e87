"""Questions about a run's steps and phases that findings and views share."""

from slurm_gpustats.model.runs import Run, Segment

_LEAST_BATCH_SHARE = 0.05
_LEAST_BATCH_SECONDS = 5.0
_ROUNDING_SECONDS = 2.0


def has_several_steps(run: Run) -> bool:
    """Whether its steps are worth showing apart. They are not if one srun takes nearly all of the job."""
    if len(run.steps) != 2:
        return len(run.steps) > 2
    least = max(_LEAST_BATCH_SHARE * run.usage.allocated, _LEAST_BATCH_SECONDS * sum(gpu.share for gpu in run.gpus))
    return run.steps[0].usage.allocated >= least or run.steps[1].times > 1


def step_label(step: Segment) -> str:
    """What follows the dot in a step's id: 1, batch or 100-250."""
    return (step.id or "").rpartition(".")[2]


def steps_labelled(run: Run, label: str) -> list[Segment]:
    """Returns the step with this label. If it was summed with others, returns each sum that may hold it."""
    exact = [step for step in run.steps if step_label(step) == label]
    if exact or not label.isdigit():
        return exact
    sums = [(step, list(map(int, step_label(step).split("-")))) for step in run.steps if "-" in step_label(step)]
    spanning = [step for step, (first, last) in sums if first <= int(label) <= last]
    return [step for step, ends in sums if int(label) in ends] or spanning


def window_of(segment: Segment, run: Run) -> tuple[float, float]:
    """Returns the segment's first start and its last end, in seconds since the epoch."""
    start = segment.start or run.start or run.seen
    return start, max(start, segment.end or run.seen)


def is_unbroken(segment: Segment, run: Run) -> bool:
    """Whether it ran without a break. If it did not, we do not know when in its window it ran."""
    start, end = window_of(segment, run)
    gaps = end - start - (segment.elapsed or 0.0)
    return not segment.is_batch and gaps <= (run.info.suspended_seconds or 0.0) + _ROUNDING_SECONDS
