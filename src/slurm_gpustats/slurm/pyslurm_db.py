"""Lists jobs through pyslurm, which must be built for the site's Slurm.

It keeps only one record of a job id, and none of a resize, so the runs themselves are always read by sacct.
"""

from typing import Any

import pyslurm

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.slurm.accounting import ListedJob
from slurm_gpustats.slurm.tres import parse_allocation


class PyslurmDb:
    name = "pyslurm"

    def in_window(self, start: float, end: float) -> list[ListedJob]:
        try:
            jobs = pyslurm.db.Jobs.load(pyslurm.db.JobFilter(start_time=max(86400, int(start)), end_time=int(end)))
        except pyslurm.RPCError as error:
            raise UnreachableError(f"pyslurm cannot read Slurm's accounting ({error}); check slurmdbd") from None
        return [ListedJob(job.id, _may_have_gpus(job), job.admin_comment) for job in jobs.values()]


def _may_have_gpus(job: Any) -> bool:
    # pyslurm shows what a job was allocated from 25.11. A job that waits may have had GPUs before a requeue.
    allocated = getattr(job, "allocated_tres", None)
    if not allocated or job.state == "PENDING":
        return True
    return parse_allocation(",".join(f"gres/{name}={each.count}" for name, each in allocated.gres.items())).has_gpus
