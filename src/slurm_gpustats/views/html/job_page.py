"""The parts of a page about jobs."""

from slurm_gpustats.analysis.story import Story
from slurm_gpustats.core import units
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import ENERGY, MEMORY, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.core.records import Figures, Job, Usage
from slurm_gpustats.core.settings import Settings
from slurm_gpustats.views import job_report
from slurm_gpustats.views.html import page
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


def job_parts(job: Job, findings: list[Finding], settings: Settings) -> list[str]:
    title, *about = job_report.heading(job, Terminal(width=400))
    if answer := job_report.plain_answer(job):
        return [page.heading(title, [*about, answer])]
    if any(gpu.shared or gpu.mode == "mig" for gpu in job.gpus):
        about.append("Power is the whole card's, and so is utilisation on a shared card.")
    about += [f"{label}: {text}." for label, text in job_report.trouble_notes(job)]
    parts = [page.heading(title, about), _tiles(job.summary, job.usage)]
    parts.append(page.findings(findings, job_report.all_well(job, settings.findings)))
    if job.start is not None and any(gpu.timeline for gpu in job.gpus):
        charts = JobCharts(job, job.start)
        parts.append(page.chart(charts.timelines(settings.idle)))
        parts += [page.chart(charts.heat_map())] if len(job.gpus) > MOST_LINES else []
    rows = [gpu_json(gpu) | {"label": gpu.label} for gpu in job.gpus]
    return [*parts, page.table(Report("", [Column("label", "GPU"), Column("model", "Model"), *_FIGURES], rows))]


def story_parts(story: Story) -> list[str]:
    title = f"Array {story.id}" if story.kind == "array" else f"All runs of job {story.id}"
    bars = {"type": "bar", "x": [run.id for run in story.runs], "y": [run.summary.mean(UTIL) for run in story.runs]}
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": {"text": "Utilisation, %"}, "range": [0, 100]}}
    return [
        page.heading(title, [units.plural(len(story.runs), "run")]),
        _tiles(story.summary, story.usage),
        page.findings(story.findings, None),
        *([page.chart({"data": [bars], "layout": {"height": 300, **axes}})] if story.kind == "array" else []),
        _job_table(story.runs),
    ]


def list_page(jobs: list[Job]) -> str:
    return page.page("sgpu", [page.heading(units.plural(len(jobs), "job"), []), _job_table(jobs)])


def _job_table(jobs: list[Job]) -> str:
    rows = [document | document["summary"] for document in map(job_json, jobs)]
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
