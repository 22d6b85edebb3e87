"""Records to rows and back. Aggregates are plain columns; what only sgpu reads is JSON in `details`."""

import json
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from slurm_gpustats.analysis.assemble import DayUsage
from slurm_gpustats.analysis.health import was_lost
from slurm_gpustats.core.metrics import UTIL
from slurm_gpustats.core.records import (
    DaySums,
    Doubt,
    Figures,
    Gauge,
    Gpu,
    Host,
    Idle,
    Job,
    JobInfo,
    Process,
    Reason,
    Stay,
    Usage,
    XidCount,
)
from slurm_gpustats.store.schema import (
    FIGURE_COLUMNS,
    GAUGE_KEYS,
    HOST_COLUMNS,
    NAME_LENGTH,
    NUMBER_KEYS,
    STILL_RUNNING,
    USAGE_COLUMNS,
    gpus,
    run_nodes,
    runs,
)

Values = dict[str, Any]
_LABELS = ("cluster", "uid", "user", "account", "partition", "qos")
_GPU_FIELDS = ("slot", "uuid", "card_uuid", "model", "mode", "shards", "shared", "fraction")
_JOB_COLUMNS = ("run_id", "source", "started_at", "ended_at", "seen_at", "gpu_count", "model", "nodes")
_HOST = ("cores", *HOST_COLUMNS)
_GAUGES_END = 3 * len(GAUGE_KEYS)
_NO_GAUGE = (None, None, None)
_dumps = json.JSONEncoder(separators=(",", ":")).encode

T = TypeVar("T")


class _StoredList(Generic[T]):
    """A record that `details` holds as a JSON list. The order is fixed here, and new fields go last."""

    def __init__(self, record_type: Callable[..., T], *names: str) -> None:
        self._record_type, self._names = record_type, names

    def dump(self, record: T) -> list[Any]:
        return [getattr(record, name) for name in self._names]

    def load(self, values: Sequence[Any]) -> T:
        """An earlier release's list is shorter, and the rest take their defaults."""
        return self._record_type(**dict(zip(self._names, values, strict=False)))


_DAY = _StoredList(DaySums, "measured_seconds", "busy_seconds", "idle_seconds", "energy_joules")
_PROCESS = _StoredList(Process, "pid", "name", "peak_memory_bytes", "first", "last")
_XID = _StoredList(XidCount, "times", "first", "last", "own")
_DOUBT = _StoredList(Doubt, "code", "message", "keys", "seconds")


def _select(table: sa.Table, *names: str) -> list[sa.Column[Any]]:
    return [table.c[name] for name in names]


# Rows are read by position, which is several times as quick as by name.
RUN_HEAD = _select(runs, *_JOB_COLUMNS, *JobInfo._fields)
STAY = _select(run_nodes, "run_id", "record_id", "node", "started_at", "seen_at", "ending", "details", *_HOST)
GPU = _select(gpus, "details", *_GPU_FIELDS, *FIGURE_COLUMNS)


def clipped(text: Any) -> Any:
    return text[:NAME_LENGTH] if isinstance(text, str) else text


def run_row(job: Job) -> Values:
    info = job.info
    values, details = _figure_values(job.summary)
    job_values = (job.run_id, job.source, job.start, job.end, job.seen, job.gpu_count, clipped(job.model), job.nodes)
    values |= zip(_JOB_COLUMNS, job_values, strict=True)
    values |= info._asdict() | _label_values(info) | dict(zip(USAGE_COLUMNS, job.usage, strict=True))
    values |= zip(_HOST, job.host, strict=False)
    return values | {
        "coverage": job.summary.coverage,
        "window_start": job.seen if job.start is None else job.start,
        "window_end": STILL_RUNNING if job.end is None else job.end,
        "awaits_sync": job.awaits_sync,
        "details": _dumps(details | {"host": job.host.unavailable}),
    }


def run_head(row: Sequence[Any]) -> Job:
    run_id, source, *rest = row[: len(_JOB_COLUMNS)]
    return Job(run_id, source, JobInfo._make(row[len(_JOB_COLUMNS) : len(RUN_HEAD)]), *rest)


def whole_runs(gauges: list[str] | None) -> tuple[list[sa.Column[Any]], Callable[[Sequence[Any]], Job]]:
    """The columns of a run with its stored sums, and what builds it from them. See JobQuery.gauges."""
    keys = [key for key in GAUGE_KEYS if gauges is None or key in gauges]
    figures = [name for name in FIGURE_COLUMNS[:_GAUGES_END] if name.rpartition("_")[0] in keys]
    sums = _select(runs, "details", "coverage", *_HOST, *USAGE_COLUMNS, *figures, *FIGURE_COLUMNS[_GAUGES_END:])
    usage_end = len(_HOST) + len(USAGE_COLUMNS)

    def build(row: Sequence[Any]) -> Job:
        text, coverage, *rest = row[len(RUN_HEAD) :]
        details = json.loads(text)
        return run_head(row)._replace(
            summary=_figures(rest[usage_end:], details, coverage, keys),
            host=_host(rest[: len(_HOST)], details["host"]),
            usage=Usage._make(rest[len(_HOST) : usage_end]),
        )

    return RUN_HEAD + sums, build


def stay_row(stay: Stay, run_id: str, sequence: int) -> Values:
    return dict(zip(_HOST, stay.host, strict=False)) | {
        "record_id": stay.record_id,
        "run_id": run_id,
        "node": clipped(stay.node),
        "sequence_number": sequence,
        "started_at": stay.start,
        "seen_at": stay.seen,
        "ending": stay.ending,
        "details": _dumps(
            {"host": stay.host.unavailable, "strays": stay.stray_gpus, "restarts": stay.sampler_restarts}
        ),
    }


def stay_of(row: Sequence[Any]) -> Stay:
    _, record_id, node, start, seen, ending, text, *host = row
    details = json.loads(text)
    return Stay(
        node,
        start,
        seen,
        ending,
        _host(host, details["host"]),
        details["strays"],
        record_id,
        details.get("restarts", 0),
    )


def gpu_row(gpu: Gpu, stay: Stay, position: int) -> Values:
    values, details = _figure_values(gpu.figures)
    details |= {
        "histogram": gpu.histogram,
        "days": {day: _DAY.dump(sums) for day, sums in gpu.days.items()},
        "processes": [_PROCESS.dump(process) for process in gpu.processes],
        "empty": gpu.empty_seconds,
        "shares_instance": gpu.shares_instance,
    }
    values |= {name: clipped(getattr(gpu, name)) for name in _GPU_FIELDS}
    return values | {
        "record_id": stay.record_id,
        "position": position,
        "suspect": bool(gpu.figures.doubts) or was_lost(gpu.figures),
        "seen_at": stay.seen,
        "details": _dumps(details),
    }


def gpu_of(row: Sequence[Any], node: str, timeline: bytes | None) -> Gpu:
    details = json.loads(row[0])
    return Gpu(
        node,
        **dict(zip(_GPU_FIELDS, row[1:], strict=False)),
        figures=_figures(row[1 + len(_GPU_FIELDS) :], details, 0.0),
        histogram=details["histogram"],
        days={day: _DAY.load(sums) for day, sums in details["days"].items()},
        processes=[_PROCESS.load(process) for process in details["processes"]],
        empty_seconds=details["empty"],
        timeline=timeline,
        shares_instance=details.get("shares_instance", False),
    )


def troubles_of(details: Values) -> Figures:
    """The part of a row's figures that is kept in `details` alone."""
    return Figures(
        xids=details["xids"] and {code: _XID.load(count) for code, count in details["xids"].items()},
        unavailable=_unavailable(tuple(map(tuple, details["unavailable"]))),
        interruption=Reason(*details["interruption"]) if details["interruption"] else None,
        doubts=[_DOUBT.load(doubt) for doubt in details.get("doubts", ())],
    )


def day_rows(job: Job, days: list[DayUsage]) -> list[Values]:
    labels = _label_values(job.info) | {"run_id": job.run_id, "story": job.info.array_job_id or job.info.job_id}
    return [
        labels
        | dict(zip(USAGE_COLUMNS, each.usage, strict=True))
        | {"position": position, "day": date.fromisoformat(each.day), "model": clipped(each.model)}
        | {"first_day": each.day == days[0].day, "first_model": each.model == days[0].model}
        | {"energy_joules": each.energy_joules}
        for position, each in enumerate(days)
    ]


def _label_values(info: JobInfo) -> Values:
    return {name: clipped(getattr(info, name)) for name in _LABELS}


def _host(values: Sequence[Any], reason: list[str] | None) -> Host:
    return Host._make((*values, Reason(*reason) if reason else None))


def _figure_values(figures: Figures) -> tuple[Values, Values]:
    util = figures.gauges.get(UTIL)
    values = [
        *(value for key in GAUGE_KEYS for value in figures.gauges.get(key, _NO_GAUGE)[:3]),
        *map(figures.numbers.get, NUMBER_KEYS),
        *((util.p50, util.p95, util.seconds) if util else _NO_GAUGE),
        None if figures.xids is None else sum(count.times for count in figures.xids.values()),
        *(figures.idle or [None] * len(Idle._fields)),
    ]
    keys_by_reason: dict[Reason, list[str]] = {}
    for key, reason in figures.unavailable.items():
        keys_by_reason.setdefault(reason, []).append(key)
    details: Values = {
        "gauges": {key: (gauge.seconds, gauge.source, gauge.last) for key, gauge in figures.gauges.items()},
        "unavailable": [(*reason, " ".join(keys)) for reason, keys in keys_by_reason.items()],
        "xids": None if figures.xids is None else {code: _XID.dump(count) for code, count in figures.xids.items()},
        "doubts": [_DOUBT.dump(doubt) for doubt in figures.doubts],
        "interruption": figures.interruption,
    }
    return dict(zip(FIGURE_COLUMNS, values, strict=True)), details


def _figures(values: Sequence[Any], details: Values, coverage: float, keys: list[str] = GAUGE_KEYS) -> Figures:
    gauges, extras, gauges_end = {}, details["gauges"], 3 * len(keys)
    p50, p95, _, _, *idle = values[gauges_end + len(NUMBER_KEYS) :]
    for offset, key in zip(range(0, gauges_end, 3), keys, strict=True):
        if key in extras:
            seconds, source, last = extras[key]
            percentiles = (p50, p95) if key == UTIL else (None, None)
            gauges[key] = Gauge._make((*values[offset : offset + 3], seconds, source, *percentiles, last))
    numbers = zip(NUMBER_KEYS, values[gauges_end:], strict=False)
    return troubles_of(details)._replace(
        gauges=gauges,
        numbers={key: number for key, number in numbers if number is not None},
        idle=None if idle[0] is None else Idle(*idle),
        coverage=coverage,
    )


@lru_cache(maxsize=256)  # most rows of a cluster lack the same metrics for the same reasons
def _unavailable(groups: tuple[tuple[str, ...], ...]) -> dict[str, Reason]:
    return {key: Reason(code, message) for code, message, keys in groups for key in keys.split()}
