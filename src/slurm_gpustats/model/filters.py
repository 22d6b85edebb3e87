"""Which runs a query means, and which a user may see."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpustats.errors import InputError

MOST_RANGED_TASKS = 10_000
MOST_IDS = 100_000
MOST_NAMES = 15_000  # each can be two parameters of a statement, and SQLite takes 32,766


class JobRef(NamedTuple):
    """An id as a user writes it: 7, an array's task 7_3 or tasks 7_[1-3], a job's component 7+1, or a run id."""

    job_id: int | None = None
    task: int | None = None
    offset: int | None = None
    run_id: str | None = None
    tasks: str | None = None
    """Some of an array's tasks, such as 1-3,7 or 1-9:2."""

    def __str__(self) -> str:
        """The id to ask Slurm about. sacct takes no range of tasks, so for one this is the whole array."""
        if self.run_id:
            return self.run_id
        if self.task is not None:
            return f"{self.job_id}_{self.task}"
        if self.offset is not None:
            return f"{self.job_id}+{self.offset}"
        return str(self.job_id)

    @property
    def written(self) -> str:
        """The id to show to people."""
        return str(self) if self.tasks is None else f"{self.job_id}_[{self.tasks}]"

    @property
    def is_part(self) -> bool:
        """Whether it names an array's tasks or a component of a heterogeneous job."""
        return self.task is not None or self.offset is not None or self.tasks is not None

    def id_fields(self) -> list[dict[str, object]]:
        """Returns the sets of field values that this id matches. A run that has any one set is named by it."""
        if self.run_id is not None:
            return [{"run_id": self.run_id}]
        if self.task is not None:
            return [{"array_job_id": self.job_id, "array_task_id": self.task}]
        if self.tasks is not None:  # tasks that wait share one record, which has no task id
            tasks = [task for span in _spans(self.tasks) for task in span]
            return [{"array_job_id": self.job_id, "array_task_id": task} for task in (*tasks, None)]
        if self.offset is not None:
            return [{"het_job_id": self.job_id, "het_offset": self.offset}]
        return [{"job_id": self.job_id}, {"array_job_id": self.job_id}, {"het_job_id": self.job_id}]


class StepRef(NamedTuple):
    """An id with the step that it may name, as in 7.1, 7_3.batch or 7.100-250."""

    job: JobRef
    step: str | None = None


def check_ranges(refs: Iterable[JobRef]) -> None:
    """Refuses ranges of tasks that are malformed, or together too long to look up."""
    if sum(len(span) for ref in refs if ref.tasks is not None for span in _spans(ref.tasks)) > MOST_RANGED_TASKS:
        raise InputError(f"the ranges name more than {MOST_RANGED_TASKS:,} tasks; give the array's id alone")


def _spans(tasks: str) -> list[range]:
    spans = []
    for text in tasks.split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", text)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise InputError(f"{text!r} is not a range of tasks; write it like 7_[1-3,5], or give the array's id alone")
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return spans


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
    queued: bool = False
    """Whether a run's time in the queue counts as well, as it does in sacct's window."""
    name_part: str | None = None
    uid: int | None = None
    """One user, by number only. The database can then read that user's runs in order from an index."""
    raw_job_ids: list[int | None] = []
    """For reading a long list in parts. Unlike in `refs`, an array's id here matches only the task with that raw id."""
    work_dirs: list[str] = []
    """The job's working folder is one of these, or lies under one."""
    other_run_ids: list[str] = []
    """Runs that are not meant, though they pass: those of older jobs that had an id in `refs`."""


def check_size(where: Filter) -> None:
    """Refuses a filter that is too large to look up."""
    if len(where.refs) + len(where.raw_job_ids) > MOST_IDS:
        raise InputError(f"more than {MOST_IDS:,} job ids are named; ask for fewer at a time")
    lists = (where.users, where.accounts, where.partitions, where.qos, where.states, where.names, where.nodes)
    run_ids = len(where.other_run_ids) + sum(bool(ref.run_id) for ref in where.refs)
    if sum(map(len, (*lists, where.clusters, where.work_dirs))) + run_ids > MOST_NAMES:
        raise InputError(f"the filter has more than {MOST_NAMES:,} nodes, users and other names; narrow it")
    check_ranges(where.refs)


class Viewer(NamedTuple):
    """A caller who may see only their own jobs and those of the accounts that they coordinate."""

    uid: int
    accounts: list[str] = []
    members: list[str] | None = None
    """The users who have or had an association with those accounts. None means anyone.

    Unless Slurm enforces associations, a user without one can name any account. sacct hides such a job.
    """
