"""What is known of the health of cards and nodes."""

from typing import Literal, NamedTuple

from slurm_gpustats.model.figures import Figures

Culprit = Literal["card", "job", "unknown"]
NO_RECOVERY = "none"


class Condition(NamedTuple):
    """What a card says of itself at one moment. None is for what it did not say."""

    serial: str | None = None
    recovery_action: str | None = None
    """What the driver asks for to make the card sound again, such as "reset the GPU", or else NO_RECOVERY."""
    remapped_correctable_rows: int | None = None
    remapped_uncorrectable_rows: int | None = None
    """These two count the rows of memory that spare ones have replaced, in the card's whole life."""
    remap_pending: bool | None = None
    remap_failed: bool | None = None


class GpuFault(NamedTuple):
    """A GPU's errors, slowdowns and misreports in one run."""

    card_uuid: str | None
    """None if the card was lost before its UUID could be read."""
    node: str
    model: str | None
    slot: str
    job: str
    figures: Figures
    """Only what tells of trouble: Xids, error counts, slowdowns, doubts and reasons."""
    run_id: str = ""
    cluster: str | None = None
    user: str | None = None
    state: str | None = None
    start: float | None = None
    end: float = 0.0
    gpu_seconds: float | None = None
    """What the whole run held, on all its GPUs."""
    is_alone: bool = True
    """False where another job may have had the GPU too, and so may have raised its Xids."""
    at_start: Condition | None = None
    at_end: Condition | None = None

    @property
    def card(self) -> str:
        """What tells its card from any other."""
        return self.card_uuid or f"{self.cluster}:{self.node}:{self.slot}"


class Lag(NamedTuple):
    """How a card's clock, or its heat, compared with that of the other cards of the same jobs or arrays."""

    compared: int = 0
    behind: int = 0
    """In how many of those comparisons it was clearly the worse."""
    gap_sum: float = 0.0
    """The rest is over those in which it was behind. The lowest and highest uid differ if several users saw that."""
    first_uid: int | None = None
    first_job: int | None = None
    last_uid: int | None = None
    last_job: int | None = None


class GpuLoad(NamedTuple):
    """How much a card was used, and how it kept up."""

    cluster: str | None
    card_uuid: str
    node: str
    model: str | None
    slot: str
    serial: str | None
    user_days: int
    """The number of its users on each day, added up."""
    clock: Lag = Lag()
    heat: Lag = Lag()


class LaggedJob(NamedTuple):
    """A comparison in which a card was behind: a job, or an array's tasks that ended on one day."""

    job_id: int
    start: float
    end: float
    is_slow: bool
    is_hot: bool


class FailingNode(NamedTuple):
    """A node on which more submissions failed than their users' other work can explain."""

    cluster: str | None
    node: str
    submissions: int
    failed: float
    """An array counts by the share of its tasks on the node that failed."""
    expected: float
    users: int
    jobs: list[str]
    gpu_seconds: float
    """What those failed jobs held."""


class Drain(NamedTuple):
    """A time in which Slurm had a node drained or down."""

    cluster: str
    node: str
    start: float
    end: float | None
    state: str
    reason: str


class NodeHealth(NamedTuple):
    failing: list[FailingNode] = []
    judged_from: float | None = None
    """Where the window has too many runs to judge, the end of the oldest that was judged."""
    drains: list[Drain] = []
    has_all_drains: bool = False
    """Whether the last sync of each cluster could read them."""
