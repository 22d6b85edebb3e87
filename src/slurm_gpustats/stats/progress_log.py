"""The counts of a job's work on one node, in bounded memory. Times are seconds into the run."""

from slurm_gpustats.counting import MOST_UNITS
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.progress import NodeProgress
from slurm_gpustats.stats.suspensions import Suspensions

MOST_PROCESSES = 1024
_MOST_POINTS = 256
_LEAD_SECONDS = 1.0  # ranks that work in step make their first counts within this time


class ProgressLog:
    """Sums the counts of each unit. Its owner lets one thread in at a time."""

    def __init__(self, suspensions: Suspensions | None = None, saved: NodeRun | None = None) -> None:
        self._suspensions = suspensions or Suspensions()
        self._units = {each.unit: each for each in saved.progress} if saved else {}
        self._summed_until = self._suspended = 0.0
        if saved and saved.progress and saved.start is not None:
            self._suspended = saved.seen - saved.start - saved.progress[0].until

    def rise(self, unit: str, process: str, before: float, running_total: float) -> float:
        """Returns how much of a process's running total is new. `before` is what the process says that it has sent."""
        known = self._units[unit].processes
        # A process that is not known has counted nothing here, unless it was forgotten to make room.
        counted = known.pop(process, before if len(known) >= MOST_PROCESSES else 0.0)
        known[process] = max(counted, running_total)
        if len(known) > MOST_PROCESSES:
            del known[next(iter(known))]
        return known[process] - counted

    def has_counted(self, unit: str, process: str) -> bool:
        return bool(self._units[unit].processes.get(process))

    def admits(self, unit: str) -> bool:
        """Begins a unit if it is new and there is room. Returns whether it is counted."""
        if unit not in self._units and len(self._units) < MOST_UNITS:
            self._units[unit] = NodeProgress(unit, steps={}, phases={}, processes={})
        return unit in self._units

    def add(self, unit: str, n: float, at: float, step: str, phase: str, is_first: bool = False) -> None:
        """Counts work that was done by `at`. `is_first` says that it is its process's first count."""
        if not n:
            return
        each = self._units[unit]
        if not each.done:  # the start-up before this is no part of the rate, even if a total came earlier
            first, is_first = self._unsuspended(at), True
            each = each._replace(first=first, last=first, history=[(round(at, 3), 0.0)])
        last, done = max(each.last, self._unsuspended(at)), each.done + n
        each.steps[step], each.phases[phase] = each.steps.get(step, 0.0) + n, each.phases.get(phase, 0.0) + n
        lead = each.lead + n * (is_first and last - each.first < _LEAD_SECONDS)
        _add_point(each.history, round(at, 3), done - lead)
        gap = max(each.longest_gap, last - each.last)
        self._units[unit] = each._replace(done=done, last=last, lead=lead, longest_gap=gap, awaited=(last, last))

    def set_total(self, unit: str, total: float, is_from_now: bool = False) -> None:
        """Sets the total or, with `is_from_now`, what remains of it."""
        self._units[unit] = self._units[unit]._replace(total=total + self._units[unit].done * is_from_now)

    def note_loss(self) -> None:
        self._units = {unit: each._replace(is_incomplete=True) for unit, each in self._units.items()}

    def await_count(self, unit: str, phase: str, phase_began: float, now: float) -> None:
        """Notes that a process which counts this unit is still running."""
        each = self._units[unit]
        if phase in each.phases:
            since = max(each.last, self._unsuspended(phase_began))
            self._units[unit] = each._replace(awaited=(since, max(since, self._unsuspended(now))))
        else:
            self._units[unit] = each._replace(awaited=(each.last, each.last))

    def result(self, now: float) -> list[NodeProgress]:
        # Only the latest suspensions are remembered, so the earlier ones are summed as time goes on.
        until = self._unsuspended(now)
        self._summed_until, self._suspended = now, now - until
        return [
            each._replace(until=until, steps=each.steps.copy(), phases=each.phases.copy())._replace(
                history=each.history.copy(), processes=each.processes.copy()
            )
            for each in self._units.values()
        ]

    def _unsuspended(self, at: float) -> float:
        if at < self._summed_until:
            return at - self._suspended + self._suspensions.seconds_within(at, self._summed_until)
        return at - self._suspended - self._suspensions.seconds_within(self._summed_until, at)


def _add_point(history: list[tuple[float, float]], at: float, count: float) -> None:
    """Keeps the first point, and the last of each bucket. The buckets double in width as the run grows."""
    at, width = max(at, history[-1][0]), 1
    while at > width * _MOST_POINTS:
        width *= 2
    if len(history) > 1 and history[-1][0] // width == at // width:
        history.pop()
    history.append((at, count))
    if len(history) > _MOST_POINTS + 2:
        history[1:] = {point[0] // width: point for point in history[1:]}.values()
