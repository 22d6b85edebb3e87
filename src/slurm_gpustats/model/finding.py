"""A finding: something about a job that is worth acting on."""

from typing import Any, NamedTuple

# The codes are stable: sites key their own advice and scripts on them.
FINDING_CODES = (
    *("never_used", "unused_gpus", "spare_gpus", "slow_start", "idle_tail", "mostly_idle", "stalls"),
    *("low_utilization", "cpu_bound", "taking_turns", "imbalance", "busy_but_shallow"),
    *("waiting_on_peers", "possible_hang", "oversized_gpu", "near_memory_limit", "oversized_request"),
    *("throttled", "hardware_fault", "application_fault", "incomplete_data", "wrong_gpu"),
    *("out_of_memory", "timed_out", "restarts"),
)
# For time in which every GPU of the job rested.
IDLE_CODES = ("never_used", "slow_start", "idle_tail", "mostly_idle", "stalls")
OTHER_CAUSE = "other"
# What a lost hour can be put down to. Each has a column in `run_days`.
LOSS_CAUSES = (*FINDING_CODES[: FINDING_CODES.index("oversized_gpu")], OTHER_CAUSE)
# How the verdict on a job with no findings begins.
PRAISE = "Good: "


class Finding(NamedTuple):
    code: str
    severity: str
    """note, warning or error."""
    gpu_hours: float = 0.0
    """The hours at stake. Each lost hour belongs to one finding."""
    evidence: dict[str, Any] = {}
    message: str = ""
    fix: str = ""
    sbatch: str | None = None
    link: str | None = None
