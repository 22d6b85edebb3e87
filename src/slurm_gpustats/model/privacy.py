"""What a site keeps private, named as in Slurm's PrivateData, and what one caller may then see."""

from collections.abc import Set
from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Viewer

# The values of PrivateData that hide each kind of answer.
NOTHING = frozenset[str]()
JOBS = frozenset({"jobs"})
SUMS = JOBS | {"usage", "users", "accounts"}
FAULTS = JOBS | {"events"}
NODES = frozenset({"nodes"})
QUEUE = frozenset({"partitions"})
PRIVATE_DATA = SUMS | FAULTS | NODES | QUEUE


class PrivateError(InputError):
    """The caller may not see any part of this answer."""


class Privacy(NamedTuple):
    values: Set[str] = frozenset()
    """The values of PRIVATE_DATA that are known to be set."""
    doubt: str | None = None
    """Why it is not known whether jobs are private. They then count as private."""

    def hides(self, kind: Set[str] = PRIVATE_DATA) -> bool:
        return bool(kind & (self.values | JOBS if self.doubt else self.values))

    def __str__(self) -> str:
        if not self.values:
            return "jobs are private until Slurm answers" if self.doubt else "jobs are public"
        *others, last = sorted(self.values)
        names = f"{', '.join(others)} and {last}" if others else last
        return f"{names} {'is' if names == 'usage' else 'are'} private"


class Limits(NamedTuple):
    """What one caller may see. Without a viewer, that is everything."""

    privacy: Privacy = Privacy()
    viewer: Viewer | None = None

    def on(self, kind: Set[str]) -> Viewer | None:
        """Returns the viewer if this kind of answer must be limited to their jobs, and else None."""
        return self.viewer if self.privacy.hides(kind) else None

    def check(self, kind: Set[str]) -> None:
        """Raises PrivateError if this kind of answer is hidden. It is for answers that are not about a user's jobs."""
        if self.on(kind):
            value = min(kind & self.privacy.values, default="jobs")
            raise PrivateError(f"Slurm keeps its {value} private (PrivateData={value}), and so does sgpu; ask an admin")

    @property
    def warning(self) -> str | None:
        if self.viewer and self.privacy.doubt:
            return f"others' jobs are left out, since Slurm does not say whether they are private: {self.privacy.doubt}"
        return None
