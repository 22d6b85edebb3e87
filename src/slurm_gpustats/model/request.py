"""A job's request for resources, and the sbatch options that make it."""

import math
import re
from typing import NamedTuple

_PLAIN_VALUE = re.compile(r"[\w.,:+=/@%-]+", re.ASCII)


class Request(NamedTuple):
    """What is None is left to the site's defaults."""

    nodes: int
    gpus: int
    """On all nodes together. For a shared card, it counts shards or MPS units."""
    gres: str = "gpu"
    gpu_type: str | None = None
    tasks: int = 1
    cores_per_task: int | None = None
    memory_bytes: float | None = None
    """On each node."""
    seconds: float | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None

    @property
    def tasks_per_node(self) -> int:
        return math.ceil(self.tasks / self.nodes)

    @property
    def gpus_per_node(self) -> int:
        return math.ceil(self.gpus / self.nodes)

    @property
    def cores_per_node(self) -> int | None:
        return self.cores_per_task and self.cores_per_task * self.tasks_per_node

    def options(self) -> list[str]:
        """The whole request, as arguments for sbatch."""
        kind = f"{self.gpu_type}:" if self.gpu_type else ""
        is_even = self.gpus % self.nodes == 0 or self.gres != "gpu"
        has_even_tasks = self.tasks > 1 and self.tasks % self.nodes == 0
        values = {
            "nodes": self.nodes,
            "gres": f"{self.gres}:{kind}{self.gpus_per_node}" if is_even else None,
            "gpus": None if is_even else f"{kind}{self.gpus}",
            "ntasks": None if has_even_tasks else self.tasks,
            "ntasks-per-node": self.tasks_per_node if has_even_tasks else None,
            "cpus-per-task": self.cores_per_task,
            "mem": self.memory_bytes and memory_text(self.memory_bytes),
            "time": self.seconds and time_text(self.seconds),
            **{name: getattr(self, name) for name in ("partition", "account", "qos", "constraint", "exclude")},
        }
        return [f"--{name}={value}" for name, value in values.items() if value]


def memory_text(count: float) -> str:
    mebibytes = math.ceil(count / 2**20)
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def time_text(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return (f"{hours // 24}-" if hours >= 24 else "") + f"{hours % 24:02}:{minutes:02}:00"


def quoted(option: str) -> str:
    """An option as it is written in a script or at a prompt, both of which take single quotes."""
    name, _, value = option.partition("=")
    return option if _PLAIN_VALUE.fullmatch(value) else name + "='" + value.replace("'", "'\\''") + "'"


def directive(options: list[str]) -> str:
    return " ".join(("#SBATCH", *map(quoted, options)))
