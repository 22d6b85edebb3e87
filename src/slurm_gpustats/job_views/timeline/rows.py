"""A run's timelines as rows: one for each GPU in each bucket."""

from typing import Any

from slurm_gpustats.accounting.progress import rate_curve
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.metrics import CATALOGUE, MEMORY, UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.model.runs import Run
from slurm_gpustats.stats.curves import host_curve
from slurm_gpustats.stats.host_timeline import HOST_CORES, HOST_MEMORY
from slurm_gpustats.stats.timeline import TIMELINE_KEYS, WITH_EXTREMES, Row, Timeline, decode_timeline

GPU_KEYS = [metric.key for metric in CATALOGUE if metric.key in TIMELINE_KEYS]
CARD = "card."
"""Starts the key of a figure that is the whole card's, where the job held a part."""
RATE = "progress_per_second"
"""The whole job's rate in its main unit, which is the same in every GPU's row."""


def value_keys(with_cards: bool, with_progress: bool) -> list[str]:
    extremes = [f"{key}.{statistic}" for key in WITH_EXTREMES for statistic in ("min", "max")]
    cards = [CARD + key for key in GPU_KEYS if with_cards]
    return [*GPU_KEYS, HOST_CORES, HOST_MEMORY, *extremes, *cards, *([RATE] if with_progress else [])]


def bucket_count(run: Run) -> int:
    timelines = (decode_timeline(gpu.timeline) for gpu in run.gpus if gpu.timeline)
    return sum(timeline.buckets for timeline in timelines)


def run_rows(run: Run, keys: list[str]) -> list[dict[str, Any]]:
    """Returns the rows of each of the run's GPUs in turn."""
    rows = [row for gpu in run.gpus for row in _gpu_rows(run, gpu, keys)]
    if run.progress and rows:  # one curve serves all GPUs, whose buckets begin within a moment of each other
        start, width = min(row["start"] for row in rows), max(row["seconds"] for row in rows)
        points = int((max(row["start"] for row in rows) - start) / width + 0.5) + 1
        rates = rate_curve(run, run.progress[0].unit, start, start + points * width, points)
        for row in rows:
            rate = rates[int((row["start"] - start) / width + 0.5)]
            row[RATE] = rate and float(f"{rate:.4g}")
    return rows


def _gpu_rows(run: Run, gpu: Gpu, keys: list[str]) -> list[dict[str, Any]]:
    """The GPU's buckets, with its node's host figures over the same times. `start` is a Unix time."""
    node_run = next((each for each in run.node_runs if each.node == gpu.node), None)
    if not gpu.timeline or node_run is None:
        return []
    timeline = decode_timeline(gpu.timeline)
    series = _gpu_series(gpu, timeline) | _host_series(node_run, timeline)
    identity = {"run_id": run.run_id, "id": run.id, "node": gpu.node, "slot": gpu.slot, "uuid": gpu.uuid}
    length = node_run.seen - timeline.start  # the last bucket is cut short by the end
    rows = []
    for index in range(timeline.buckets):
        offset = index * timeline.width
        if (seconds := round(min(timeline.width, length - offset), 3)) <= 0:
            break
        start = timeline.start + offset
        times = {"start": start, "seconds": seconds, "offset_seconds": round(start - (run.start or timeline.start), 3)}
        rows.append(identity | times | {key: _value(key, series.get(key), index) for key in keys})
    return rows


def why_no_timeline(run: Run) -> str | None:
    """Says why some of the run's GPUs have no rows, or returns None if all have."""
    lacking = [gpu for gpu in run.gpus if not gpu.timeline]
    if run.gpus and not lacking:
        return None
    if run.start is None and not run.node_runs:
        why = "it has not started"
    elif not run.gpus:
        why = "it had no GPU"
    elif run.source == RunSource.JOBSTATS:
        why = "it was imported from Jobstats, which keeps none"
    elif any(gpu.figures.gauges for gpu in lacking):
        why = "it was pruned for its age, or dropped by a node whose spool was full"
    else:
        reason = lacking[0].figures.unavailable.get(UTIL)
        why = f"nothing was measured ({reason.message})" if reason else "nothing was measured"
    which = f" for {len(lacking)} of its {len(run.gpus)} GPUs" if len(lacking) < len(run.gpus) else ""
    return f"job {run.id} has no timeline{which}: {why}"


def _gpu_series(gpu: Gpu, timeline: Timeline) -> dict[str, Row]:
    series = {}
    for key in GPU_KEYS:
        # Crediting gives a sharing job its own processes' memory, but the timeline has the card's.
        is_cards_memory = key == MEMORY and gpu.shared
        if is_cards_memory or (key in gpu.figures.gauges and not gpu.owns(key)):
            series[CARD + key] = timeline.row(key)
        elif key in gpu.figures.gauges:  # else crediting has withdrawn it
            series[key] = timeline.row(key)
            series |= {f"{key}.{statistic}": timeline.row(key, statistic) for statistic in ("min", "max")}
    return series


def _host_series(node_run: NodeRun, grid: Timeline) -> dict[str, Row]:
    end = grid.start + grid.buckets * grid.width
    return {key: host_curve([node_run], key, grid.start, end, grid.buckets) for key in (HOST_CORES, HOST_MEMORY)}


def _value(key: str, row: Row | None, index: int) -> float | None:
    value = row[index] if row else None
    return None if value is None else round(value) if "_bytes" in key else round(value, 2)
