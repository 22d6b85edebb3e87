"""Lays steps and phases out in lanes under a plot's time axis, so that none hides another."""

from typing import NamedTuple

from slurm_gpustats.accounting.steps import has_several_steps, is_unbroken, window_of
from slurm_gpustats.model.runs import Run, Segment

_MOST_LANES = 4
_TOUCHING_SECONDS = 1.0  # a step can begin a moment before the last one is cleared away


class Stretch(NamedTuple):
    """A segment from its first start to its last end, in seconds into the run."""

    name: str
    start: float
    end: float
    is_unbroken: bool
    segment: Segment


class Lane(NamedTuple):
    title: str
    """It is "steps" or "phases" on the first lane of that kind, and empty on the others."""
    stretches: list[Stretch]


def lanes_of(run: Run, shortest: float) -> list[Lane]:
    """Leaves out what is too short to draw. Of many that run at once, the longest get the lanes."""
    steps = [step for step in run.steps if not step.is_batch] if has_several_steps(run) else []
    return _lanes("steps", run, steps, shortest) + _lanes("phases", run, run.phases, shortest)


def _lanes(title: str, run: Run, segments: list[Segment], shortest: float) -> list[Lane]:
    stretches = [_stretch(segment, run) for segment in segments if segment.start is not None]
    lanes: list[list[Stretch]] = [[] for _ in range(_MOST_LANES)]
    for stretch in sorted(stretches, key=lambda each: each.start - each.end):
        free = (lane for lane in lanes if not any(_collide(stretch, other) for other in lane))
        if stretch.end - stretch.start >= shortest and (lane := next(free, None)) is not None:
            lane.append(stretch)
    filled = [sorted(lane, key=lambda each: each.start) for lane in lanes if lane]
    return [Lane("" if position else title, lane) for position, lane in enumerate(filled)]


def _stretch(segment: Segment, run: Run) -> Stretch:
    origin, (start, end) = run.start or 0.0, window_of(segment, run)
    name = segment.name + (f" ×{segment.times:,}" if segment.times > 1 else "")
    unbroken = is_unbroken(segment, run) and (segment.times == 1 or segment.id is None)
    return Stretch(name, max(0.0, start - origin), min(end, run.seen) - origin, unbroken, segment)


def _collide(first: Stretch, second: Stretch) -> bool:
    return min(first.end, second.end) - max(first.start, second.start) > _TOUCHING_SECONDS
