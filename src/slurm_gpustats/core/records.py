"""The records that travel from the sampler through the spool and the store to a report.

They are NamedTuples because importing dataclasses alone would add a third to the start-up of `sgpu JOBID`.
Times are seconds since the epoch.
"""

from typing import NamedTuple

from slurm_gpustats.core.metrics import VIDEO_KEYS

RUNNING_STATES = frozenset({"RUNNING", "SUSPENDED", "PENDING", "RESIZING"})


class Reason(NamedTuple):
    code: str
    message: str


class Gauge(NamedTuple):
    mean: float | None
    min: float | None
    max: float | None
    seconds: float
    source: str
    p50: float | None = None
    p95: float | None = None
    last: float | None = None


class Idle(NamedTuple):
    unused: float = 0.0
    startup: float = 0.0
    middle: float = 0.0
    tail: float = 0.0

    @property
    def total(self) -> float:
        return self.unused + self.startup + self.middle + self.tail


class XidCount(NamedTuple):
    times: int
    first: float
    last: float
    own: bool = True
    """False where the driver did not say which of the card's MIG slices raised it."""

    def plus(self, other: "XidCount") -> "XidCount":
        first, last = min(self.first, other.first), max(self.last, other.last)
        return XidCount(self.times + other.times, first, last, self.own or other.own)


class Doubt(NamedTuple):
    """A source that the sampler stopped believing, because other readings contradicted it or it crashed."""

    code: str
    message: str
    keys: list[str] = []
    """The metrics that were left unknown. It is empty where a sound source took over."""
    seconds: float = 0.0


class Figures(NamedTuple):
    """The metrics of one GPU, or of a whole job. A metric is in `gauges`, `numbers` or `unavailable`."""

    gauges: dict[str, Gauge] = {}
    numbers: dict[str, float] = {}
    idle: Idle | None = None
    xids: dict[str, XidCount] | None = None
    unavailable: dict[str, Reason] = {}
    coverage: float = 0.0
    interruption: Reason | None = None
    """Why utilisation is known for only part of the time."""
    doubts: list[Doubt] = []

    def mean(self, key: str) -> float | None:
        gauge = self.gauges.get(key)
        return gauge.mean if gauge else None

    def peak(self, key: str) -> float | None:
        gauge = self.gauges.get(key)
        return gauge.max if gauge else None

    def seconds(self, key: str) -> float:
        gauge = self.gauges.get(key)
        return gauge.seconds if gauge else 0.0

    def is_doubted(self, key: str) -> bool:
        return any(key in doubt.keys for doubt in self.doubts)

    @property
    def video_percent(self) -> float:
        """The mean use of the busier video engine, whose work is not part of GPU utilisation."""
        return max(self.mean(key) or 0.0 for key in VIDEO_KEYS)


class Process(NamedTuple):
    pid: int
    name: str | None
    peak_memory_bytes: float | None
    first: float
    last: float


class DaySums(NamedTuple):
    measured_seconds: float = 0.0
    busy_seconds: float = 0.0
    """Measured seconds × utilisation."""
    idle_seconds: float = 0.0
    energy_joules: float | None = None


class Gpu(NamedTuple):
    """One GPU, MIG slice or share of a card, as one job held it."""

    node: str | None
    slot: str
    """Slurm's number for it on its node."""
    uuid: str | None = None
    model: str | None = None
    mode: str = "full"
    card_uuid: str | None = None
    fraction: float = 1.0
    """The share of the card that this device is: under 1 for a MIG slice."""
    shards: int | None = None
    """How many shards, or MPS units, Slurm divides it into."""
    shards_held: float | None = None
    shared: bool | None = False
    figures: Figures = Figures()
    histogram: dict[str, float] = {}
    """Seconds at each whole percent of utilisation."""
    days: dict[str, DaySums] = {}
    processes: list[Process] = []
    empty_seconds: float = 0.0
    """How long it was watched, if no process that could be the job's was ever seen on it."""
    timeline: bytes | None = None
    shares_instance: bool = False
    """A MIG compute instance that shares its GPU instance's memory and counters with others."""
    counted_until: float = 0.0
    """The seconds into the run that the figures reach, where a restarted sampler takes over. It is not stored."""

    @property
    def label(self) -> str:
        return f"{self.node}:{self.slot}" if self.node else f"GPU {self.slot}"

    @property
    def whole_card_scopes(self) -> tuple[str, ...]:
        """The scopes of the metrics that describe the whole card rather than this job's part of it."""
        if self.shared:
            return ("activity", "draw", "card")
        return ("draw", "card") if self.mode == "mig" else ()

    @property
    def has_known_share(self) -> bool:
        return not self.shared or bool(self.shards) or self.shares_instance

    @property
    def share(self) -> float:
        """The share of a card held. Until Slurm says how many shards a shared job had, it is one."""
        if self.shared and self.shards:
            return self.fraction * min(1.0, (self.shards_held or 1.0) / self.shards)
        return self.fraction


class Host(NamedTuple):
    cores: int | None = None
    cpu_seconds: float | None = None
    cpu_measured_seconds: float | None = None
    memory_peak_bytes: float | None = None
    memory_limit_bytes: float | None = None
    unavailable: Reason | None = None


class JobInfo(NamedTuple):
    """What is known of a run besides its figures. Hooks fill in part, and Slurm's accounting the rest."""

    cluster: str | None = None
    job_id: int | None = None
    slurm_start: int | None = None
    restart_count: int | None = None
    uid: int | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    name: str | None = None
    comment: str | None = None
    work_dir: str | None = None
    node_count: int | None = None
    node_list: str | None = None
    array_job_id: int | None = None
    array_task_id: int | None = None
    het_job_id: int | None = None
    het_offset: int | None = None
    state: str | None = None
    exit_code: str | None = None
    time_limit_seconds: float | None = None
    suspended_seconds: float | None = None
    alloc_tres: str | None = None
    slurm_end: int | None = None
    undated: bool | None = None
    """From a log without dates: its times count from the import, and are not shown."""

    def updated_by(self, newer: "JobInfo") -> "JobInfo":
        return JobInfo._make(old if new is None else new for old, new in zip(self, newer, strict=True))

    @property
    def is_final(self) -> bool:
        """Whether Slurm's accounting has said its last word on this run."""
        return self.state is not None and self.state not in RUNNING_STATES


class Stay(NamedTuple):
    """A run's time on one node."""

    node: str
    start: float | None
    """None where only the Epilog ran."""
    seen: float
    """When it ended or, while it runs, when it was last measured."""
    ending: str | None = None
    """How the end became known: epilog, last_sign_of_life, exit, log or jobstats. None while it runs."""
    host: Host = Host()
    stray_gpus: list[str] = []
    """GPUs outside the allocation on which the job's processes were seen."""
    record_id: str = ""
    """Filled in by the store."""
    sampler_restarts: int = 0

    @property
    def is_history(self) -> bool:
        """Another tool's record, which gives way to ours."""
        return self.ending == "jobstats"


class NodeRecord(NamedTuple):
    """All that one node knows of one run. A later sequence number replaces an earlier one whole."""

    record_id: str
    sequence: int
    source: str
    info: JobInfo
    stay: Stay
    gpus: list[Gpu]
    run_id: str | None = None
    """Set where the source knows the run itself, as `sgpu run` and imports do."""


class Usage(NamedTuple):
    """Additive sums, in seconds of a whole card."""

    allocated: float = 0.0
    measured: float = 0.0
    busy: float = 0.0
    idle: float = 0.0
    idle_known: float = 0.0
    """The measured time that could be told into idle and not. A Jobstats record has a mean alone."""
    video: float = 0.0
    """The work of the video engines, beyond `busy`. It keeps an encoding job from counting as underused."""


class Job(NamedTuple):
    """One run, put together from its nodes' records and Slurm's. A list leaves out `stays` and `gpus`."""

    run_id: str
    source: str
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
    stays: list[Stay] = []
    gpus: list[Gpu] = []

    @property
    def id(self) -> str:
        """The id as sacct prints it; for a run that is no Slurm job, the run id."""
        info = self.info
        if info.job_id is None or self.source == "run":
            return self.run_id
        if info.array_job_id is not None and info.array_task_id is not None:
            return f"{info.array_job_id}_{info.array_task_id}"
        if info.het_job_id is not None and info.het_offset is not None:
            return f"{info.het_job_id}+{info.het_offset}"
        return str(info.job_id)

    @property
    def awaits_sync(self) -> bool:
        return self.source in ("hook", "slurm") and not self.info.is_final

    @property
    def elapsed(self) -> float | None:
        """Run time less suspended time, as in sacct; for a running job, up to its latest figures."""
        if self.start is None:
            return None
        return max(0.0, (self.seen if self.end is None else self.end) - self.start - (self.info.suspended_seconds or 0))


class Card(NamedTuple):
    """A physical GPU in a node's inventory, with its latest readings."""

    uuid: str
    node: str
    cluster: str | None = None
    minor: int | None = None
    model: str | None = None
    mode: str = "full"
    memory_bytes: float | None = None
    slices: list[tuple[str, float]] = []
    """The profile and the memory of each MIG instance."""
    driver: str | None = None
    seen: float = 0.0
    read_at: float | None = None
    held: float = 0.0
    """The share of the card that jobs held at that time."""
    util_percent: float | None = None
    memory_used_bytes: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None


class CardSums(NamedTuple):
    """Additive sums for a card. Each quantity comes with the seconds for which it is known."""

    held_seconds: float = 0.0
    util_seconds: float = 0.0
    util_sum: float = 0.0
    memory_seconds: float = 0.0
    memory_sum: float = 0.0
    dram_seconds: float = 0.0
    dram_sum: float = 0.0
    power_seconds: float = 0.0
    energy_joules: float = 0.0
    temperature_seconds: float = 0.0
    temperature_sum: float = 0.0

    def plus(self, other: "CardSums", times: float = 1.0) -> "CardSums":
        return CardSums._make(mine + theirs * times for mine, theirs in zip(self, other, strict=True))


class CardHour(NamedTuple):
    uuid: str
    hour: float
    sums: CardSums


class CardRecord(NamedTuple):
    """A node's inventory and its cards' hourly sums. The sums only grow, so it can be delivered again."""

    cards: list[Card]
    hours: list[CardHour]
