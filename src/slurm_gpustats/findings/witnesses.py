"""The second witnesses to a wait. Busy at low power is only one: light kernels and decoding look the same."""

from itertools import groupby
from typing import NamedTuple

from slurm_gpustats.findings.definition import Evidence
from slurm_gpustats.findings.gpu_time import GpuTime, gpu_time_of
from slurm_gpustats.model.metrics import MEMORY_ACTIVITY, POWER, POWER_LIMIT, UTIL, WAITING, WAITING_NOW
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.waits import WaitReason
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.activity import BUSY_PERCENT
from slurm_gpustats.stats.timeline import decode_timeline
from slurm_gpustats.units import listed

# By the name that a finding's evidence has under "witnesses".
_IN_WORDS = {"host": "the host", "peers": "the other GPUs", "earlier_power": "the job's earlier power"}
_SUSPICION = " Light work can look the same, so these hours are only suspected, and do not count as lost."
# A healthy job has a main thread at its limit too, and a healthy server waits on the network.
_HOST_WAITS = (
    *(WaitReason.ASLEEP, WaitReason.STORAGE, WaitReason.WRITING),
    *(WaitReason.COMPILING, WaitReason.SHORT_OF_MEMORY),
)
_UNBROKEN_PERCENT = 98.5
_TRAFFIC_PERCENT = 5.0
_EARLIER_POWER = 1.5
SPINNING_POWER_SHARE = 0.25  # a real collective that hangs draws 16 to 21% of the limit
_NEARLY_ALL = 0.9
_MOST_GPUS_OF_A_LONE_STEP = 1.5


class Spin(NamedTuple):
    """What a GPU read while it was busy at low power. A figure is None if it is not known."""

    util: float | None
    watts: float | None
    traffic: float | None
    """Its memory activity."""
    had_more_power: bool = False
    """Whether it had worked at far more power before."""

    @property
    def is_work(self) -> bool:
        """A kernel that waits never ends, and moves no data. So gaps between kernels, or traffic, show work."""
        return (self.util or 100.0) < _UNBROKEN_PERCENT or (self.traffic or 0.0) >= _TRAFFIC_PERCENT


def spin_of(gpu_time: GpuTime, settings: FindingSettings, longest_only: bool = False) -> Spin:
    """Returns the medians over a GPU's time at low power, or over its longest stretch of that."""
    keys, low_watts = (UTIL, POWER, MEMORY_ACTIVITY), gpu_time.number(POWER_LIMIT) * settings.low_power_percent / 100
    figures = [_without_timeline(gpu_time, key) for key in keys]
    if not gpu_time.gpu.timeline:
        return Spin(figures[0], figures[1], figures[2])
    timeline = decode_timeline(gpu_time.gpu.timeline)
    utils, powers, _ = rows = [timeline.row(key) or [None] * timeline.buckets for key in keys]

    def is_low(index: int) -> bool:
        return (utils[index] or 0.0) >= BUSY_PERCENT and (powers[index] or low_watts) < low_watts

    stretches = [list(indexes) for low, indexes in groupby(range(timeline.buckets), is_low) if low]
    lows = max(stretches, key=len, default=[]) if longest_only else [index for each in stretches for index in each]
    if lows:
        figures = [_median([row[index] for index in lows]) for row in rows]
    least = _EARLIER_POWER * (figures[1] or low_watts)
    earlier = sum(max(least, low_watts) <= (watts or 0.0) for watts in powers[: lows[-1] if lows else None])
    return Spin(figures[0], figures[1], figures[2], earlier * timeline.width >= settings.min_working_seconds)


def draws_like_a_spin(gpu_time: GpuTime, spin: Spin) -> bool:
    """Whether its power was as low as that of a kernel that only waits. Light work draws a little more."""
    return (spin.watts or 0.0) <= SPINNING_POWER_SHARE * gpu_time.number(POWER_LIMIT)


def _without_timeline(gpu_time: GpuTime, key: str) -> float | None:
    """A long job's timeline can be too coarse to show the stretch, and an old job's has been pruned."""
    gauge = gpu_time.gpu.figures.gauges.get(key)
    if gauge and gpu_time.number(WAITING_NOW):
        return gauge.last
    return gauge.mean if gauge and gpu_time.number(WAITING) >= _NEARLY_ALL * gpu_time.measured else None


def _median(values: list[float | None]) -> float | None:
    known = sorted(value for value in values if value is not None)
    return known[len(known) // 2] if known else None


def host_shows(spinning: list[GpuTime], reasons: tuple[WaitReason, ...] = _HOST_WAITS, key: str = WAITING) -> bool:
    """Whether the host gave these reasons for half of the GPUs' time at low power, which the metric `key` has."""
    waits = [each.gpu.waits or {} for each in spinning]
    explained = sum(each[reason].low_power_seconds for each in waits for reason in reasons if reason in each)
    return 2 * explained >= sum(each.number(key) for each in spinning) > 0


def witnesses(host: bool, peers: bool, spins: list[Spin]) -> list[str]:
    """Names those that agree. A finding without any is suspected."""
    earlier_power = 2 * sum(each.had_more_power for each in spins) >= len(spins) > 0
    agree = {"host": host, "peers": peers, "earlier_power": earlier_power}
    return [name for name, agrees in agree.items() if agrees]


def witness_sentence(seen: Evidence) -> str:
    """Returns the sentence that says what bears a finding out, or that nothing does."""
    if "witnesses" not in seen:
        return ""
    names = [_IN_WORDS[name] for name in seen["witnesses"]]
    return f" That is borne out by {listed(names)}." if names else _SUSPICION


def by_step(run: Run, gpu_times: list[GpuTime]) -> list[list[GpuTime]]:
    """Groups the GPUs by the step in which each did most of its work. Only those of one step wait for each other."""
    seconds: dict[str, dict[frozenset[str], float]] = {each.gpu.label: {} for each in gpu_times}
    for step in run.steps if len(run.steps) > 1 else ():
        # Steps that have been summed into one hold all their GPUs, though each may have had only one.
        held = sum(gpu.held_seconds or 0.0 for gpu in step.gpus)
        are_lone = not step.is_batch and step.times > 1 and held < _MOST_GPUS_OF_A_LONE_STEP * (step.elapsed or 0.0)
        labels = frozenset(gpu.label for gpu in step.gpus)
        for gpu in step.gpus:
            its, key = seconds.get(gpu.label, {}), frozenset([gpu.label]) if are_lone else labels
            part = gpu_time_of(gpu)
            its[key] = its.get(key, 0.0) + part.working + 1e-6 * part.measured  # the latter places an unused GPU
    groups: dict[frozenset[str] | None, list[GpuTime]] = {}
    for each in gpu_times:
        its = seconds[each.gpu.label]
        groups.setdefault(max(its, key=its.__getitem__, default=None), []).append(each)
    return list(groups.values())
