"""The controller's counter of job ids. It tells in a few ms that an id has not been reused; sacct takes far longer."""

from typing import NamedTuple

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.slurm.commands import shown_config

_SECONDS = 5.0
_MOST_JOBS_A_SECOND = 1000  # twice what Slurm is documented to sustain
_LOCAL_IDS = 2**26  # in a federation, the higher bits of an id name the cluster


class JobCounter(NamedTuple):
    cluster: str
    next_id: int
    id_count: int
    started_at: float
    """When the controller started. It may have begun to count anew then."""

    def may_have_given_out(self, job_id: int, earlier_next_id: int, since: float, now: float) -> bool:
        """Whether a job may have got this id since a time when the counter stood at `earlier_next_id`."""
        may_have_wrapped = self.next_id < earlier_next_id or abs(now - since) * _MOST_JOBS_A_SECOND > self.id_count
        return may_have_wrapped or self.started_at + 1 > since or earlier_next_id <= job_id % _LOCAL_IDS < self.next_id


def read_job_counter() -> JobCounter | None:
    """None if the controller does not tell."""
    try:
        told = shown_config("scontrol", _SECONDS)
        first, last, next_id, started = (
            int(told[key]) for key in ("firstjobid", "maxjobid", "next_job_id", "boot_time")
        )
        return JobCounter(told["clustername"], next_id, last - first, started)
    except (UnreachableError, KeyError, ValueError):
        return None
