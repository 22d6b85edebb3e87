"""Jobs as JSON. The keys are a promise to users: add freely, never rename."""

import time
from typing import Any

from slurm_gpustats.analysis.health import health_of
from slurm_gpustats.analysis.story import Story
from slurm_gpustats.analysis.usage_report import usage_figures
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import CATALOGUE, IDLE, UTIL, XIDS
from slurm_gpustats.core.records import Figures, Gauge, Gpu, Host, Job, Reason, Stay
from slurm_gpustats.views.fields import dates
from slurm_gpustats.views.terminal import iso_time

Json = dict[str, Any]
_INFO_KEYS = (
    *("cluster", "job_id", "restart_count", "name", "user", "uid", "account", "partition", "qos", "state", "exit_code"),
    *("array_job_id", "array_task_id", "het_job_id", "het_offset", "time_limit_seconds", "suspended_seconds"),
    *("alloc_tres", "comment", "work_dir", "node_count"),
)


def job_json(job: Job, findings: list[Finding] | None = None) -> Json:
    """With findings, even none, it has its GPUs and hosts too."""
    start, end = dates(job)
    document = {"run_id": job.run_id, "id": job.id, "source": job.source}
    head = {key: getattr(job.info, key) for key in _INFO_KEYS} | {
        "node_list": job.nodes,
        "start": iso_time(start),
        "end": iso_time(end),
        "elapsed_seconds": _rounded(job.elapsed),
        "data_age_seconds": max(0.0, round(time.time() - job.seen, 1)) if job.end is None and job.nodes else None,
        "gpu_count": job.gpu_count,
        "model": job.model,
    }
    hours = {
        key: None if job.start is None else value for key, value in usage_figures(job.usage).items() if key != UTIL
    }
    whole = document | head | hours | {"summary": figures_json(job.summary), "host": _host_json(job.host)}
    if findings is None:
        return whole
    return whole | {
        "gpus": [gpu_json(gpu) for gpu in job.gpus],
        "hosts": [_stay_json(stay, dated=not job.info.undated) for stay in job.stays],
        "findings": [finding._asdict() for finding in findings],
    }


def story_json(story: Story) -> Json:
    return {
        "id": story.id,
        "kind": story.kind,
        "run_ids": [run.run_id for run in story.runs],
        **{key: value for key, value in usage_figures(story.usage).items() if key != UTIL},
        "restart_gpu_hours": story.restart_gpu_hours,
        "summary": figures_json(story.summary),
        "outliers": [run.id for run in story.outliers],
        "findings": [finding._asdict() for finding in story.findings],
    }


def gpu_json(gpu: Gpu) -> Json:
    identity = {key: getattr(gpu, key) for key in ("node", "slot", "uuid", "card_uuid", "model", "mode", "shared")}
    known = gpu.figures.gauges.keys() | gpu.figures.numbers.keys()
    return {
        **identity,
        "card_fraction": gpu.share if gpu.has_known_share else None,
        "whole_card_metrics": [
            metric.key for metric in CATALOGUE if metric.scope in gpu.whole_card_scopes and metric.key in known
        ],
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
    document: Json = {"coverage": round(figures.coverage, 4)}
    for metric in CATALOGUE:
        shown = _whole if metric.unit in ("B", "B/s", "") else _rounded
        gauge = figures.gauges.get(metric.key)
        document[metric.key] = _gauge_json(gauge, shown) if gauge else shown(figures.numbers.get(metric.key))
    idle, xids, health = figures.idle, figures.xids, health_of(figures)
    document[IDLE] = idle and {phase: _rounded(getattr(idle, phase)) for phase in ("total", *idle._fields)}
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


def _gauge_json(gauge: Gauge, shown: Any) -> Json:
    document = {"mean": shown(gauge.mean), "min": shown(gauge.min), "max": shown(gauge.max)}
    if gauge.p50 is not None:
        document |= {"p50": gauge.p50, "p95": gauge.p95}
    return document | {"last": shown(gauge.last), "source": gauge.source, "measured_seconds": _rounded(gauge.seconds)}


def _stay_json(stay: Stay, dated: bool) -> Json:
    start, seen = (iso_time(stay.start), iso_time(stay.seen)) if dated else (None, None)
    times = {"start": start, "end": seen if stay.ending else None, "measured_at": seen, "ended_by": stay.ending}
    troubles = {"processes_on_other_gpus": stay.stray_gpus, "sampler_restarts": stay.sampler_restarts}
    return {"node": stay.node, **times, **_host_json(stay.host), **troubles}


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
