"""What a job's processes did on the host between two looks at them. Rates are for each second of that time."""

from typing import NamedTuple


class ProcessLook(NamedTuple):
    """One process. Its leader is its main thread."""

    pid: int
    parent: int
    name: str
    running: float = 0.0
    """The share of the time for which its leader had a core."""
    queueing: float = 0.0
    """The share for which its leader was ready, and waited for a core."""
    cores: float = 0.0
    """The CPU time of all its threads."""
    wakeups: float = 0.0
    read: float = 0.0
    """The bytes of its read calls, pipes and cached files included."""
    written: float = 0.0
    fetched: float = 0.0
    """The bytes that it had fetched from storage, as far as the file system counts them."""
    state: str = "S"
    waits_in: str = ""
    """The kernel function in which its leader slept at the second look."""
    in_storage: float = 0.0
    """The share of the two looks at which its leader waited for a file system."""

    @property
    def demand(self) -> float:
        """The share of the time for which its leader wanted a core. Unlike CPU time, neighbours cannot lower it."""
        return self.running + self.queueing


class Look(NamedTuple):
    """All of a job on one node. Times are seconds into the run."""

    start: float
    end: float
    processes: list[ProcessLook]
    """In the order of their pids."""
    cores: int
    """How many it may use."""
    used_cores: float
    """The CPU time of all its processes, with those that came and went unseen if it has a cgroup."""
    reread: float = 0.0
    """The bytes that it fetched again after the kernel had dropped them, if its memory was at the limit."""
    is_whole: bool = True
    """False if work may have gone unseen."""
