"""Jobs as JSON. The keys are a promise to users: add freely, never rename."""

import time
from collections.abc import Iterable
from typing import Any

from slurm_gpustats.accounting.efficiency import cores_use, memory_use, time_use
from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.accounting.segment_figures import SEGMENT_KEYS
from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.findings.run_group import RunGroup
from slurm_gpustats.job_views.actions import action_row
from slurm_gpustats.job_views.energy import energy_hours
from slurm_gpustats.job_views.fields.table import dates
from slurm_gpustats.model.figures import Figures, Gauge, Reason
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.metrics import CATALOGUE, IDLE, METRICS, UTIL, XIDS, Metric
from slurm_gpustats.model.node_record import Gpu, Host, NodeRun
from slurm_gpustats.model.runs import ListedRun, Run, Segment
from slurm_gpustats.render.terminal import iso_time
from slurm_gpustats.units import slurm_bytes

Json = dict[str, Any]
_INFO_KEYS = (
    *("cluster", "job_id", "restart_count", "name", "user", "uid", "account", "partition", "qos", "state", "exit_code"),
    *("array_job_id", "array_task_id", "het_job_id", "het_offset", "time_limit_seconds", "suspended_seconds"),
    *("alloc_tres", "comment", "work_dir", "node_count"),
)


def job_json(run: ListedRun) -> Json:
    """A job as a list gives it: its totals, without its GPUs, hosts and findings."""
    start, end = dates(run)
    document = {"run_id": run.run_id, "id": run.id, "source": run.source}
    head = {key: getattr(run.info, key) for key in _INFO_KEYS} | {
        "node_list": run.nodes,
        "start": iso_time(start),
        "end": iso_time(end),
        "elapsed_seconds": _rounded(run.elapsed),
        "data_age_seconds": max(0.0, round(time.time() - run.seen, 1)) if run.end is None and run.nodes else None,
        "gpu_count": run.gpu_count,
        "model": run.model,
        "submit": iso_time(run.info.submit),
        "eligible": iso_time(run.info.eligible),
        "req_tres": run.info.req_tres,
        "req_mem_bytes": slurm_bytes(run.info.req_mem),
        "max_rss_bytes": _whole(run.info.max_rss_bytes),
        "reservation": run.info.reservation,
        "cpu_efficiency_percent": _rounded(cores_use(run).percent),
        "memory_efficiency_percent": _rounded(memory_use(run).percent),
        "time_efficiency_percent": _rounded(time_use(run).percent),
    }
    hours = {
        key: None if run.start is None else value for key, value in usage_figures(run.usage).items() if key != UTIL
    }
    return document | head | hours | {"summary": figures_json(run.summary), "host": _host_json(run.host)}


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
        "actions": list(map(action_row, run.actions)),
        "energy_gpu_hours": energy_hours(run.summary, run.usage),
    }


def segment_json(segment: Segment, run: Run) -> Json:
    """A step or a phase. Its GPUs have only the metrics that are kept for it."""
    start, end = (None, None) if run.info.undated else (segment.start, segment.end)
    is_known = segment.has_known_gpus
    return {
        **({"id": segment.id, "state": segment.state, "overlapped": segment.overlapped} if segment.id else {}),
        "name": segment.name,
        "start": iso_time(start),
        "end": iso_time(end),
        "elapsed_seconds": _rounded(segment.elapsed),
        "count": segment.times,
        "gpu_count": len(segment.gpus) if is_known else None,
        **{key: value if is_known else None for key, value in usage_figures(segment.usage).items() if key != UTIL},
        "summary": figures_json(segment.summary),
        "gpus": [_segment_gpu_json(gpu, run) for gpu in segment.gpus],
    }


def _segment_gpu_json(gpu: Gpu, run: Run) -> Json:
    figures = gpu.figures
    unavailable = {key: figures.unavailable[key] for key in (*SEGMENT_KEYS, IDLE) if key in figures.unavailable}
    return {
        **{key: getattr(gpu, key) for key in ("node", "slot", "uuid", "model", "mode", "shared", "vendor")},
        "seconds": _rounded(run.elapsed if gpu.held_seconds is None else gpu.held_seconds),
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
            | {"lifetime_seconds": _rounded(each.last - each.first)}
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
            {"code": doubt.code, "message": doubt.message, "metrics": doubt.keys, "seconds": _rounded(doubt.seconds)}
            for doubt in figures.doubts
        ],
    }


def _metrics_json(figures: Figures, metrics: Iterable[Metric]) -> Json:
    document: Json = {"coverage": round(figures.coverage, 4)}
    for metric in metrics:
        shown = _whole if metric.unit in ("B", "B/s", "") else _rounded
        gauge = figures.gauges.get(metric.key)
        document[metric.key] = _gauge_json(gauge, shown) if gauge else shown(figures.numbers.get(metric.key))
    idle = figures.idle
    document[IDLE] = idle and {phase: _rounded(getattr(idle, phase)) for phase in ("total", *idle._fields)}
    return document


def _gauge_json(gauge: Gauge, shown: Any) -> Json:
    document = {"mean": shown(gauge.mean), "min": shown(gauge.min), "max": shown(gauge.max)}
    if gauge.p50 is not None:
        document |= {"p50": gauge.p50, "p95": gauge.p95}
    return document | {"last": shown(gauge.last), "source": gauge.source, "measured_seconds": _rounded(gauge.seconds)}


def _node_run_json(node_run: NodeRun, dated: bool) -> Json:
    start, seen = (iso_time(node_run.start), iso_time(node_run.seen)) if dated else (None, None)
    times = {"start": start, "end": seen if node_run.ending else None, "measured_at": seen, "ended_by": node_run.ending}
    troubles = {"processes_on_other_gpus": node_run.stray_gpus, "sampler_restarts": node_run.sampler_restarts}
    return {"node": node_run.node, **times, **_host_json(node_run.host), **troubles}


def _host_json(host: Host) -> Json:
    return {
        "cores": host.cores,
        "cpu_seconds": _rounded(host.cpu_seconds),
        "host_memory_peak_bytes": _whole(host.memory_peak_bytes),
        "host_memory_limit_bytes": _whole(host.memory_limit_bytes),
        "unavailable": _reason_json(host.unavailable),
    }


def _reason_json(reason: Reason | None) -> Json | None:
    return reason and {"code": reason.code, "message": reason.message}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 3)


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
