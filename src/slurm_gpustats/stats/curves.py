"""Timelines of several GPUs or hosts, redrawn on one grid."""

from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.stats.host_timeline import WAIT_KEYS
from slurm_gpustats.stats.timeline import Row, decode_timeline


def mean_curve(gpus: list[Gpu], key: str, start: float, end: float, points: int, row: str = "mean") -> Row:
    """A metric's mean over the GPUs at each of `points` even steps of time, with None where nothing is known.

    With row="min", each GPU gives its lowest value in place of its mean.
    """
    return _mean([_curve(gpu.timeline, key, start, end, points, row) for gpu in gpus if gpu.timeline], points)


def host_curve(node_runs: list[NodeRun], key: str, start: float, end: float, points: int) -> Row:
    """The same for a host's series, over these nodes."""
    stored = [node_run.host_timeline for node_run in node_runs if node_run.host_timeline]
    return _mean([_curve(each, key, start, end, points, "mean") for each in stored], points)


def wait_curves(node_runs: list[NodeRun], start: float, end: float, points: int) -> dict[str, list[float]]:
    """For each reason that was seen, the percentage of these nodes' GPU time that was lost under it."""
    stored = [node_run.host_timeline for node_run in node_runs if node_run.host_timeline]
    curves: dict[str, list[float]] = {}
    for each in stored:
        series = decode_timeline(each).series
        for reason in (reason for reason, key in WAIT_KEYS.items() if key in series):
            curve = _curve(each, WAIT_KEYS[reason], start, end, points, "mean", missing=0.0)
            so_far = curves.get(reason, [0.0] * points)
            curves[reason] = [total + (value or 0.0) / len(stored) for total, value in zip(so_far, curve, strict=True)]
    return curves


def _mean(curves: list[Row], points: int) -> Row:
    if len(curves) == 1:
        return curves[0]
    known = [[curve[point] or 0.0 for curve in curves if curve[point] is not None] for point in range(points)]
    return [sum(values) / len(values) if values else None for values in known]


def _curve(
    stored: bytes, key: str, start: float, end: float, points: int, row: str, missing: float | None = None
) -> Row:
    timeline = decode_timeline(stored)
    values = timeline.row(key, row)
    values = values if missing is None else [missing if value is None else value for value in values]
    curve: Row = []
    step, offset = (end - start) / points / timeline.width, (start - timeline.start) / timeline.width
    for point in range(points):
        left, right = offset + point * step, offset + (point + 1) * step
        total = weight = 0.0
        lowest = None
        for index in range(max(0, int(left)), min(len(values), int(right) + 1)):
            # A list runs this for each bucket of each GPU, and calls of min and max would double its time.
            value = values[index]
            overlap = (right if right < index + 1 else index + 1) - (left if left > index else index)
            if value is not None and overlap > 1e-9:
                total, weight = total + value * overlap, weight + overlap
                lowest = value if lowest is None or value < lowest else lowest
        curve.append(lowest if row == "min" or not weight else total / weight)
    return curve
