"""Rows of `sgpu report idle`: the allocations that lost most hours, and the jobs that are idle now."""

from typing import Any

from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import idle_gpus
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.findings.sizing import Inventory, no_cards
from slurm_gpustats.model.queries import LossRow
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.settings import FindingSettings
from slurm_gpustats.reports.usage import usage_figures

Row = dict[str, Any]


def loss_row(loss: LossRow, runs: list[Run], settings: FindingSettings, cards: Inventory) -> Row:
    """Returns the row of one job or array.

    `runs` are its worst runs, less any that were pruned; they give the cause.
    """
    if len(runs) == 1:
        findings = findings_for(runs[0], settings, cards)
    else:
        findings = judge_group("", "array", runs, settings, no_cards).findings if runs else []
    cause = max((each for each in findings if each.gpu_hours), key=lambda each: each.gpu_hours, default=None)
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
        "lost_gpu_hours": (loss.usage.idle + loss.underused_seconds) / 3600,
        "cause": cause.code if cause else None,
        "message": cause.message if cause else None,
    }


def idle_now_rows(runs: list[Run], at_least: float, now: float, settings: FindingSettings) -> list[Row]:
    """The running jobs with a GPU that has been idle for `at_least` seconds, the costliest first."""
    rows: list[Row] = [
        {
            "id": run.id,
            "run_id": run.run_id,
            "user": run.info.user,
            "account": run.info.account,
            "gpu_count": run.gpu_count,
            "idle_gpus": len(idle),
            "node_list": run.nodes,
            "idle_for_seconds": max(each.seconds for each in idle),
            "idle_gpu_hours": sum(each.seconds * each.gpu.share for each in idle) / 3600,
        }
        for run in runs
        if (idle := idle_gpus(run, at_least, now, settings))
    ]
    return sorted(rows, key=lambda row: -row["idle_gpu_hours"])
