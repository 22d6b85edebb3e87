"""Rows of `sgpu report idle`: the allocations that lost most hours, and the jobs that are idle now."""

from typing import Any

from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import IdleGpu, hung_gpus, idle_gpus
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.findings.sizing import no_cards
from slurm_gpustats.model.queries import LossRow
from slurm_gpustats.model.runs import Run
from slurm_gpustats.reports.usage import hours_by_cause, loss_figures
from slurm_gpustats.settings.site import FindingSettings

Row = dict[str, Any]


def loss_row(loss: LossRow, runs: list[Run], settings: FindingSettings) -> Row:
    """Returns the row of one job or array.

    `runs` are its worst runs, less any that were pruned; they give the words for its cause.
    """
    if len(runs) == 1:
        findings = findings_for(runs[0], settings, no_cards)
    else:
        findings = judge_group("", "array", runs, settings, no_cards).findings if runs else []
    figures = loss_figures(loss.usage, loss.lost)
    is_array = bool(runs) and runs[0].info.array_job_id is not None
    return {
        "id": runs[0].id if runs and not is_array else str(loss.job_id),
        "run_id": runs[0].run_id if runs else None,
        "job_id": loss.job_id,
        "array": is_array,
        "name": runs[0].info.name if runs else None,
        "cluster": loss.cluster,
        "user": loss.user,
        "account": loss.account,
        "jobs": loss.runs,
        **usage_figures(loss.usage),
        "underused_gpu_hours": loss.underused_seconds / 3600,
        "lost_gpu_hours": figures["lost_gpu_hours"],
        "cause": figures["cause"],
        "message": next((each.message for each in findings if each.code == figures["cause"]), None),
        "suspected_hang_gpu_hours": loss.lost.get("possible_hang", 0.0) / 3600,
        "lost_percent": figures["lost_percent"],
        "lost_by_cause": hours_by_cause(loss.usage, loss.lost),
    }


def idle_now_rows(runs: list[Run], at_least: float, now: float, settings: FindingSettings) -> list[Row]:
    """The running jobs with a GPU that is idle or seems hung for `at_least` seconds, the costliest first."""
    rows: list[Row] = [
        {
            "id": run.id,
            "run_id": run.run_id,
            "user": run.info.user,
            "account": run.info.account,
            "gpu_count": run.gpu_count,
            "idle_gpus": len(idle),
            "node_list": run.nodes,
            "idle_for_seconds": max((each.seconds for each in idle), default=0.0),
            "idle_gpu_hours": _hours(idle),
            "suspected_hang_gpus": len(hung),
            "suspected_hang_seconds": max((each.seconds for each in hung), default=0.0),
            "suspected_hang_gpu_hours": _hours(hung),
        }
        for run in runs
        for idle, hung in [(idle_gpus(run, at_least, now, settings), hung_gpus(run, at_least, now, settings))]
        if idle or hung
    ]
    return sorted(rows, key=lambda row: -row["idle_gpu_hours"] - row["suspected_hang_gpu_hours"])


def _hours(gpus: list[IdleGpu]) -> float:
    return sum(each.seconds * each.gpu.share for each in gpus) / 3600
