"""How far a node's clock is from the controller's, judged by when the hooks ran."""

import math

from slurm_gpustats.model.enums import Ending
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun

# The hooks run a moment after Slurm's times, so a smaller offset cannot be told from none.
LEAST_OFFSET_SECONDS = 10.0


def clock_offset(node_run: NodeRun, info: JobInfo) -> float | None:
    """Returns how many seconds the node's clock was ahead during a run, or None if the run does not show it.

    A hook can be late but never early. So an early Prolog proves a slow clock, while a late one shows a fast clock only
    if the Epilog was as late.
    """
    if node_run.start is None or info.slurm_start is None or node_run.is_history:
        return None
    lags = [node_run.start - info.slurm_start]
    if info.slurm_end is not None and node_run.ending == Ending.EPILOG:
        lags.append(node_run.seen - info.slurm_end)
    if lags[0] < LEAST_OFFSET_SECONDS or (len(lags) == 2 and abs(lags[0] - lags[1]) < 3):
        return float(math.floor(min(lags) if abs(lags[0] - lags[-1]) < 3 else lags[0]))
    return None


def on_slurms_clock(node_run: NodeRun, info: JobInfo) -> NodeRun:
    offset = clock_offset(node_run, info) or 0.0
    if abs(offset) < LEAST_OFFSET_SECONDS or node_run.start is None:
        return node_run
    return node_run._replace(start=node_run.start - offset, seen=node_run.seen - offset)
