"""Moves a GPU's daily sums from its node's days to the site's. A sampler knows only its own machine's zone."""

from slurm_gpustats.accounting.usage import share_out
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import POWER, UTIL
from slurm_gpustats.model.node_record import DaySums, Gpu, NodeRun
from slurm_gpustats.stats.timeline import Timeline, decode_timeline

_ROUNDING_SECONDS = 2.0
_NEAREST_ZONES_SECONDS = 900.0
ByDay = dict[str, float]


def in_site_days(gpu: Gpu, node_run: NodeRun | None, calendar: Calendar, idle_percent: float) -> Gpu:
    """Sums that fit the site's days are exact, and stay. Others are divided anew, as finely as the timeline is."""
    if not gpu.days or node_run is None or node_run.start is None:
        return gpu
    watched = dict(calendar.split(node_run.start, node_run.seen))
    if not watched or (len(watched) == 1 and watched.keys() == gpu.days.keys()):
        return gpu
    fits = bool(gpu.figures.seconds(UTIL)) and _fit(gpu.days, watched, _ROUNDING_SECONDS)
    if fits and node_run.seen - node_run.start - gpu.figures.seconds(UTIL) < _NEAREST_ZONES_SECONDS:
        return gpu
    if not gpu.timeline:
        return gpu if fits else gpu._replace(days=_laid_end_to_end(gpu.days, node_run.start, node_run.seen, calendar))
    timeline = decode_timeline(gpu.timeline)
    shape = _Shape(timeline, node_run.seen, calendar)
    # With gaps in the readings, another zone's days can fit by chance. The timeline knows where the gaps were.
    if fits and _fit(gpu.days, shape.measured, timeline.width + _ROUNDING_SECONDS):
        return gpu
    return gpu._replace(days=shape.divide(gpu.days, watched, idle_percent))


def _fit(days: dict[str, DaySums], room: ByDay, slack: float) -> bool:
    return all(sums.measured_seconds <= room.get(day, 0.0) + slack for day, sums in days.items())


class _Shape:
    """What a timeline says of each of the site's days."""

    def __init__(self, timeline: Timeline, end: float, calendar: Calendar) -> None:
        self._timeline = timeline
        starts = (timeline.start + index * timeline.width for index in range(timeline.buckets))
        self._buckets = [list(calendar.split(start, min(end, start + timeline.width))) for start in starts]
        self.measured = self._summed([value is not None for value in timeline.row(UTIL)])

    def divide(self, days: dict[str, DaySums], watched: ByDay, idle_percent: float) -> dict[str, DaySums]:
        rows = (self._timeline.row(UTIL, statistic) for statistic in ("mean", "min", "max"))
        levels = list(zip(*rows, strict=False))
        measured = share_out(sum(sums.measured_seconds for sums in days.values()), self.measured, watched)
        busy = share_out(sum(sums.busy_seconds for sums in days.values()), self._summed_row(UTIL), measured)
        # Idle time lies in the buckets without any work, and what is left of it in those with a pause.
        quiet = self._summed([high is not None and high < idle_percent for _, _, high in levels])
        pauses = [
            1 - (mean or 0) / high if high and (low or 0) < idle_percent <= high else 0 for mean, low, high in levels
        ]
        all_idle = sum(sums.idle_seconds for sums in days.values())
        idle = share_out(min(all_idle, sum(quiet.values())), quiet, measured)
        room = {day: measured[day] - idle[day] for day in watched}
        more = share_out(max(0.0, all_idle - sum(idle.values())), self._summed(pauses), room)
        energy, joules = self._summed_row(POWER), sum(sums.energy_joules or 0.0 for sums in days.values())
        scale = joules / (sum(energy.values()) or 1.0)
        return {
            day: DaySums(measured[day], busy[day], idle[day] + more[day], scale * energy.get(day, 0.0) or None)
            for day in watched
        }

    def _summed_row(self, key: str) -> ByDay:
        return self._summed([value or 0.0 for value in self._timeline.row(key)])

    def _summed(self, values: list[float]) -> ByDay:
        sums: ByDay = {}
        for value, pieces in zip(values, self._buckets, strict=False):
            for day, seconds in pieces:
                sums[day] = sums.get(day, 0.0) + value * seconds
        return sums


def _laid_end_to_end(days: dict[str, DaySums], start: float, end: float, calendar: Calendar) -> dict[str, DaySums]:
    """Without a timeline, each of the node's days is taken to be even."""
    measured, moved = sum(sums.measured_seconds for sums in days.values()), dict[str, DaySums]()
    stretch = (end - start) / (measured or 1.0)
    for _, sums in sorted(days.items()):
        length = sums.measured_seconds * stretch
        for day, seconds in calendar.split(start, start + length):
            parts = zip(moved.get(day, DaySums()), sums, strict=True)
            moved[day] = DaySums(*((so_far or 0.0) + (amount or 0.0) * seconds / length for so_far, amount in parts))
        start += length
    return moved
