"""Joins a GPU's readings with the looks at the host, and sums its waiting by reason. Times are seconds into the run."""

from collections import deque
from typing import NamedTuple

from slurm_gpustats.model.looks import Look
from slurm_gpustats.model.waits import GPU_IDLE, Waits, WaitSums, added_waits
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.host_timeline import HostTimeline
from slurm_gpustats.stats.segment_sums import Counted
from slurm_gpustats.stats.wait_reasons import Verdict, verdict_on

_KEPT_LOOKS = 12  # the cross-checks can hold a GPU's readings back for some polls
_PATIENCE_SECONDS = 150.0  # over twice the longest interval between polls

_Span = tuple[float, float, float]
"""A start, an end, and the utilisation between them from 0 to 1."""


class GpuUse(NamedTuple):
    """What one GPU tells the others, and the watcher of the host."""

    pids: frozenset[int] = frozenset()
    is_working: bool = False


class HostLooks:
    """The latest looks at the host. One thread adds them, and each GPU's thread reads them."""

    def __init__(self, timeline: HostTimeline) -> None:
        self.timeline = timeline
        self.looks: list[Look] = []  # replaced whole, since other threads read it
        self.uses: dict[str, GpuUse] = {}

    def add(self, look: Look) -> None:
        self.looks = [*self.looks[1 - _KEPT_LOOKS :], look]

    def pids_on_gpus(self) -> set[int]:
        return {pid for use in self.uses.copy().values() for pid in use.pids}


class GpuWaits:
    """Keeps one GPU's waits. Its readings are held until the look that covers them has come."""

    def __init__(self, host: HostLooks, slot: str, settings: Settings) -> None:
        self._host, self._slot = host, slot
        self._idle, self._low = settings.idle.threshold_percent / 100, settings.findings.low_utilization_percent / 100
        self._healthy = settings.findings.healthy_utilization_percent / 100
        self._spans: deque[_Span] = deque()
        self._low_power: deque[_Span] = deque()
        self.pids = frozenset[int]()
        """The job's processes that are on the GPU now."""
        self.waits: Waits = {}

    def add(self, counted: Counted, is_last: bool = False) -> Counted:
        """Takes a poll's readings, and returns them with the waits that are settled now."""
        spans = [(start, start + seconds, percent / 100) for start, _, seconds, _, percent in counted.stretches]
        self._spans += spans
        self._low_power += [(start, end, 0.0) for start, end in counted.low_power]
        is_working = any(util >= self._low for *_, util in spans) and not counted.low_power
        self._host.uses[self._slot] = GpuUse(self.pids, is_working)
        if not self._spans:
            return counted
        until, looks = self._spans[-1][1], self._host.looks
        for look in looks:
            if self._spans and self._spans[0][0] < look.end and (look.end <= until or is_last):
                self._settle(look.start, None, counted)
                self._settle(look.end, look, counted)
        if is_last or not looks or looks[-1].end < until - _PATIENCE_SECONDS:  # no look will come for that time
            self._settle(until if is_last else until - _PATIENCE_SECONDS, None, counted)
        return counted

    def _settle(self, until: float, look: Look | None, counted: Counted) -> None:
        spans, low_power = _take(self._spans, until), _take(self._low_power, until)
        if not spans:
            return
        seconds = sum(end - start for start, end, _ in spans)
        found: list[tuple[float, float, Waits]] = []
        if waiting := [span for span in spans if span[2] < self._low]:
            busy = sum((end - start) * util for start, end, util in spans) / seconds
            reason, evidence = self._verdict(look, busy)
            for is_idle in (True, False):
                seen = evidence | {GPU_IDLE: 100.0 * is_idle}
                found += [
                    (start, end, {reason: WaitSums((end - start) * (1 - util / self._healthy), seen)})
                    for start, end, util in _joined([span for span in waiting if (span[2] < self._idle) == is_idle])
                ]
        if low_power:
            reason = self._verdict(look, 0.0).reason
            rate = sum(each.read + each.written + each.fetched for each in look.processes) if look else 0.0
            found += [
                (start, end, {reason: WaitSums(0.0, {}, end - start, rate * (end - start))})
                for start, end, _ in _joined(low_power)
            ]
        settled: Waits = {}
        for *_, waits in found:
            settled = added_waits(settled, waits)
        self.waits = added_waits(self.waits, settled)
        counted.waits.extend(found)
        shares = {reason: sums.seconds / seconds for reason, sums in settled.items() if sums.seconds}
        self._host.timeline.add_waits(spans[0][0], spans[-1][1], shares)

    def _verdict(self, look: Look | None, busy: float) -> Verdict:
        """A GPU that its processes leave aside, while they work on another, is not waiting for the host."""
        others = [use for slot, use in self._host.uses.copy().items() if slot != self._slot and use.is_working]
        is_left_aside = any(not self.pids or self.pids & use.pids for use in others)
        return Verdict() if look is None or is_left_aside else verdict_on(look, self.pids, busy, self._low)


def _take(spans: deque[_Span], until: float) -> list[_Span]:
    """Removes and returns all that lies before `until`."""
    taken = []
    while spans and spans[0][0] < until:
        start, end, util = spans.popleft()
        taken.append((start, min(end, until), util))
        if end > until:
            spans.appendleft((until, end, util))
    return [span for span in taken if span[1] > span[0]]


def _joined(spans: list[_Span]) -> list[_Span]:
    """Joins the spans that touch, since each costs work for every step and phase."""
    joined = spans[:1]
    for start, end, util in spans[1:]:
        first, last, before = joined[-1]
        if start - last < 1e-6:
            joined[-1] = first, end, (before * (last - first) + util * (end - start)) / (end - first)
        else:
            joined.append((start, end, util))
    return joined
