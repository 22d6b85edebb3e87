"""What Slurm says about a job: its ids, its owner, its state and its times."""

import re
from typing import NamedTuple

RUNNING_STATES = frozenset({"RUNNING", "SUSPENDED", "PENDING", "RESIZING"})
# A run that ends in one of these is usually followed by another of the same job.
REQUEUE_STATES = frozenset({"REQUEUED", "PREEMPTED", "NODE_FAIL"})
# Names that Open OnDemand gives to the sessions that it starts, and parts of those that other sessions have.
_SESSION_NAMES = ("sys/dashboard/", "ondemand/", "ood-")
_EDITORS = ("jupyter", "rstudio", "vscode", "code-server")
_SERVER_WORDS = {"serve", "server", "serving", "vllm", "sglang", "ollama", "tgi", "tritonserver"}


class Resize(NamedTuple):
    """A moment at which a job gave up some of its nodes, and what it kept."""

    at: int
    suspended_seconds: float
    """How long the job had been suspended by then."""
    node_list: str | None
    alloc_tres: str | None


class SlurmStep(NamedTuple):
    """A step as Slurm accounts for it."""

    label: str
    """Its number, or batch, extern or interactive."""
    name: str | None = None
    state: str | None = None
    start: int | None = None
    end: int | None = None
    suspended_seconds: float = 0.0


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
    """True for a run from a log without dates. Its times count from the import, and are not shown."""
    submit: int | None = None
    """With the cluster and the job id, this is how Slurm identifies a run. A requeue gives the next run a new one."""
    eligible: int | None = None
    req_tres: str | None = None
    req_mem: str | None = None
    """As sacct prints it, such as 4000M."""
    max_rss_bytes: float | None = None
    """The largest MaxRSS among the run's steps."""
    reservation: str | None = None
    resizes: list[Resize] | None = None
    """In order. `node_list`, `node_count` and `alloc_tres` are what the job started with."""
    elapsed_when_suspended: int | None = None
    """Slurm's Elapsed, which does not grow while the job is suspended. Use it only if the state is SUSPENDED."""
    steps: list[SlurmStep] | None = None
    """Its steps, except those with such high numbers that they are summed by name. A RunRow leaves them out."""
    interactive: bool | None = None
    """Whether it was submitted by salloc, or by srun with a terminal."""
    features: str | None = None
    """Its --constraint."""
    total_cpu_seconds: float | None = None
    task_count: int | None = None
    """The most tasks that its srun steps ran at once."""
    step_requests: str | None = None
    """What its srun lines asked for themselves: some of "tasks gpus cores memory"."""
    submit_options: str | None = None
    """How it was submitted (sbatch, wrap, salloc or srun), and then that command's options for resources."""
    rss_at_once_bytes: float | None = None
    """The most that its steps can have held on one node at one time, going by their MaxRSS."""
    waiting_tasks: int | None = None
    """Slurm has one record for all of an array's waiting tasks, and this is how many they are. It is never stored."""

    def updated_by(self, newer: "JobInfo") -> "JobInfo":
        """Returns a copy in which every field that `newer` knows has its value from there."""
        return JobInfo._make(old if new is None else new for old, new in zip(self, newer, strict=True))

    @property
    def is_final(self) -> bool:
        """Whether Slurm's accounting shows the run as ended, so that it will not change again."""
        return self.state is not None and self.state not in RUNNING_STATES

    @property
    def is_interactive(self) -> bool:
        """Whether it was an interactive session. Its length and its final state then say nothing about a program."""
        name = (self.name or "").lower()
        is_editor = any(each in name for each in _EDITORS)
        return bool(self.interactive) or name == "interactive" or name.startswith(_SESSION_NAMES) or is_editor

    @property
    def is_server(self) -> bool:
        """Whether its name says that it waits for requests."""
        return not _SERVER_WORDS.isdisjoint(re.findall("[a-z]+", (self.name or "").lower()))

    @property
    def ran_out_of_memory(self) -> bool:
        """A script can go on, and even complete, after one of its steps was killed for memory."""
        return "OUT_OF_MEMORY" in (self.state, *(step.state for step in self.steps or ()))

    @property
    def failed_step(self) -> str | None:
        """The number of the first srun step that failed. A script can complete all the same."""
        return next((step.label for step in self.steps or () if step.state == "FAILED" and step.label.isdigit()), None)

    @property
    def ran_whole(self) -> bool:
        """Whether it did all its work in this one run, at one size, so that its figures show what it needs."""
        was_cut = self.ran_out_of_memory or self.failed_step or self.restart_count or self.resizes
        return self.state == "COMPLETED" and not was_cut
