"""A run's GPU time as sums that add up: for each GPU, and for each day."""

from typing import Any, NamedTuple

from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import ENERGY, POWER, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run, Usage, window_start
from slurm_gpustats.stats.timeline import decode_timeline


class DayUsage(NamedTuple):
    day: str
    model: str | None
    usage: Usage
    energy_joules: float | None
    idle_energy_joules: float | None = None


def add_usage(parts: list[Usage]) -> Usage:
    return Usage(*map(sum, zip(*parts, strict=True))) if parts else Usage()


def gpu_usage(gpu: Gpu, elapsed: float) -> Usage:
    """Returns one GPU's usage, scaled so that its parts never exceed the allocation, whose times Slurm rounds."""
    figures = gpu.figures
    if not gpu.has_known_share:  # a share of unknown size counts as none, rather than as a whole card
        return Usage()
    elapsed = elapsed if gpu.held_seconds is None else gpu.held_seconds
    allocated = elapsed * gpu.share
    if gpu.shared or not figures.seconds(UTIL):
        unused = min(elapsed, figures.idle.unused) * gpu.share if figures.idle else 0.0
        return Usage(allocated, unused, 0.0, unused, unused)
    measured = allocated * figures.coverage
    idle_share = min(1.0, figures.idle.total / figures.seconds(UTIL)) if figures.idle else 0.0
    busy = measured * (figures.mean(UTIL) or 0.0) / 100
    video = max(0.0, measured * figures.video_percent / 100 - busy)
    return Usage(allocated, measured, busy, measured * idle_share, measured if figures.idle else 0.0, video)


def usage_by_day(run: Run, calendar: Calendar) -> list[DayUsage]:
    """The run's usage, shared out among the days on which it happened. The days add up to `run.usage`."""
    start = window_start(run)
    usages: dict[tuple[str, str | None], list[Usage]] = {}
    energies: dict[tuple[str, str | None], float] = {}
    idle_energies: dict[tuple[str, str | None], float] = {}
    for gpu in run.gpus:
        end = (run.seen if run.end is None else run.end) if gpu.held_seconds is None else start + gpu.held_seconds
        held = dict(calendar.split(start, end)) or {calendar.day(start): 1.0}
        total = gpu_usage(gpu, run.elapsed or 0.0)
        days = {} if gpu.shared else gpu.days  # a shared card's daily sums are not the job's
        room = {day: seconds * gpu.share for day, seconds in held.items()}
        measured = share_out(total.measured, {day: sums.measured_seconds for day, sums in days.items()}, room)
        # Suspended time is neither measured nor allocated, so a day with more of it gets less of both.
        unmeasured = share_out(total.allocated - total.measured, {}, {day: room[day] - measured[day] for day in held})
        by_day = [
            {day: measured[day] + unmeasured[day] for day in held},
            measured,
            share_out(total.busy, {day: sums.busy_seconds for day, sums in days.items()}, measured),
            share_out(total.idle, {day: sums.idle_seconds for day, sums in days.items()}, measured),
            share_out(total.idle_known, {}, measured),
            share_out(total.video, {}, measured),
        ]
        for day in held:
            usages.setdefault((day, gpu.model), []).append(Usage(*(amounts[day] for amounts in by_day)))
        if ENERGY in gpu.figures.numbers:
            energy_weights = {day: sums.energy_joules or 0.0 for day, sums in days.items()}
            idle_watts = _idle_watts(gpu) if total.idle else 0.0
            for day, joules in _in_proportion(gpu.figures.numbers[ENERGY], energy_weights, held).items():
                energies[day, gpu.model] = energies.get((day, gpu.model), 0.0) + joules
                if total.idle_known:
                    idle_joules = min(joules, idle_watts * by_day[3][day])
                    idle_energies[day, gpu.model] = idle_energies.get((day, gpu.model), 0.0) + idle_joules
    return [
        DayUsage(*key, add_usage(parts), energies.get(key), idle_energies.get(key)) for key, parts in usages.items()
    ]


def _idle_watts(gpu: Gpu) -> float:
    """Its mean power in the timeline's idle buckets, or else the least that was read."""
    power = gpu.figures.gauges.get(POWER)
    if power is None or (gpu.figures.idle and gpu.figures.idle.unused):
        return (power and power.mean) or 0.0
    timeline = decode_timeline(gpu.timeline) if gpu.timeline else None
    buckets = zip(timeline.row(UTIL, "max"), timeline.row(POWER), strict=False) if timeline else ()
    at_rest = [watts for util, watts in buckets if util == 0 and watts is not None]
    return sum(at_rest) / len(at_rest) if at_rest else power.min or 0.0


def share_out(amount: float, weights: dict[str, float], room: dict[str, float]) -> dict[str, float]:
    """Divides an amount among the days in `room` by their weights. What a day has no room for goes to the others."""
    shares = {day: min(share, max(0.0, room[day])) for day, share in _in_proportion(amount, weights, room).items()}
    left = _in_proportion(amount - sum(shares.values()), {day: room[day] - shares[day] for day in room}, room)
    return {day: shares[day] + left[day] for day in room}


def _in_proportion(amount: float, weights: dict[str, float], held: dict[str, float]) -> dict[str, float]:
    """Divides an amount among the days in `held` by their weights or, if those are all 0, by the seconds held."""
    for each in (weights, held):
        if total := sum(max(0.0, each.get(day, 0.0)) for day in held):
            return {day: amount * max(0.0, each.get(day, 0.0)) / total for day in held}
    return dict.fromkeys(held, amount / len(held))


def usage_figures(usage: Usage) -> dict[str, Any]:
    """Converts usage to a report's columns. Time that was not measured counts neither as idle nor as unused."""
    measured = usage.measured
    return {
        "gpu_hours": usage.gpu_hours,
        "measured_gpu_hours": measured / 3600,
        "unmeasured_gpu_hours": max(0.0, usage.allocated - measured) / 3600,
        "idle_gpu_hours": usage.idle_gpu_hours,
        "unused_gpu_hours": (measured - usage.busy) / 3600 if measured else None,
        "gpu_util_percent": 100 * usage.busy / measured if measured else None,
    }
