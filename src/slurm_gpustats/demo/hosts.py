"""A simulated host's processes and timeline, to go with its simulated GPUs."""

from slurm_gpustats.model.looks import Look, ProcessLook
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRun
from slurm_gpustats.node.sampler.replay import ScriptedHost
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.host_timeline import HostTimeline
from slurm_gpustats.stats.wait_reasons import WORKER_NAME

_POINTS = 40
_LOADING_POINTS = 4


_MAIN = ProcessLook(0, -1, "python")  # the simulated cards list pid 0
_WORKER = ProcessLook(1, 0, WORKER_NAME, running=1.0, cores=1.0)
_DOWNLOADING = [_MAIN._replace(wakeups=400, written=3e7, waits_in="wait_woken")]
_READING = [_MAIN._replace(state="D", in_storage=1.0, read=1.2e7)]
_COMPILING = [_MAIN, _WORKER._replace(name="cc1plus")]
_TWO_WORKERS = [_MAIN, _WORKER, _WORKER._replace(pid=2)]
# For each kind of job that waits: its start-up as a share of its time, and its processes in that and after it.
_PROCESSES = {
    "fine-tune": (0.125, _DOWNLOADING, [_MAIN]),
    "sweep": (0.28, _COMPILING, _TWO_WORKERS),
    "inference": (0.0, [], _TWO_WORKERS),
    "segmenting": (1.0, _READING, []),
    "epochs": (1.0, _READING, []),
    "pipeline": (0.15, [_MAIN._replace(running=1.0, cores=1.0)], []),
} | dict.fromkeys(("notebook", "forgotten", "left-open"), (1.0, [_MAIN], [_MAIN]))


def scripted_host(kind: str, seconds: float, cores: int, timeline: HostTimeline) -> ScriptedHost:
    """Returns the processes of a job of this kind. The sampler's own rules then find the reasons."""
    share, at_first, later = _PROCESSES.get(kind, (0.0, [], []))

    def look(start: float, end: float) -> Look:
        processes = at_first if start < share * seconds else later
        return Look(start, end, processes, cores, sum(each.cores for each in processes))

    return ScriptedHost(look, timeline)


def with_host_timeline(node_run: NodeRun, gpus: list[Gpu], timeline: HostTimeline) -> NodeRun:
    """Spreads the host's CPU time so that it falls where the GPUs work. Its memory fills at the start."""
    host, start = node_run.host, node_run.start or 0.0
    weights = [1 + (util or 0.0) for util in mean_curve(gpus, UTIL, start, node_run.seen, _POINTS)]
    most = (host.cores or 0) * (node_run.seen - start) / _POINTS
    spent = [min(most, (host.cpu_seconds or 0.0) * weight / sum(weights)) for weight in weights]
    for point in range(_POINTS + 1):
        cpu_seconds = sum(spent[:point])
        memory = (host.memory_peak_bytes or 0.0) * min(1.0, point / _LOADING_POINTS)
        timeline.add((node_run.seen - start) * point / _POINTS, cpu_seconds, memory)
    return node_run._replace(host_timeline=timeline.encode(start))
