"""Jobs as JSON. The keys are a promise to users: add freely, never rename."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.accounting.run_figures import energy_hours
from slurm_gpustats.accounting.segment_figures import SEGMENT_KEYS
from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.findings.run_group import RunGroup
from slurm_gpustats.job_views.actions import action_row
from slurm_gpustats.job_views.fields.step_rows import step_row
from slurm_gpustats.job_views.fields.table import JSON_FIELDS, all_fields, rounded
from slurm_gpustats.model.figures import Figures, Gauge, Reason
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import CATALOGUE, IDLE, METRICS, UTIL, XIDS, Metric
from slurm_gpustats.model.node_record import Gpu, Host, NodeRun
from slurm_gpustats.model.progress import Progress
from slurm_gpustats.model.runs import ListedRun, Run, Segment
from slurm_gpustats.model.waits import Wait
from slurm_gpustats.render.forms import Json
from slurm_gpustats.render.report import rows_from
from slurm_gpustats.render.terminal import iso_time

_HOURS = ("gpu_hours", "measured_gpu_hours", "unmeasured_gpu_hours", "idle_gpu_hours", "unused_gpu_hours")
# The order of the released keys. Any newer field follows them.
_FIRST_KEYS = (
    *("run_id", "id", "source", "cluster", "job_id", "restart_count", "name", "user", "uid", "account", "partition"),
    *("qos", "state", "exit_code", "array_job_id", "array_task_id", "het_job_id", "het_offset", "time_limit_seconds"),
    *("suspended_seconds", "alloc_tres", "comment", "work_dir", "node_count", "node_list", "start", "end"),
    *("elapsed_seconds", "data_age_seconds", "gpu_count", "model", "submit", "eligible", "req_tres", "req_mem_bytes"),
    *("max_rss_bytes", "reservation", "cpu_efficiency_percent", "memory_efficiency_percent"),
    *("time_efficiency_percent", *_HOURS),
)
_SEGMENT_PROGRESS = ("per_second", "joules_each", "gpu_hours_each")
_RUN_PROGRESS = (
    *(*_SEGMENT_PROGRESS, "overall_per_second", "total", "seconds_left", "finishes_in_time"),
    *("silent_seconds", "is_incomplete"),
)
_whole = partial(rounded, digits=0)
_FIELDS = {field.key: field for field in (*all_fields(), *JSON_FIELDS) if field.in_json}


def jobs_json(runs: Sequence[ListedRun]) -> list[Json]:
    """Returns jobs as a list gives them: their totals, without their GPUs, hosts and findings."""
    return [
        fields | {"summary": figures_json(run.summary), "host": _host_json(run.host)}
        for run, fields in zip(runs, _fields_json(runs, dict.fromkeys((*_FIRST_KEYS, *_FIELDS))), strict=True)
    ]


def job_json(run: ListedRun) -> Json:
    """Returns one job as a list gives it."""
    return jobs_json([run])[0]


def _fields_json(runs: Sequence[ListedRun], keys: Collection[str]) -> list[Json]:
    return rows_from(keys, [_FIELDS[key].for_json(runs) for key in keys])


def detailed_job_json(run: Run, findings: list[Finding]) -> Json:
    return job_json(run) | {
        "gpus": [gpu_json(gpu) for gpu in run.gpus],
        "resizes": [
            {"time": iso_time(each.at), "node_list": each.node_list, "alloc_tres": each.alloc_tres}
            for each in run.info.resizes or ()
        ],
        "hosts": [_node_run_json(node_run, dated=not run.info.undated) for node_run in run.node_runs],
        "findings": [finding._asdict() for finding in findings],
        "steps": [segment_json(step, run) for step in run.steps],
        "phases": [segment_json(phase, run) for phase in run.phases],
        "troubles": [trouble._asdict() for trouble in run.troubles],
        "actions": list(map(action_row, run.actions)),
        "energy_gpu_hours": energy_hours(run.summary, run.usage),
        "progress": _progress_json(run.progress, _RUN_PROGRESS),
        "waits": _waits_json(run.waits),
    }


def _progress_json(units: list[Progress], keys: Sequence[str]) -> Json | None:
    """The main unit, with any others inside it."""
    documents = [
        {"unit": each.unit, "count": _count(each.done)}
        | {key: _count(each.total) if key == "total" else getattr(each, key) for key in keys}
        for each in units
    ]
    return documents[0] | {"other_units": documents[1:]} if documents else None


def _count(value: float | None) -> float | None:
    return int(value) if value is not None and value == int(value) else value


def _waits_json(waits: list[Wait]) -> list[Json]:
    return [
        {"reason": reason, "gpu_hours": hours, "evidence": {key: rounded(value) for key, value in evidence.items()}}
        for reason, hours, evidence in waits
    ]


def segment_json(segment: Segment, run: Run) -> Json:
    """A step or a phase. Its GPUs have only the metrics that are kept for it."""
    start, end = (None, None) if run.info.undated else (segment.start, segment.end)
    return {
        **({"id": segment.id, "state": segment.state, "overlapped": segment.overlapped} if segment.id else {}),
        "name": segment.name,
        "start": iso_time(start),
        "end": iso_time(end),
        "elapsed_seconds": rounded(segment.elapsed),
        "count": segment.times,
        **_fields_json([step_row(run, segment)], ("gpu_count", *_HOURS))[0],
        "summary": figures_json(segment.summary),
        "gpus": [_segment_gpu_json(gpu, run) for gpu in segment.gpus],
        "progress": _progress_json(segment.progress, _SEGMENT_PROGRESS),
        "waits": _waits_json(segment.waits),
    }


def _segment_gpu_json(gpu: Gpu, run: Run) -> Json:
    figures = gpu.figures
    unavailable = {key: figures.unavailable[key] for key in (*SEGMENT_KEYS, IDLE) if key in figures.unavailable}
    return {
        **{key: getattr(gpu, key) for key in ("node", "slot", "uuid", "model", "mode", "shared", "vendor")},
        "seconds": rounded(run.elapsed if gpu.held_seconds is None else gpu.held_seconds),
        "whole_card_metrics": [key for key in SEGMENT_KEYS if key not in unavailable and not gpu.owns(key)],
        **_metrics_json(figures, (METRICS[key] for key in SEGMENT_KEYS)),
        "unavailable": {key: _reason_json(reason) for key, reason in unavailable.items()},
    }


def group_json(group: RunGroup) -> Json:
    return {
        "id": group.id,
        "kind": group.kind,
        "run_ids": [run.run_id for run in group.runs],
        **{key: value for key, value in usage_figures(group.usage).items() if key != UTIL},
        "waiting_tasks": group.waiting,
        "restart_gpu_hours": group.restart_gpu_hours,
        "summary": figures_json(group.summary),
        "outliers": [run.id for run in group.outliers],
        "findings": [finding._asdict() for finding in group.findings],
        "failed": [run.id for run in group.failed],
        "suspected_hangs": [run.id for run in group.hung],
        "array_to_rerun": group.tasks_to_rerun,
        "energy_gpu_hours": energy_hours(group.summary, group.usage),
    }


def gpu_json(gpu: Gpu) -> Json:
    identity = {key: getattr(gpu, key) for key in ("node", "slot", "uuid", "card_uuid", "model", "mode", "shared")}
    known = gpu.figures.gauges.keys() | gpu.figures.numbers.keys()
    return {
        **identity,
        "vendor": gpu.vendor,
        "card_fraction": gpu.share if gpu.has_known_share else None,
        "whole_card_metrics": [metric.key for metric in CATALOGUE if metric.key in known and not gpu.owns(metric.key)],
        **figures_json(gpu.figures),
        "processes": None
        if "process_count" not in known
        else [
            {"pid": each.pid, "name": each.name, "peak_memory_bytes": _whole(each.peak_memory_bytes)}
            | {"first": iso_time(each.first), "last": iso_time(each.last)}
            | {"lifetime_seconds": rounded(each.last - each.first)}
            for each in gpu.processes
        ],
    }


def figures_json(figures: Figures) -> Json:
    document, xids, health = _metrics_json(figures, CATALOGUE), figures.xids, health_of(figures)
    document[XIDS] = xids and {
        code: {"count": count.times, "first": iso_time(count.first), "last": iso_time(count.last), "own": count.own}
        for code, count in xids.items()
    }
    return document | {
        "health": health.verdict,
        "health_causes": health.causes,
        "interruption": _reason_json(figures.interruption),
        "unavailable": {key: _reason_json(reason) for key, reason in figures.unavailable.items()},
        "doubts": [
            {"code": doubt.code, "message": doubt.message, "metrics": doubt.keys, "seconds": rounded(doubt.seconds)}
            for doubt in figures.doubts
        ],
    }


def _metrics_json(figures: Figures, metrics: Iterable[Metric]) -> Json:
    document: Json = {"coverage": round(figures.coverage, 4)}
    for metric in metrics:
        shown = _whole if metric.unit in ("B", "B/s", "") else rounded
        gauge = figures.gauges.get(metric.key)
        document[metric.key] = _gauge_json(gauge, shown) if gauge else shown(figures.numbers.get(metric.key))
    idle = figures.idle
    document[IDLE] = idle and {part: rounded(getattr(idle, part)) for part in ("total", *idle._fields)}
    return document


def _gauge_json(gauge: Gauge, shown: Any) -> Json:
    document = {"mean": shown(gauge.mean), "min": shown(gauge.min), "max": shown(gauge.max)}
    if gauge.p50 is not None:
        document |= {"p50": gauge.p50, "p95": gauge.p95}
    return document | {"last": shown(gauge.last), "source": gauge.source, "measured_seconds": rounded(gauge.seconds)}


def _node_run_json(node_run: NodeRun, dated: bool) -> Json:
    start, seen = (iso_time(node_run.start), iso_time(node_run.seen)) if dated else (None, None)
    times = {"start": start, "end": seen if node_run.ending else None, "measured_at": seen, "ended_by": node_run.ending}
    troubles = {"processes_on_other_gpus": node_run.stray_gpus, "sampler_restarts": node_run.sampler_restarts}
    return {"node": node_run.node, **times, **_host_json(node_run.host), **troubles}


def _host_json(host: Host) -> Json:
    return {
        "cores": host.cores,
        "cpu_seconds": rounded(host.cpu_seconds),
        "host_memory_needed_bytes": _whole(host.memory_needed_bytes),
        "host_memory_peak_bytes": _whole(host.memory_peak_bytes),
        "host_memory_limit_bytes": _whole(host.memory_limit_bytes),
        "unavailable": _reason_json(host.unavailable),
    }


def _reason_json(reason: Reason | None) -> Json | None:
    return reason and {"code": reason.code, "message": reason.message}
