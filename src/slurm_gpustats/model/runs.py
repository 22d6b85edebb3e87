"""A run is one start of a job: a job that is requeued has several. It has three forms, which mypy keeps apart.

RecordedRun   what the nodes measured, and what Slurm says. Nothing has been credited or summed.
Run           a RecordedRun after `accounting.credit`: the job's own figures, for each GPU and over all of them.
RunRow        a Run without its nodes and GPUs, as the database keeps it for lists.
"""

from typing import NamedTuple, TypeVar

from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.enums import ReasonCode, RunSource
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu, Host, NodeRun
from slurm_gpustats.model.progress import Progress
from slurm_gpustats.model.trouble import Trouble
from slurm_gpustats.model.waits import Wait

# The year 3000. In queries by time it stands for the end of a run that has not ended.
STILL_RUNNING = 32503680000.0

GIVE_UP_SECONDS = 30 * 86400.0
"""How long after its end Slurm is still asked about a run that it does not know."""


class Usage(NamedTuple):
    """GPU time as sums that can be added up, in seconds of a whole card. `busy` is seconds times utilisation."""

    allocated: float = 0.0
    measured: float = 0.0
    busy: float = 0.0
    idle: float = 0.0
    idle_known: float = 0.0
    """The measured time for which we know whether it was idle. A Jobstats record has only a mean, so it adds none."""
    video: float = 0.0
    """How far the video engines' work exceeds `busy`. It keeps an encoding job from counting as underused."""

    @property
    def gpu_hours(self) -> float:
        return self.allocated / 3600

    @property
    def idle_gpu_hours(self) -> float | None:
        return self.idle / 3600 if self.idle_known else None

    @property
    def idle_percent(self) -> float | None:
        """The idle share of the time for which idleness is known."""
        return 100 * self.idle / self.idle_known if self.idle_known else None


class Segment(NamedTuple):
    """A step or a phase, with the figures that are credited to it."""

    name: str
    start: float | None
    end: float | None
    """None while it goes on."""
    elapsed: float | None
    """How long it lasted, added up over each time that it began, less suspended time."""
    summary: Figures
    usage: Usage
    gpus: list[Gpu] = []
    """Each GPU's figures within this segment. Its `held_seconds` is the time that it was credited to the segment."""
    times: int = 1
    """How often a phase began, or how many steps are summed in it."""
    id: str | None = None
    """A step's id as sacct prints it. Summed steps have their first and last number, as in 7.100-250."""
    state: str | None = None
    overlapped: bool = False
    is_batch: bool = False
    """Whether it stands for the time in no srun step."""
    progress: list[Progress] = []
    waits: list[Wait] = []

    @property
    def has_known_gpus(self) -> bool:
        """False for a step that Slurm accounts for and no node recorded."""
        reason = self.summary.unavailable.get(UTIL)
        return bool(self.gpus) or (reason is not None and reason.code == ReasonCode.NO_GPU)


class RecordedRun(NamedTuple):
    """A run as the nodes and Slurm reported it, before anything is credited to the job."""

    run_id: str
    source: RunSource
    info: JobInfo
    start: float | None = None
    end: float | None = None
    seen: float = 0.0
    """When it ended or, while it runs, when it was last measured."""
    node_runs: list[NodeRun] = []
    gpus: list[Gpu] = []
    """As the nodes read them. On a shared card, for instance, utilisation is still the whole card's."""

    @property
    def id(self) -> str:
        return shown_id(self)


class Run(NamedTuple):
    """A run with the figures that are credited to the job, for each GPU and in total."""

    run_id: str
    source: RunSource
    info: JobInfo
    start: float | None = None
    end: float | None = None
    seen: float = 0.0
    gpu_count: int = 0
    model: str | None = None
    nodes: str | None = None
    summary: Figures = Figures()
    usage: Usage = Usage()
    host: Host = Host()
    node_runs: list[NodeRun] = []
    gpus: list[Gpu] = []
    """Each has the figures credited to the job. A GPU that no node reported is here too, with unknown figures."""
    steps: list[Segment] = []
    """The batch script comes first. The list is empty if nothing is known of the steps."""
    phases: list[Segment] = []
    finding: str | None = None
    """The code of its main finding, or "none". None until it is judged, and if too little was measured to tell."""
    actions: list[Action] = []
    """What the policy did to it, oldest first. They are loaded only for a job's own report."""
    progress: list[Progress] = []
    """The work that it counted itself, in each unit. The main unit comes first."""
    troubles: list[Trouble] = []
    """The trouble that it is in or, once it has ended, that it had. Empty until it is judged."""
    waits: list[Wait] = []
    """Why its GPUs waited, the largest first. It is empty if they did not, or if the host was not looked at."""
    lost_gpu_hours: float | None = None
    """As the reports count them. They are known once it is judged, or loaded for a list that shows them."""

    @property
    def vendor(self) -> str | None:
        """The vendor of the first GPU that a node reported."""
        return next((gpu.vendor for gpu in self.gpus if gpu.vendor), None)

    @property
    def has_last_records(self) -> bool:
        """Whether every node has delivered its last record."""
        return all(gpu.node for gpu in self.gpus) and all(each.ending for each in self.node_runs)

    @property
    def id(self) -> str:
        return shown_id(self)

    @property
    def elapsed(self) -> float | None:
        return elapsed_seconds(self)


class RunRow(NamedTuple):
    """A run's totals without its nodes and GPUs, for lists."""

    run_id: str
    source: RunSource
    info: JobInfo
    start: float | None = None
    end: float | None = None
    seen: float = 0.0
    gpu_count: int = 0
    model: str | None = None
    nodes: str | None = None
    summary: Figures = Figures()
    usage: Usage = Usage()
    host: Host = Host()
    finding: str | None = None
    lost_gpu_hours: float | None = None

    @property
    def id(self) -> str:
        return shown_id(self)

    @property
    def elapsed(self) -> float | None:
        return elapsed_seconds(self)


ListedRun = Run | RunRow
"""Either form that has the job's totals, and so can be a line of a list."""
AnyRun = RecordedRun | Run | RunRow
SomeRun = TypeVar("SomeRun", bound=AnyRun)


def shown_id(run: AnyRun) -> str:
    """The id as sacct prints it; for a run that is no Slurm job, the run id."""
    info = run.info
    if info.job_id is None or run.source == RunSource.RUN:
        return run.run_id
    if info.array_job_id is not None and info.array_task_id is not None:
        return f"{info.array_job_id}_{info.array_task_id}"
    if info.het_job_id is not None and info.het_offset is not None:
        return f"{info.het_job_id}+{info.het_offset}"
    return str(info.job_id)


def elapsed_seconds(run: AnyRun) -> float | None:
    """Run time less suspended time, as in sacct; for a running job, up to its latest figures."""
    if run.start is None:
        return None
    return max(0.0, (run.seen if run.end is None else run.end) - run.start - (run.info.suspended_seconds or 0))


def awaits_sync(run: AnyRun) -> bool:
    """Whether Slurm's accounting may still have something to add."""
    return run.source in (RunSource.HOOK, RunSource.SLURM) and not run.info.is_final


def window_start(run: AnyRun) -> float:
    """The start, for queries by time. A run whose start is unknown counts from when it was seen."""
    return run.seen if run.start is None else run.start


def window_end(run: AnyRun) -> float:
    """The end, for queries by time. It is STILL_RUNNING for a run that has not ended."""
    return STILL_RUNNING if run.end is None else run.end
