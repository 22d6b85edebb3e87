"""`sgpu report idle`: the allocations that lost most hours, and the jobs that are idle now."""

from concurrent.futures import ThreadPoolExecutor

from slurm_gpustats import units
from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import IdleGpu, hung_gpus, idle_gpus
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.findings.sizing import no_cards
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.metrics import UTIL, WAITING_NOW
from slurm_gpustats.model.queries import LossQuery, LossRow, RunQuery, UsageQuery
from slurm_gpustats.model.runs import Run
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.reports.definition import Definition
from slurm_gpustats.reports.loss_charts import loss_chart
from slurm_gpustats.reports.losses import (
    BY,
    CAUSE,
    DETAILS,
    HELD,
    LOST,
    MEASURED,
    RELEASED_HOURS,
    SHARE,
    SUSPECTED,
    WHAT_IS_LOST,
    loss_report,
    suspected_notes,
)
from slurm_gpustats.reports.scope import Scope
from slurm_gpustats.reports.usage import UsageSums, hours_by_cause, loss_figures, stored_groupings, suspected_figure
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm.times import parse_duration


def _report(scope: Scope) -> Report:
    if scope.options.running:
        return _running_report(scope)
    if scope.options.by:
        report = loss_report(scope, without_exempt=True)
        return report._replace(notes=report.notes + _exempt_notes(scope.settings.findings, None))
    with ThreadPoolExecutor(1) as pool:  # the database sums the window while we judge the worst jobs
        totals = pool.submit(_totals, scope)
        rows, (total, exempt) = worst_jobs(scope, scope.options.limit), totals.result()
    report = jobs_table(scope, rows, total, scope.usage_query(without_exempt=True))
    return report._replace(notes=report.notes + _exempt_notes(scope.settings.findings, exempt))


def _totals(scope: Scope) -> tuple[Row, float]:
    """Returns the total of the jobs that are not exempt, and the hours that the exempt ones lost."""
    rules, rates = scope.settings.findings, scope.settings.rates
    exempt = {"partition": rules.exempt_partitions, "qos": rules.exempt_qos}
    exempt = {name: [each.lower() for each in values] for name, values in exempt.items() if values}
    query = scope.usage_query()._replace(by=stored_groupings(list(exempt), rates))
    kept, left_out = [], 0.0
    for part in scope.source.usage(query):
        if any((value or "").lower() in names for value, names in zip(part.group, exempt.values(), strict=False)):
            left_out += sum(part.lost.values()) / 3600
        else:
            kept.append(part)
    return UsageSums(query.by, kept, [], rates).total(), left_out


def _exempt_notes(rules: FindingSettings, lost_hours: float | None) -> list[str]:
    names = [f"the partition {name}" for name in rules.exempt_partitions]
    names += [f"the QOS {name}" for name in rules.exempt_qos]
    lost = f" A further {units.hours(lost_hours)} GPU-hours were lost in those." if lost_hours else ""
    return [f"Exempt jobs are left out: those of {units.listed(names)}.{lost}"] if names else []


def worst_jobs(scope: Scope, limit: int, by_size: bool = False) -> list[Row]:
    """Returns the rows of the jobs that lost the most or, with `by_size`, that held the most."""
    rules = scope.settings.findings
    levels = rules.low_utilization_percent, rules.healthy_utilization_percent
    skip, window = scope.options.skip, scope.usage_query(without_exempt=not by_size)
    losses = scope.source.losses(LossQuery(window, *levels, skip + limit, by_size))[skip:]
    refs = [JobRef(run_id=run_id) for loss in losses for run_id in loss.worst_run_ids]
    recorded = scope.source.runs(RunQuery(Filter(refs=refs), timelines=True)) if refs else []
    runs = {run.run_id: scope.finder.credited(run) for run in recorded}
    return [loss_row(loss, [runs[each] for each in loss.worst_run_ids if each in runs], rules) for loss in losses]


def loss_row(loss: LossRow, runs: list[Run], settings: FindingSettings) -> Row:
    """Returns the row of one job or array.

    `runs` are its worst runs, less any that were pruned; they give the words for its cause.
    """
    if len(runs) == 1:
        findings = findings_for(runs[0], settings, no_cards, pooled=True)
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
        "suspected_hang_gpu_hours": sum(each.get("possible_hang", 0.0) for each in (loss.lost, loss.suspected)) / 3600,
        "lost_percent": figures["lost_percent"],
        "lost_by_cause": hours_by_cause(loss.usage, loss.lost),
        **suspected_figure(loss.usage, [loss.suspected]),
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


def jobs_table(scope: Scope, rows: list[Row], total: Row, query: UsageQuery) -> Report:
    """Gives the jobs' rows their title, columns and notes. `total` is that of all the query's jobs."""
    names = [Column("id", "JobID"), Column("user", "User", widest=10)]
    columns = [*names, Column("jobs", "Runs", ""), *RELEASED_HOURS, Column("underused_gpu_hours", "Underused", "h")]
    columns += [Column(UTIL, "Util", "%"), Column("cause", "Cause"), LOST, SHARE]
    columns += [Column("suspected_hang_gpu_hours", "Suspected hang GPU-h", "h"), SUSPECTED]
    notes = [WHAT_IS_LOST, *suspected_notes([total])]
    shown = [*names, Column("name", "Name", widest=16), Column("jobs", "Runs", ""), LOST, SHARE, CAUSE, MEASURED]
    more = [Column("account", "Account", widest=14), HELD, *DETAILS, *columns[-2:]]
    report = scope.over_days("Jobs that lost the most GPU-hours", columns, rows, notes)
    # Sums in another order differ in their last digits.
    if (total[LOST.key] or 0.0) * (1 - 1e-9) > sum(row[LOST.key] or 0.0 for row in rows):
        report = report._replace(count_left_out=lambda: max(0, scope.source.losing_jobs(query) - len(rows)))
    total = {key: value for key, value in total.items() if not key.startswith("previous_") and "_change_" not in key}
    return report._replace(shown=shown, more=more, total=total, hints=["`sgpu JOBID` says what to change."])


def _running_report(scope: Scope) -> Report:
    idle_for = parse_duration(scope.options.idle_for or "10min")
    running = scope.finder.runs(RunQuery(scope.where._replace(running=True, start=None, end=None)))
    # A hang's witnesses are in the timelines, which are too large to load for every job.
    if refs := [JobRef(run_id=run.run_id) for run in running if run.summary.numbers.get(WAITING_NOW)]:
        whole = {run.run_id: run for run in scope.finder.runs(RunQuery(Filter(refs=refs), timelines=True))}
        running = [whole.get(run.run_id, run) for run in running]
    found = idle_now_rows(running, idle_for, scope.now, scope.settings.findings)
    rows = found[scope.options.skip :][: scope.options.limit]
    summed = ("gpu_count", "idle_gpus", "idle_gpu_hours", "suspected_hang_gpus", "suspected_hang_gpu_hours")
    total = {key: sum(row[key] for row in found) for key in summed}
    names, nodes = [Column("id", "JobID"), Column("user", "User", widest=10)], Column("node_list", "Nodes", widest=16)
    columns = [*names, Column("idle_gpus", "IdleGPUs", ""), Column("gpu_count", "Of", "")]
    columns += [Column("idle_for_seconds", "IdleFor", "s"), Column("idle_gpu_hours", "Idle GPU-h", "h"), nodes]
    hangs = [Column("suspected_hang_gpus", "Hung? GPUs", ""), Column("suspected_hang_seconds", "Hung? for", "s")]
    has_hangs = any(row["suspected_hang_gpus"] for row in rows)
    shown = [*names, Column("gpu_count", "GPUs", ""), Column("idle_gpus", "Idle GPUs", "")]
    shown += [Column("idle_for_seconds", "Idle for", "s"), columns[-2], *(hangs if has_hangs else []), nodes]
    note = "Hung? is for GPUs that read as busy at low power, where a second witness agrees. That is still no proof."
    title = f"Running jobs with a GPU idle or hung for {units.duration(idle_for)} or more"
    report = Report(title, columns + hangs, rows, [note] if has_hangs else [], shown=shown)
    return report._replace(total=total, rows_left_out=len(found) - len(rows))


REPORT = Definition(
    name="idle",
    title="Jobs",
    help="the jobs that lost the most, or that are idle now",
    make=_report,
    chart=lambda report, options: None if options.running else loss_chart(report, options),
    place=30,
    groupings=BY,
    options=("running", "limit"),
    leads_to="idle",
)
