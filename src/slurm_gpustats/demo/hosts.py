"""A simulated host's timeline, to go with its simulated GPUs."""

from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.host_timeline import HostTimeline

_POINTS = 40
_LOADING_POINTS = 4


def with_host_timeline(node_run: NodeRun, gpus: list[Gpu]) -> NodeRun:
    """Spreads the host's CPU time so that more of it falls where the GPUs work. Its memory fills at the start."""
    host, start, timeline = node_run.host, node_run.start or 0.0, HostTimeline()
    weights = [100 + (util or 0.0) for util in mean_curve(gpus, UTIL, start, node_run.seen, _POINTS)]
    for point in range(_POINTS + 1):
        cpu_seconds = (host.cpu_seconds or 0.0) * sum(weights[:point]) / sum(weights)
        memory = (host.memory_peak_bytes or 0.0) * min(1.0, point / _LOADING_POINTS)
        timeline.add((node_run.seen - start) * point / _POINTS, cpu_seconds, memory)
    return node_run._replace(host_timeline=timeline.encode(start))
