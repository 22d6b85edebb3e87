"""A list of jobs as a table on a page."""

from collections.abc import Sequence

from slurm_gpustats.job_views.fields.table import dates, shown_state
from slurm_gpustats.model.metrics import MEMORY, UTIL
from slurm_gpustats.model.runs import ListedRun, Run
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.render.terminal import iso_time
from slurm_gpustats.stats.curves import mean_curve

_CURVE_POINTS, _MOST_CURVES = 40, 8
# The figures come first, since a phone shows only a few columns without scrolling.
_FIRST = [Column("id", "Job"), Column("name", "Name"), Column(UTIL, "Util %", "%")]
_LAST = [Column("state", "State"), Column("user", "User"), Column("start", "Start", "time")]
_LAST += [Column("elapsed_seconds", "Elapsed", "s"), Column("gpu_count", "GPUs", "")]
_LAST += [Column("gpu_hours", "Held GPU-h", "h")]
_OF_ROWS = [Column("memory_peak_bytes", "Memory peak", "B"), Column("idle_percent", "Idle %", "%")]
_OF_RUNS = [Column("curve", "Utilisation over time", "curve"), Column("finding", "Main finding")]


def job_table(runs: Sequence[ListedRun], with_curves: bool = False) -> Report:
    """Curves and findings need whole runs that have been judged."""
    rows = [_row(run) | (_curve(run) if with_curves and isinstance(run, Run) else {}) for run in runs]
    return Report("jobs", _FIRST + (_OF_RUNS if with_curves else _OF_ROWS) + _LAST, rows)


def _row(run: ListedRun) -> Row:
    usage = run.usage
    return {
        "id": run.id,
        "run_id": run.run_id,
        "name": run.info.name,
        "user": run.info.user,
        "state": shown_state(run),
        "start": iso_time(dates(run)[0]),
        "elapsed_seconds": run.elapsed,
        "gpu_count": run.gpu_count,
        "gpu_hours": usage.allocated / 3600,
        UTIL: run.summary.mean(UTIL),
        "finding": run.finding,
        "memory_peak_bytes": run.summary.peak(MEMORY),
        "idle_percent": 100 * usage.idle / usage.idle_known if usage.idle_known else None,
    }


def _curve(run: Run) -> Row:
    gpus = [gpu for gpu in run.gpus if UTIL in gpu.figures.gauges and gpu.owns(UTIL)]
    start = run.start or run.seen
    sample = gpus[:: 1 + len(gpus) // (_MOST_CURVES + 1)]
    return {"curve": mean_curve(sample, UTIL, start, max(run.seen, start + 1), _CURVE_POINTS)}
