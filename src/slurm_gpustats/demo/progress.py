"""What the demo's training jobs count of their own work."""

from slurm_gpustats.model.progress import NodeProgress
from slurm_gpustats.model.segments import BATCH, NOBODY
from slurm_gpustats.stats.progress_log import ProgressLog

_UNIT = "tokens"
_RATE = 9000.0  # of a job with one node
_SCALING = 0.8  # n nodes are this power of n as fast
_COUNTS = 120
_PLANNED_SECONDS = 30 * 3600


def counted(seconds: float, nodes: int, is_running: bool, marks: list[tuple[float, str]]) -> list[NodeProgress]:
    """Returns one node's share of the work. A running job has more to do than fits in a day."""
    log, rate, step = ProgressLog(), _RATE * nodes**_SCALING / nodes, seconds / _COUNTS
    log.admits(_UNIT)
    for at in (step * (number + 1) for number in range(_COUNTS)):
        phase = next((name for began, name in reversed(marks) if began < at - step / 2), NOBODY)
        if phase == "train" or not marks:
            log.add(_UNIT, round(rate * step), at, BATCH, phase)
    if is_running:
        log.set_total(_UNIT, round(rate * nodes * _PLANNED_SECONDS))
    return log.result(seconds)
