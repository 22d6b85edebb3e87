"""A job's steps on one node, and which of them a GPU belongs to at each moment. Times are seconds into the run."""

import math
import threading
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from slurm_gpustats.model.segments import (
    BATCH,
    MOST_STEP_NAMES,
    NOBODY,
    SEPARATE_STEPS,
    SUMMED,
    WATCH_STEP_NAME,
    GpuSegment,
)
from slurm_gpustats.stats.segment_sums import BOUNDARY_SECONDS, Spell

_DESCRIBE_SECONDS = 15.0  # how long readings wait for a step to be described
_KEEP_SECONDS = 180.0  # three times the longest time between polls


class StepFacts(NamedTuple):
    """What a step's tasks say of it."""

    slots: frozenset[str] | None
    """Slurm's numbers for its GPUs, or None if they cannot be told."""
    job_name: str | None = None
    program: str | None = None
    is_first_node: bool = True


class _Step:
    __slots__ = ("end", "facts", "label", "number", "start")

    def __init__(self, number: int, start: float) -> None:
        self.number, self.start, self.end = number, start, math.inf
        self.facts: StepFacts | None = None
        self.label: str | None = None

    def holds(self, slot: str) -> bool | None:
        return slot in self.facts.slots if self.facts and self.facts.slots is not None else None


class StepLog:
    """A `Division`. One thread tells it of the steps, and others ask."""

    def __init__(self, origin: float, saved: Iterable[GpuSegment] = ()) -> None:
        self._origin, self._lock = origin, threading.Lock()
        self._running: dict[int, _Step] = {}
        self._ended: list[_Step] = []
        self._forgotten_until = -math.inf
        self._read_until: dict[str, float] = {}
        self._segments = {each.label: each._replace(is_open=False) for each in saved}
        self._with_gpus = {each.label for each in saved if each.sums.held_seconds or each.sums.overlap_seconds}
        # A sampler that was restarted finds the running steps again, and must not count them twice.
        self._counted_until = max((each.end for each in saved), default=origin) - origin

    def begin(self, number: int, at: float) -> None:
        with self._lock:
            self._running.setdefault(number, _Step(number, at))

    def describe(self, number: int, facts: StepFacts) -> None:
        with self._lock:
            if step := self._running.get(number):
                step.facts = facts
                label = self._label(step)
                if facts.slots:
                    self._with_gpus.add(label)

    def end(self, number: int, at: float) -> None:
        with self._lock:
            if step := self._running.pop(number, None):
                step.end = max(at, step.start)
                self._extend(self._label(step), step, step.end, self._segments)
                self._ended.append(step)
                self._forget(at)

    def running(self, undescribed: bool = False) -> list[int]:
        with self._lock:
            return [number for number, step in self._running.items() if step.facts is None or not undescribed]

    def label_of(self, number: int) -> str:
        """Returns the label of the step with this number, which a user may have made up."""
        if number < SEPARATE_STEPS:
            return str(number)
        with self._lock:
            step = self._running.get(number) or next((each for each in self._ended if each.number == number), None)
            return (step.label or SUMMED) if step else BATCH

    def is_settled(self, until: float, now: float) -> bool:
        with self._lock:
            steps = [step for step in self._running.values() if step.start < until]
            if any(step.label is None and now - step.start < _DESCRIBE_SECONDS for step in steps):
                return False
            # Two steps may turn out to be one that is leaving and the next.
            return len(steps) < 2 or now - max(step.start for step in steps) > BOUNDARY_SECONDS

    def spells(self, slot: str, start: float, end: float, before: frozenset[str], after: frozenset[str]) -> list[Spell]:
        with self._lock:
            self._read_until[slot] = end
            known_from = min(end, max(start, self._forgotten_until))
            spells = [Spell(start, known_from, NOBODY)] if known_from > start else []
            steps = [step for step in (*self._ended, *self._running.values()) if step.start < end and step.end > start]
            steps = [step for step in steps if self._label(step) != BATCH]
        # A process of the batch script's that was seen only once may have ended before a step began, or the reverse.
        users = (before | after) - {BATCH} | (before & after)
        steps.sort(key=lambda step: -step.start)
        moments = {moment for step in steps for moment in (step.start, step.end) if known_from < moment < end}
        alive: list[_Step] = []
        for first, last in pairwise(sorted({known_from, end, *moments})):
            while steps and steps[-1].start <= first:
                alive.append(steps.pop())
            alive = [step for step in alive if step.end > first]
            spells.append(_spell(first, last, slot, alive, users))
        return spells

    def segments(self, now: float) -> dict[str, GpuSegment]:
        with self._lock:
            segments = self._segments.copy()
            for step in self._running.values():
                if step.label:
                    self._extend(step.label, step, now, segments)
        whole_run = GpuSegment(BATCH, self._origin, self._origin + now)
        return segments | {label: whole_run._replace(label=label) for label in (BATCH, NOBODY)}

    def has_no_gpu(self, label: str) -> bool:
        return label not in self._with_gpus and label not in (BATCH, NOBODY)

    def _label(self, step: _Step) -> str:
        """Gives the step its label, for good, by what is known of it now."""
        if step.label is not None:
            return step.label
        facts, start = step.facts or StepFacts(None), self._origin + step.start
        if facts.job_name == WATCH_STEP_NAME:
            step.label = BATCH
            return BATCH
        label = str(step.number)
        if step.number >= SEPARATE_STEPS:
            label = f"{SUMMED}{facts.job_name or ''}\n{facts.program or ''}"
            is_full = sum(each.startswith(SUMMED) for each in self._segments) >= MOST_STEP_NAMES
            if label not in self._segments and (is_full or not step.facts):
                label, facts = SUMMED, facts._replace(job_name=None, program=None)
        segment = self._segments.get(label) or GpuSegment(label, start, start, 0.0, 0, False, *facts[1:3])
        if step.number >= SEPARATE_STEPS:
            numbers = (*(segment.numbers or ()), step.number)
            is_new = facts.is_first_node and step.start >= self._counted_until
            segment = segment._replace(times=segment.times + is_new, numbers=(min(numbers), max(numbers)))
        self._segments[label] = segment if segment.numbers else segment._replace(times=1)
        step.label = label
        return label

    def _extend(self, label: str, step: _Step, until: float, segments: dict[str, GpuSegment]) -> None:
        if label != BATCH:
            segment, end = segments[label], self._origin + until
            seconds = segment.seconds + max(0.0, end - max(self._origin + step.start, segment.end))
            segments[label] = segment._replace(end=max(end, segment.end), seconds=seconds, is_open=step.end == math.inf)

    def _forget(self, now: float) -> None:
        """Drops the steps whose time every GPU has divided. A GPU that lags far behind is not waited for."""
        until = max(min(self._read_until.values(), default=-math.inf), now - _KEEP_SECONDS)
        while self._ended[0].end < until:
            self._forgotten_until = self._ended.pop(0).end


def _spell(start: float, end: float, slot: str, alive: list[_Step], users: frozenset[str]) -> Spell:
    """Decides whose the GPU is while these steps run. `users` are the steps that had a process on it."""
    holders = [step for step in alive if step.holds(slot) or str(step.number) in users]
    holders = holders or [step for step in alive if step.holds(slot) is None]  # srun takes all GPUs unless told
    if len(holders) > 1:
        holders = [step for step in holders if not _is_leaving(step, holders[-1])]
    labels = {step.label or NOBODY for step in holders} | (users & {BATCH})
    if len(labels) < 2:
        return Spell(start, end, labels.pop() if labels else BATCH)
    at_work = {step.label or NOBODY for step in holders if str(step.number) in users} | (users & {BATCH})
    return Spell(start, end, at_work.pop() if len(at_work) == 1 else NOBODY, frozenset(labels))


def _is_leaving(step: _Step, newest: _Step) -> bool:
    """srun can return, and the next step begin, a moment before Slurm has cleared a step away."""
    return step is not newest and step.end <= newest.end and step.end - newest.start < BOUNDARY_SECONDS
