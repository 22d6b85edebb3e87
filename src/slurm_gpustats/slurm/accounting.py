"""Slurm's accounting behind one protocol, whether it is read by sacct or by pyslurm."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from slurm_gpustats.model.job_info import JobInfo


class SacctRecord(NamedTuple):
    """One run as Slurm accounts for it."""

    info: JobInfo
    admin_comment: str | None = None


class Accounting(Protocol):
    name: str

    def by_ids(self, job_ids: Sequence[int]) -> list[SacctRecord]:
        """Every run of these raw job ids, oldest first. Other tasks of their arrays may come too."""

    def in_window(self, start: float, end: float) -> list[SacctRecord]:
        """Every user's runs that touch the window."""


def without_stand_ins(info: JobInfo) -> JobInfo:
    """Drops the name and QOS of a record without a partition, since slurmdbd has made them up.

    That happens when a very short job's end reaches slurmdbd before its start.
    """
    return info if info.partition else info._replace(name=None, qos=None)


def join_resized(records: list[SacctRecord]) -> list[SacctRecord]:
    """Joins the records that Slurm splits a job into when it shrinks, since the hooks see one run.

    The joined record keeps the first one's start and size.
    """
    joined: list[SacctRecord] = []
    open_at: dict[tuple[str | None, int | None], int] = {}
    for record in sorted(records, key=lambda each: (each.info.job_id, each.info.slurm_start or 2**62)):
        info = record.info
        position = open_at.pop((info.cluster, info.job_id), None)
        if position is None:
            position = len(joined)
            joined.append(record)
        else:
            first = joined[position].info
            kept = JobInfo(slurm_start=first.slurm_start, alloc_tres=first.alloc_tres, node_list=first.node_list)
            joined[position] = record._replace(info=info.updated_by(kept))
        if info.state == "RESIZING":
            open_at[info.cluster, info.job_id] = position
    return joined
