"""A run's sums for each day and GPU model, and the causes of what it lost in each."""

from datetime import date
from typing import NamedTuple

from slurm_gpustats.accounting.usage import usage_by_day
from slurm_gpustats.findings.catalogue import OTHER_CAUSE
from slurm_gpustats.findings.losses import losses_of
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import MEMORY
from slurm_gpustats.model.queue import fit_class, size_class
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.store.figure_columns import Values
from slurm_gpustats.store.rows import clipped, label_values
from slurm_gpustats.store.schema import NO_BOUND, SUSPECTED, USAGE_COLUMNS, run_losses, run_waits


class DayRows(NamedTuple):
    """A run's rows in `run_days`, `run_losses` and `run_waits`."""

    days: list[Values]
    losses: list[Values]
    waits: list[Values]


def day_rows(run: Run, calendar: Calendar, settings: FindingSettings) -> DayRows:
    """Judges the run, and shares its idle and its working losses out among its days."""
    info, days, (losses, suspicions) = run.info, usage_by_day(run, calendar), losses_of(run, settings)
    idle = sum(each.usage.idle for each in days)
    working = [max(0.0, each.usage.measured - each.usage.idle) for each in days]
    unused = [max(0.0, each.usage.measured - each.usage.busy) for each in days]
    is_grouped = info.array_job_id is not None or info.restart_count or info.job_id is None
    shared = label_values(info) | {"run_id": run.run_id, "group_id": info.array_job_id or info.job_id}
    shared |= {"size": size_class(run.gpu_count), "fit_gib": fit_class(run.summary.peak(MEMORY))}
    shared["lost_bound"] = NO_BOUND if is_grouped else sum(map(sum, losses.values()))
    rows = DayRows([], [], [])
    for position, each in enumerate(days):
        of_idle, of_working = each.usage.idle / (idle or 1.0), working[position] / (sum(working) or 1.0)
        lost = {cause: loss.idle * of_idle + loss.working * of_working for cause, loss in losses.items()}
        row = (
            shared
            | dict(zip(USAGE_COLUMNS, each.usage, strict=True))
            | {"position": position, "day": date.fromisoformat(each.day), "model": clipped(each.model)}
            | {"first_day": each.day == days[0].day, "first_model": each.model == days[0].model}
            | {"energy_joules": each.energy_joules, "idle_energy_joules": each.idle_energy_joules}
            | {"lost_gpu_seconds": sum(lost.values()), "lost_other": lost[OTHER_CAUSE] or None}
        )
        rows.days.append(row)
        labels = {key: value for key, value in row.items() if key in run_losses.c}
        named = {cause: seconds for cause, seconds in lost.items() if seconds and cause != OTHER_CAUSE}
        for cause, loss in suspicions.items():
            named[SUSPECTED + cause] = loss.idle * of_idle + loss.working * of_working
        rows.losses.extend(labels | {"cause": cause, "gpu_seconds": seconds} for cause, seconds in named.items())
        labels = {key: value for key, value in row.items() if key in run_waits.c}
        waited = {wait.reason: 3600 * wait.gpu_hours * unused[position] / (sum(unused) or 1.0) for wait in run.waits}
        rows.waits.extend(labels | {"reason": key, "gpu_seconds": amount} for key, amount in waited.items() if amount)
    return rows
