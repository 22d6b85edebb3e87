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
    "compare",
    "cost",
    "job",
    "jobs",
    "mark",
    "phase",
    "progress",
    "report",
    "timeline",
    "trainer_callback",
]
__version__ = "0.3.0"

TYPE_CHECKING = False  # type checkers take it as true, and importing the real one costs milliseconds
if TYPE_CHECKING:
    from slurm_gpustats.api import compare, cost, job, jobs, report, timeline
    from slurm_gpustats.errors import InputError, JobNotFoundError, SgpuError, SgpuWarning, UnreachableError
    from slurm_gpustats.frameworks import trainer_callback
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module = ".errors" if name[0].isupper() else ".frameworks" if name == "trainer_callback" else ".api"
        return getattr(import_module(module, __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
