"""The records of Slurm's accounting, and how they become runs."""

import math
from typing import NamedTuple, Protocol

from slurm_gpustats.model.job_info import JobInfo, Resize
from slurm_gpustats.model.queue import Wait, size_class
from slurm_gpustats.slurm.tres import parse_allocation

_LEAST_PAUSE_SECONDS = 2  # a script's end and its job's can fall into different seconds


class SacctRecord(NamedTuple):
    """One run as Slurm accounts for it."""

    info: JobInfo
    admin_comment: str | None = None
    tasks_at_once: int = 1
    """For the one record of an array's tasks that have not started: how many of them could run at once."""

    @property
    def wait(self) -> Wait | None:
        """Its wait for GPUs, if it has not started. A job that is held, or depends on another, is not eligible."""
        info, asked = self.info, parse_allocation(self.info.req_tres)
        if info.slurm_start or not (asked.has_gpus and info.eligible and info.submit):
            return None
        if (info.is_final or info.slurm_end) and (info.slurm_end or 0) <= info.eligible:
            return None
        return Wait(info, (asked.gpus or 1) * self.tasks_at_once, size_class(asked.gpus), asked.gpu_type)


class ListedJob(NamedTuple):
    """Enough of a job to tell whether it is worth asking for all its runs."""

    job_id: int
    may_have_gpus: bool
    admin_comment: str | None


class JobLister(Protocol):
    """sacct or pyslurm."""

    name: str

    def in_window(self, start: float, end: float) -> list[ListedJob]:
        """Every user's jobs that touch the window."""


def without_stand_ins(info: JobInfo) -> JobInfo:
    """Drops the name and QOS of a record without a partition, since slurmdbd has made them up.

    That happens when a very short job's end reaches slurmdbd before its start.
    """
    return info if info.partition else info._replace(name=None, qos=None)


def as_it_ended(record: SacctRecord) -> SacctRecord:
    """Undoes what a requeue does to a run that was already over: Slurm calls it REQUEUED, and ends it at the requeue.

    Its batch step keeps the true end, and shows whether it completed.
    """
    info = record.info
    batch = next((step for step in info.steps or () if step.label == "batch"), None)
    if info.state != "REQUEUED" or info.resizes or not (batch and batch.end and info.slurm_end):
        return record
    if info.slurm_end - batch.end < _LEAST_PAUSE_SECONDS:
        return record
    state = batch.state if batch.state == "COMPLETED" else info.state
    return record._replace(info=info._replace(state=state, slurm_end=batch.end))


def join_resized(records: list[SacctRecord]) -> list[SacctRecord]:
    """Joins the records that Slurm splits a run into when it shrinks, and sorts the runs by job id and age.

    The joined record keeps the first one's submit time, start and size. A later one's start is of no use: it is the
    moment of the resize in some releases, and the run's start in others.
    """
    joined: list[SacctRecord] = []
    resizing: dict[tuple[str | None, int | None], int] = {}
    for record in sorted(records, key=lambda each: (each.info.job_id, each.info.submit or each.info.slurm_start or 0)):
        info = record.info
        position = resizing.pop((info.cluster, info.job_id), None)
        if position is None or not info.slurm_start:
            position = len(joined)
            joined.append(record)
        else:
            joined[position] = record._replace(info=_resized(joined[position].info, info))
        if info.state == "RESIZING":
            resizing[info.cluster, info.job_id] = position
    for position, record in enumerate(joined):
        if record.info.resizes:
            _return_later_ends(joined, position)
    return joined


def _return_later_ends(runs: list[SacctRecord], resized: int) -> None:
    """After a resize and a requeue, Slurm 22.05 can write the ends of later runs into the resized one's record.

    Only the last of them is left there. The others, and its own, were at the requeues, which are the next submit times.
    """
    info, endless = runs[resized].info, []
    for position in range(resized + 1, len(runs)):
        later = runs[position].info
        if (later.cluster, later.job_id) != (info.cluster, info.job_id):
            break
        if later.is_final and later.slurm_end is None and (later.slurm_start or math.inf) <= (info.slurm_end or 0):
            endless.append(position)
    for position in (resized, *endless) if endless else ():
        own = runs[position].info
        if position == endless[-1]:
            own = own._replace(slurm_end=info.slurm_end)
        else:
            own = own._replace(slurm_end=runs[position + 1].info.submit, state="REQUEUED")
        runs[position] = runs[position]._replace(info=own)


def _resized(before: JobInfo, after: JobInfo) -> JobInfo:
    suspended = before.suspended_seconds or 0.0
    resize = Resize(before.slurm_end or after.submit or 0, suspended, after.node_list, after.alloc_tres)
    first = ("submit", "eligible", "slurm_start", "alloc_tres", "req_tres", "node_list", "node_count")
    return after._replace(
        **{name: getattr(before, name) for name in first},
        suspended_seconds=suspended + (after.suspended_seconds or 0.0),
        max_rss_bytes=max(filter(None, (before.max_rss_bytes, after.max_rss_bytes)), default=None),
        rss_at_once_bytes=max(filter(None, (before.rss_at_once_bytes, after.rss_at_once_bytes)), default=None),
        steps=list({step.label: step for step in (*(before.steps or ()), *(after.steps or ()))}.values()) or None,
        resizes=[*(before.resizes or ()), resize],
    )
