"""The reports on the queue, and on which GPUs the jobs need."""

from slurm_gpustats.model.queue import FIT_GIB
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.reports.card_reports import over_window
from slurm_gpustats.reports.loss_reports import over_days
from slurm_gpustats.reports.reporter import DayReport, WindowReport

_WAITS = [Column("median_wait_seconds", "Median wait", "s"), Column("p95_wait_seconds", "95% wait", "s")]


def demand_report(by: list[str], result: WindowReport) -> Report:
    shown = [Column(name, name.title(), widest=18 if len(by) == 1 else 14, unknown="any") for name in by]
    means = {"held": "Held", "idle": "Idle", "free": "Free", "waited_for": "Waited"}
    shown += [Column(f"{key}_gpus", f"{title} GPUs", "decimal") for key, title in means.items()]
    shown += [*_WAITS[: 2 if len(by) == 1 else 1], Column("idle_while_waiting_gpu_hours", "Idle+queue GPU-h", "h")]
    more = [*_WAITS[1 : len(by)], Column("gpus", "All GPUs", ""), Column("jobs_started", "Jobs started", "")]
    more += [Column("jobs_cancelled_waiting", "Jobs cancelled waiting", "")]
    notes = [
        "GPUs are means over the time. Idle GPUs are among those held, and Waited GPUs are what eligible jobs had "
        "asked for, even if a limit held them back. Unheld GPUs include those of nodes that were down, drained or "
        "reserved. Idle+queue is the idle time that fell while a job waited in the same partition. Waits are those "
        "of the jobs that started."
    ]
    if result.total and not (result.total["jobs_started"] or result.total["waited_for_gpus"]):
        notes.append("No wait is known in this window. Waits come from `sgpu admin sync`.")
    report = over_window(f"Demand for GPUs by {' and '.join(by)}", shown + more, result, notes)
    # -P keeps the title that scripts know, though a card that no job holds need not be free.
    shown = [each._replace(title="Unheld GPUs") if each.key == "free_gpus" else each for each in shown]
    return report._replace(shown=shown, more=more)


def models_report(result: DayReport) -> Report:
    shown = [Column("model", "Model", widest=20), Column("job_size", "GPUs/job"), Column("gpu_hours", "GPU-h", "h")]
    shown += [Column("held_percent", "Held %", "%"), _WAITS[0]]
    shown += [Column(f"fits_{gib}_gib_percent", f"{gib} GiB", "%") for gib in FIT_GIB]
    more = [Column("gpus", "All GPUs", ""), _WAITS[1], Column("known_peak_gpu_hours", "Known peak GPU-h", "h")]
    notes = [
        "Held % is of the time of all that model's cards. Under each size is the share of the row's GPU-hours whose "
        "peak memory would fit it, with no headroom. Some frameworks take all the memory that there is."
    ]
    return over_days("GPU models and what their jobs need", shown + more, result, notes)._replace(
        shown=shown, more=more
    )
