"""Which runs a query means, and which a user may see."""

from typing import NamedTuple


class JobRef(NamedTuple):
    """An id as a user writes it: 7, the array task 7_3, the heterogeneous job's component 7+1, or a run id."""

    job_id: int | None = None
    task: int | None = None
    offset: int | None = None
    run_id: str | None = None

    def __str__(self) -> str:
        if self.run_id:
            return self.run_id
        if self.task is not None:
            return f"{self.job_id}_{self.task}"
        if self.offset is not None:
            return f"{self.job_id}+{self.offset}"
        return str(self.job_id)

    @property
    def is_part(self) -> bool:
        """Whether it names an array's task or a component of a heterogeneous job."""
        return self.task is not None or self.offset is not None

    def id_fields(self) -> list[dict[str, object]]:
        """Returns the sets of field values that this id matches. A run that has any one set is named by it."""
        if self.run_id is not None:
            return [{"run_id": self.run_id}]
        if self.task is not None:
            return [{"array_job_id": self.job_id, "array_task_id": self.task}]
        if self.offset is not None:
            return [{"het_job_id": self.job_id, "het_offset": self.offset}]
        return [{"job_id": self.job_id}, {"array_job_id": self.job_id}, {"het_job_id": self.job_id}]


class Filter(NamedTuple):
    """Which runs are meant. An empty list allows everything."""

    refs: list[JobRef] = []
    users: list[str] = []
    accounts: list[str] = []
    partitions: list[str] = []
    qos: list[str] = []
    states: list[str] = []
    names: list[str] = []
    nodes: list[str] = []
    clusters: list[str] = []
    start: float | None = None
    end: float | None = None
    running: bool = False


class Viewer(NamedTuple):
    """A caller who may see only their own jobs and those of the accounts that they coordinate."""

    uid: int
    accounts: list[str] = []
    members: list[str] | None = None
    """The users who have or had an association with those accounts. None means anyone.

    Unless Slurm enforces associations, a user without one can name any account. sacct hides such a job.
    """
