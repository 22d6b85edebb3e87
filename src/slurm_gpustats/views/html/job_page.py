"""The parts of a page about jobs."""

from collections.abc import Sequence

from slurm_gpustats.advice import Advice
from slurm_gpustats.findings.run_group import RunGroup
from slurm_gpustats.model import units
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import ENERGY, MEMORY, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import ListedRun, Run, Segment, Usage
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.model.steps import has_several_steps
from slurm_gpustats.query.step_results import StepResult
from slurm_gpustats.views import job_report, step_report
from slurm_gpustats.views.advice import advice_notes, advice_title, directive_lines
from slurm_gpustats.views.group_report import in_report_order
from slurm_gpustats.views.html import page
from slurm_gpustats.views.html.host_chart import HostChart
from slurm_gpustats.views.html.job_charts import MOST_LINES, JobCharts
from slurm_gpustats.views.job_json import gpu_json, job_json, segment_json
from slurm_gpustats.views.report_table import Column, Report
from slurm_gpustats.views.segment_tables import idle_percent, phase_notes, remark, step_notes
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
_SEGMENT = [Column("elapsed_seconds", "Elapsed", "s"), *_FIGURES[:3], Column(ENERGY, "Energy", "J")]
_SEGMENT += [Column("gpu_hours", "GPU-hours", "h"), Column("idle_percent", "Idle", "%")]
_STEP = [
    Column("id", "Step"),
    Column("name", "Name"),
    Column("gpu_count", "GPUs", ""),
    *_SEGMENT,
    Column("remark", "Note"),
]
_PHASE = [Column("name", "Phase"), Column("count", "Count", ""), *_SEGMENT]


def job_parts(run: Run, findings: list[Finding], settings: Settings, advice: Advice | None = None) -> list[str]:
    title, *about = job_report.heading(run, Terminal(width=400))
    if explanation := job_report.plain_answer(run):
        return [page.heading(title, [*about, explanation])]
    about += _sharing_notes(run.gpus)
    about += [f"{label}: {text}." for label, text in job_report.trouble_notes(run)]
    parts = [page.heading(title, about), _tiles(run.summary, run.usage)]
    parts.append(page.findings(findings, job_report.all_well(run, settings.findings, advice is not None)))
    parts += _advice_parts(advice if advice and advice.run_id == run.run_id else None)
    if run.start is not None and any(gpu.timeline for gpu in run.gpus):
        charts = JobCharts(run, run.start)
        parts.append(page.chart(charts.with_segments(charts.timelines(settings.idle))))
        parts += [page.chart(charts.heat_map())] if len(run.gpus) > MOST_LINES else []
    if run.start is not None and any(node_run.host_timeline for node_run in run.node_runs):
        parts.append(page.chart(HostChart(run, run.start).figure()))
    if has_several_steps(run):
        parts += [_segment_table(_STEP, [(run, step) for step in run.steps]), page.notes(step_notes(run, run.steps))]
    if run.phases:
        parts += [_segment_table(_PHASE, [(run, phase) for phase in run.phases]), page.notes(phase_notes(run))]
    return [*parts, _gpu_table(run.gpus, _FIGURES)]


def step_parts(results: list[StepResult], settings: Settings) -> list[str]:
    """A part for each step or, for one step of many tasks, a single table."""
    steps = [(each.run, each.step) for each in results if each.step]
    if len(steps) > step_report.MOST_REPORTS:
        return [page.heading(units.plural(len(steps), "step"), []), _segment_table(_STEP, steps)]
    return [part for result in results for part in _one_step_parts(result, settings)]


def _one_step_parts(result: StepResult, settings: Settings) -> list[str]:
    run, step, (title, *about) = result.run, result.step, step_report.step_heading(result, Terminal(width=400))
    explanation = step_report.why_no_figures(result)
    parts = [page.heading(title, [*about, *filter(None, [explanation])])]
    if step and not explanation:
        parts += [_tiles(step.summary, step.usage), _gpu_table(step.gpus, _FIGURES[:-1])]
        parts.append(page.notes([*_sharing_notes(step.gpus), *step_notes(run, [step])]))
    if result.findings:
        parts += [page.notes(["The job's findings that name this step:"]), page.findings(result.findings, None)]
    if step and run.start is not None and any(gpu.timeline for gpu in run.gpus):
        charts = JobCharts(run, run.start)
        parts.append(page.notes(["The whole job over time, with its steps:"]))
        parts.append(page.chart(charts.with_segments(charts.timelines(settings.idle))))
    return parts


def group_parts(group: RunGroup, advice: Advice | None = None) -> list[str]:
    title = f"Array {group.id}" if group.kind == "array" else f"All runs of job {group.id}"
    bars = {"type": "bar", "x": [run.id for run in group.runs], "y": [run.summary.mean(UTIL) for run in group.runs]}
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": {"text": "Utilisation, %"}, "range": [0, 100]}}
    rerun = [f"To run its failed and hung tasks again: --array={group.tasks_to_rerun}"] if group.tasks_to_rerun else []
    return [
        page.heading(title, [units.plural(len(group.runs), "run"), *rerun]),
        _tiles(group.summary, group.usage),
        page.findings(group.findings, None),
        *_advice_parts(advice),
        *([page.chart({"data": [bars], "layout": {"height": 300, **axes}})] if group.kind == "array" else []),
        _job_table(in_report_order(group)),
    ]


def list_page(runs: Sequence[ListedRun]) -> str:
    return page.page("sgpu", [page.heading(units.plural(len(runs), "job"), []), _job_table(runs)])


def _advice_parts(advice: Advice | None) -> list[str]:
    if advice is None:
        return []
    return [page.script(advice_title(advice), directive_lines(advice, 80)), page.notes(advice_notes(advice))]


def _job_table(runs: Sequence[ListedRun]) -> str:
    rows = [document | document["summary"] for document in map(job_json, runs)]
    columns = [Column("id", "JobID"), Column("name", "Name"), Column("user", "User"), Column("state", "State")]
    return page.table(Report("", [*columns, Column("elapsed_seconds", "Elapsed", "s"), *_FIGURES], rows))


def _gpu_table(gpus: list[Gpu], figures: list[Column]) -> str:
    rows = [gpu_json(gpu) | {"label": gpu.label} for gpu in gpus]
    return page.table(Report("", [Column("label", "GPU"), Column("model", "Model"), *figures], rows))


def _segment_table(columns: list[Column], segments: list[tuple[Run, Segment]]) -> str:
    rows = []
    for run, segment in segments:
        document = segment_json(segment, run)
        more = {"idle_percent": idle_percent(segment), "remark": remark(segment) or " "}
        rows.append(document | document["summary"] | more)
    return page.table(Report("", columns, rows))


def _sharing_notes(gpus: list[Gpu]) -> list[str]:
    is_shared = any(gpu.shared or gpu.mode == GpuMode.MIG for gpu in gpus)
    return ["Power is the whole card's, and so is utilisation on a shared card."] if is_shared else []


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
