"""Slurm's accounting, read by pyslurm, which must be built for the site's Slurm."""

from collections.abc import Sequence
from typing import Any

import pyslurm

from slurm_gpustats.batches import batches
from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm.accounting import SacctRecord, without_stand_ins
from slurm_gpustats.slurm.hook_environment import storable
from slurm_gpustats.slurm.sacct import Sacct


class PyslurmDb:
    name = "pyslurm"

    def by_ids(self, job_ids: Sequence[int]) -> list[SacctRecord]:
        return [record for batch in batches(job_ids) for record in self._load(ids=list(batch))]

    def in_window(self, start: float, end: float) -> list[SacctRecord]:
        return self._load(start_time=max(86400, int(start)), end_time=int(end))

    def _load(self, **conditions: Any) -> list[SacctRecord]:
        try:
            jobs = list(pyslurm.db.Jobs.load(pyslurm.db.JobFilter(**conditions)).values())
        except pyslurm.RPCError as error:
            raise UnreachableError(f"pyslurm cannot read Slurm's accounting ({error}); check slurmdbd") from None
        # pyslurm keeps one run for each id, so those that were requeued are left to sacct.
        requeued = {job.id for job in jobs if job.requeue_count or job.state in ("REQUEUED", "RESIZING")}
        earlier = [each for each in Sacct().by_ids(sorted(requeued)) if each.info.job_id in requeued]
        records = [_record(job) for job in jobs if job.id not in requeued]
        return sorted(records + earlier, key=lambda each: each.info.job_id or 0)


def _record(job: Any) -> SacctRecord:
    has_nodes = job.nodelist not in (None, "", "None assigned")
    info = JobInfo(
        cluster=storable(job.cluster),
        job_id=job.id,
        uid=job.user_id,
        user=storable(job.user_name),
        account=storable(job.account),
        partition=storable(job.partition),
        qos=storable(job.qos),
        name=storable(job.name),
        comment=storable(job.comment),
        work_dir=storable(job.working_directory),
        node_count=job.num_nodes,
        node_list=job.nodelist if has_nodes else None,
        array_job_id=job.array_id or None,
        # pyslurm gives None for task 0 and offset 0.
        array_task_id=(job.array_task_id or 0) if job.array_id and not job.array_tasks_waiting else None,
        het_job_id=job.heterogeneous_id or None,
        het_offset=(job.heterogeneous_offset or 0) if job.heterogeneous_id else None,
        state=job.state,
        exit_code=f"{job.exit_code or 0}:{job.exit_code_signal or 0}",
        time_limit_seconds=job.time_limit * 60.0 if isinstance(job.time_limit, int) else None,
        suspended_seconds=float(job.suspended_time or 0),
        alloc_tres=_tres(job.allocated_tres),
        slurm_start=job.start_time if has_nodes and job.state != "PENDING" else None,
        slurm_end=job.end_time,
    )
    return SacctRecord(without_stand_ins(info), job.admin_comment)


def _tres(allocated: Any) -> str | None:
    if not allocated:
        return None
    counts = {f"gres/{name}": resource.count for name, resource in allocated.gres.items()}
    counts |= {name: each.count for name in ("billing", "cpu", "mem", "node") if (each := getattr(allocated, name))}
    return ",".join(f"{name}={count}{'M' if name == 'mem' else ''}" for name, count in sorted(counts.items()))
