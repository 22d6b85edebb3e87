"""Queries and their results, as plain data, so that the database and the service answer them alike."""

from typing import NamedTuple, Protocol

from slurm_gpustats.core.records import Card, CardHour, Figures, Job, JobInfo, Usage

GROUPINGS = ("user", "account", "partition", "qos", "model", "cluster")


class JobRef(NamedTuple):
    """7, 7_3, 7+1, or a run id."""

    job_id: int | None = None
    task: int | None = None
    offset: int | None = None
    run_id: str | None = None

    def __str__(self) -> str:
        part = f"_{self.task}" if self.task is not None else f"+{self.offset}" if self.offset is not None else ""
        return self.run_id or f"{self.job_id}{part}"

    def names(self, job: Job) -> bool:
        info = job.info
        if self.run_id is not None:
            return job.run_id == self.run_id
        if self.task is not None:
            return (info.array_job_id, info.array_task_id) == (self.job_id, self.task)
        if self.offset is not None:
            return (info.het_job_id, info.het_offset) == (self.job_id, self.offset)
        return self.job_id in (info.job_id, info.array_job_id, info.het_job_id)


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


class JobQuery(NamedTuple):
    where: Filter = Filter()
    gpus: bool = False
    timelines: bool = False
    gauges: list[str] | None = None
    """For a table: the summaries need only these gauges."""


class UsageQuery(NamedTuple):
    """Sums over whole site-local days, the first and the last included."""

    where: Filter
    first_day: str
    last_day: str
    by: list[str] = []


class UsageRow(NamedTuple):
    group: list[str | None]
    jobs: int
    """Runs, each counted under one of its GPU models, so that rows add up."""
    jobs_on_model: int
    usage: Usage
    energy_joules: float | None


class LossQuery(NamedTuple):
    window: UsageQuery
    low_utilization: float
    healthy_utilization: float
    limit: int
    exempt_partitions: list[str] = []
    exempt_qos: list[str] = []


class LossRow(NamedTuple):
    """A job with its restarts, or a whole array."""

    cluster: str | None
    job_id: int | None
    user: str | None
    account: str | None
    runs: int
    usage: Usage
    underused_seconds: float
    worst_run_ids: list[str]


class CardReport(NamedTuple):
    cards: list[Card]
    hours: list[CardHour]


class GpuFault(NamedTuple):
    """A GPU's errors, slowdowns and misreports in one run."""

    card_uuid: str
    node: str
    model: str | None
    job: str
    figures: Figures
    """Only what tells of trouble: Xids, error counts, slowdowns, doubts and reasons."""


class GpuLoad(NamedTuple):
    """A card's means over the runs that loaded it heavily."""

    card_uuid: str
    node: str
    model: str | None
    seconds: float
    sm_clock_mhz: float | None
    temperature_celsius: float | None
    jobs: list[str] = []
    """The first and the last of those jobs, by id."""


class HealthReport(NamedTuple):
    faults: list[GpuFault]
    loads: list[GpuLoad]


class Viewer(NamedTuple):
    """A caller who may see only their own jobs and those of the accounts that they coordinate."""

    uid: int
    accounts: list[str] = []

    def may_see(self, info: JobInfo) -> bool:
        return info.uid == self.uid or info.account in self.accounts


class About(NamedTuple):
    installed_at: float | None
    viewer: Viewer | None
    """None for a caller who sees everything."""


class Source(Protocol):
    """Jobs come with their GPUs as the nodes recorded them; `analysis.assemble` settles those."""

    def about(self) -> About: ...
    def jobs(self, query: JobQuery) -> list[Job]: ...
    def usage(self, query: UsageQuery) -> list[UsageRow]: ...
    def losses(self, query: LossQuery) -> list[LossRow]: ...
    def cards(self, query: Filter) -> CardReport:
        """With their hours only if the filter has a start."""

    def health(self, query: Filter) -> HealthReport: ...
