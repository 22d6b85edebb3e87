"""What a run used of its cores, host memory and time limit, as seff reports it."""

import math
from typing import NamedTuple

from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.slurm.tres import tres_count

_LEAST_COVERAGE = 0.9
_NO_LIMIT_SECONDS = 365 * 86400.0  # what Slurm may write for a job without one
_LAST_POLL_SECONDS = 10.0


class Use(NamedTuple):
    """An amount that was allocated, and how much of it was used. Either is None if it is not known."""

    allocated: float | None
    used: float | None

    @property
    def percent(self) -> float | None:
        return None if self.used is None or not self.allocated else 100 * self.used / self.allocated


def cores_use(run: ListedRun) -> Use:
    """The cores of all its nodes, and how many were busy on average."""
    host, info, elapsed = run.host, run.info, run.elapsed
    allocated = tres_count(info.alloc_tres, "cpu") or host.cores
    if host.cpu_seconds is not None and host.cpu_measured_seconds and _has_host_figures(run):
        running = host.cpu_measured_seconds - (info.suspended_seconds or 0.0)
        return Use(allocated, host.cpu_seconds / running if running > 0 else None)
    # Slurm misses the time of processes that were killed, so its figure holds only for a job that ended by itself.
    if info.total_cpu_seconds and elapsed and info.state in ("COMPLETED", "FAILED"):
        return Use(allocated, info.total_cpu_seconds / elapsed)
    return Use(allocated, None)


def memory_use(run: ListedRun) -> Use:
    """The bytes of one node, and the peak on the fullest, without the file cache where that was measured."""
    host, info = run.host, run.info
    in_all = tres_count(info.alloc_tres, "mem") or tres_count(info.req_tres, "mem")
    allocated = in_all / (info.node_count or 1) if in_all else host.memory_limit_bytes
    if host.memory_needed_bytes is not None and _has_host_figures(run):
        return Use(allocated, host.memory_needed_bytes)
    if host.memory_peak_bytes is not None and _has_host_figures(run):
        return Use(allocated, max(host.memory_peak_bytes, info.max_rss_bytes or 0.0))
    if not info.max_rss_bytes:
        return Use(allocated, None)
    # MaxRSS is that of the largest task, so this is the most that a node's tasks can have needed together.
    together = info.max_rss_bytes * math.ceil((info.task_count or 1) / (info.node_count or 1))
    together = info.rss_at_once_bytes or together  # a run that was synced by an older release lacks it
    return Use(allocated, min(together, max(allocated or together, info.max_rss_bytes)))


def time_use(run: ListedRun) -> Use:
    limit = run.info.time_limit_seconds
    return Use(limit if limit and limit < _NO_LIMIT_SECONDS else None, run.elapsed)


def _has_host_figures(run: ListedRun) -> bool:
    """Whether the cgroups were read on every node, and nearly to the end."""
    read_for, coverage = run.host.cpu_measured_seconds, run.summary.coverage
    if (run.info.node_count or 1) > 1 and coverage < 1 - 0.5 / (run.info.node_count or 1):
        return False
    if read_for is None:
        return coverage >= _LEAST_COVERAGE
    return read_for + _LAST_POLL_SECONDS >= _LEAST_COVERAGE * (run.elapsed or 0.0)
