"""The parts of a finding's definition. `catalogue` lists the definitions."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.gpu_time import GpuTime, Lost
from slurm_gpustats.findings.segment_times import SegmentTime
from slurm_gpustats.settings.site import FindingSettings

Evidence = dict[str, Any]


class Threshold(NamedTuple):
    """A key under [findings] in the settings. One that ends in _percent or _points takes 0 to 100."""

    key: str
    default: float
    means: str

    def of(self, settings: FindingSettings) -> float:
        """Returns the site's value."""
        return settings.thresholds.get(self.key, self.default)


class LossKind(Enum):
    """How a finding's hours were lost."""

    IDLE = auto()
    """The job's GPUs rested. An interactive job is told to release them."""
    SPARE = auto()
    """Some GPUs rested while others worked."""
    UNDERUSE = auto()
    """The GPUs read as busy, but got little done."""


class Found(NamedTuple):
    """What a rule found. It gives no hours: it claims time, and gets what no earlier finding has."""

    severity: str
    evidence: Evidence
    gpus: list[GpuTime] = []
    """The GPUs that lost time."""
    lost: Callable[[GpuTime], Lost] = lambda _: Lost()
    """What one of them lost."""
    locate: Callable[[list[SegmentTime]], list[float]] | None = None
    """The hours lost in each step or phase, where applying `lost` to those would be wrong."""
    suspected: bool = False
    """Whether only one witness speaks for it."""


class Words(NamedTuple):
    """What a finding tells the job's owner."""

    message: str
    fix: str
    sbatch: str | None = None
    """Only an option that is harmless beside any request. A new request comes from `advice`."""
    title: str | None = None
    """It takes the place of the definition's."""


class Definition(NamedTuple):
    """All that is known of one finding."""

    code: str
    """It never changes, since sites key their own advice and scripts on it."""
    title: str
    rule: Callable[[Case], Found | None]
    words: Callable[[Evidence], Words]
    means: str
    """When it is raised. Here and in `at_stake`, a setting's key in braces stands for its value."""
    is_not: str
    user_action: str
    loss: LossKind | None = None
    """With this, the rule may claim time, and the code is a cause in the reports."""
    at_stake: str = ""
    thresholds: tuple[Threshold, ...] = ()
    hidden_by: tuple[str, ...] = ()
    """The codes of earlier findings beside which it is not raised."""
    judges_use: bool = True
    """Such a finding is not raised for a job that is exempt, or of which too little was measured."""
    always_shown: bool = False
    """Whether an array shows it even if only one task has it."""
