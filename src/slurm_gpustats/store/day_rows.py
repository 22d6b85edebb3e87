"""A run's rows in `run_days`: its sums for each day and GPU model, with the causes of what it lost."""

from datetime import date

from slurm_gpustats.accounting.usage import usage_by_day
from slurm_gpustats.findings.catalogue import LOSS_CAUSES
from slurm_gpustats.findings.losses import losses_of
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.metrics import MEMORY
from slurm_gpustats.model.queue import fit_class, size_class
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.store.figure_columns import Values
from slurm_gpustats.store.rows import clipped, label_values
from slurm_gpustats.store.schema import NO_BOUND, USAGE_COLUMNS


def day_rows(run: Run, calendar: Calendar, settings: FindingSettings) -> list[Values]:
    info, days, losses = run.info, usage_by_day(run, calendar), losses_of(run, settings)
    idle = sum(each.usage.idle for each in days)
    working = [max(0.0, each.usage.measured - each.usage.idle) for each in days]
    is_grouped = info.array_job_id is not None or info.restart_count or info.job_id is None
    shared = label_values(info) | {"run_id": run.run_id, "group_id": info.array_job_id or info.job_id}
    shared |= {"size": size_class(run.gpu_count), "fit_gib": fit_class(run.summary.peak(MEMORY))}
    shared["lost_bound"] = NO_BOUND if is_grouped else sum(map(sum, losses.values()))
    rows = []
    for position, each in enumerate(days):
        of_idle, of_working = each.usage.idle / (idle or 1.0), working[position] / (sum(working) or 1.0)
        lost = {cause: loss.idle * of_idle + loss.working * of_working for cause, loss in losses.items()}
        rows.append(
            shared
            | dict(zip(USAGE_COLUMNS, each.usage, strict=True))
            | {f"lost_{cause}": lost.get(cause) or None for cause in LOSS_CAUSES}
            | {"position": position, "day": date.fromisoformat(each.day), "model": clipped(each.model)}
            | {"first_day": each.day == days[0].day, "first_model": each.model == days[0].model}
            | {"energy_joules": each.energy_joules, "idle_energy_joules": each.idle_energy_joules}
            | {"lost_gpu_seconds": sum(lost.values())}
        )
    return rows
