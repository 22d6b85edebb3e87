"""Per-job GPU accounting for Slurm. docs/researchers/python.md describes these functions.

A job that only marks its phases or counts its work must not pay for the queries, so they are imported when first used.
"""

from slurm_gpustats.counting import progress
from slurm_gpustats.marks import mark, phase

__all__ = [
    "InputError",
    "JobNotFoundError",
    "SgpuError",
    "SgpuWarning",
    "UnreachableError",
    "cost",
    "job",
    "jobs",
    "mark",
    "phase",
    "progress",
    "report",
    "timeline",
]
__version__ = "0.3.0"

TYPE_CHECKING = False  # type checkers take it as true, and importing the real one costs milliseconds
if TYPE_CHECKING:
    from slurm_gpustats.api import cost, job, jobs, report, timeline
    from slurm_gpustats.errors import InputError, JobNotFoundError, SgpuError, SgpuWarning, UnreachableError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(".errors" if name[0].isupper() else ".api", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
