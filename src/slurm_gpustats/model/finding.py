"""A finding: something about a job that is worth acting on."""

from typing import Any, NamedTuple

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
    title: str = ""
    """What it is, in plain words."""
    suspected: bool = False
    """Whether it rests on one witness, which a healthy job can have too. Its hours are then not lost hours."""
