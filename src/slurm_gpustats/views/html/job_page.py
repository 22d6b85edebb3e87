"""The parts of a page about jobs."""

from collections.abc import Sequence

from slurm_gpustats.findings.run_group import RunGroup
from slurm_gpustats.model import units
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import ENERGY, MEMORY, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.model.runs import ListedRun, Run, Usage
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.views import job_report
from slurm_gpustats.views.html import page
from slurm_gpustats.views.html.host_chart import HostChart
from slurm_gpustats.views.html.job_charts import MOST_LINES, JobCharts
from slurm_gpustats.views.job_json import gpu_json, job_json
from slurm_gpustats.views.report_table import Column, Report
from slurm_gpustats.views.terminal import Terminal

_FIGURES = [
    Column(f"{UTIL}.mean", "Util", "%"),
    Column(f"{SM_ACTIVITY}.mean", "SM activity", "%"),
    Column(f"{MEMORY}.max", "Memory peak", "B"),
    Column(f"{POWER}.mean", "Power", "W"),
    Column("idle_seconds.total", "Idle", "s"),
    Column("coverage", "Measured", "ratio"),
    Column("health", "Health"),
]


def job_parts(run: Run, findings: list[Finding], settings: Settings) -> list[str]:
    title, *about = job_report.heading(run, Terminal(width=400))
    if explanation := job_report.plain_answer(run):
        return [page.heading(title, [*about, explanation])]
    if any(gpu.shared or gpu.mode == GpuMode.MIG for gpu in run.gpus):
        about.append("Power is the whole card's, and so is utilisation on a shared card.")
    about += [f"{label}: {text}." for label, text in job_report.trouble_notes(run)]
    parts = [page.heading(title, about), _tiles(run.summary, run.usage)]
    parts.append(page.findings(findings, job_report.all_well(run, settings.findings)))
    if run.start is not None and any(gpu.timeline for gpu in run.gpus):
        charts = JobCharts(run, run.start)
        parts.append(page.chart(charts.timelines(settings.idle)))
        parts += [page.chart(charts.heat_map())] if len(run.gpus) > MOST_LINES else []
    if run.start is not None and any(node_run.host_timeline for node_run in run.node_runs):
        parts.append(page.chart(HostChart(run, run.start).figure()))
    rows = [gpu_json(gpu) | {"label": gpu.label} for gpu in run.gpus]
    return [*parts, page.table(Report("", [Column("label", "GPU"), Column("model", "Model"), *_FIGURES], rows))]


def group_parts(group: RunGroup) -> list[str]:
    title = f"Array {group.id}" if group.kind == "array" else f"All runs of job {group.id}"
    bars = {"type": "bar", "x": [run.id for run in group.runs], "y": [run.summary.mean(UTIL) for run in group.runs]}
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": {"text": "Utilisation, %"}, "range": [0, 100]}}
    return [
        page.heading(title, [units.plural(len(group.runs), "run")]),
        _tiles(group.summary, group.usage),
        page.findings(group.findings, None),
        *([page.chart({"data": [bars], "layout": {"height": 300, **axes}})] if group.kind == "array" else []),
        _job_table(group.runs),
    ]


def list_page(runs: Sequence[ListedRun]) -> str:
    return page.page("sgpu", [page.heading(units.plural(len(runs), "job"), []), _job_table(runs)])


def _job_table(runs: Sequence[ListedRun]) -> str:
    rows = [document | document["summary"] for document in map(job_json, runs)]
    columns = [Column("id", "JobID"), Column("name", "Name"), Column("user", "User"), Column("state", "State")]
    return page.table(Report("", [*columns, Column("elapsed_seconds", "Elapsed", "s"), *_FIGURES], rows))


def _tiles(summary: Figures, usage: Usage) -> str:
    return page.tiles(
        {
            "GPU utilisation": units.percent(summary.mean(UTIL)),
            "GPU-hours": units.hours(usage.allocated / 3600),
            "idle GPU-hours": units.hours(usage.idle / 3600 if usage.idle_known else None),
            "memory peak": units.size(summary.peak(MEMORY)),
            "energy": units.energy(summary.numbers.get(ENERGY)),
            "measured": units.percent(100 * summary.coverage),
        }
    )
