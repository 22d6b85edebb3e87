"""What a job of one owner may ask for in one partition, by the order in which Slurm applies its limits."""

import math
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.request import memory_bytes
from slurm_gpustats.slurm.times import parse_duration

_OF_BOTH = ("MaxWall", "MaxTRES", "MaxTRESPerNode", "MaxTRESMins", "GrpTRES")
ASSOCIATION_FIELDS = ("Partition", *_OF_BOTH)
QOS_FIELDS = ("Name", "Flags", *_OF_BOTH, "MaxTRESPerUser", "MaxTRESPerAccount", "MinTRES")


class JobLimits(NamedTuple):
    """A limit is that of the first level that defines it, even if a later one is lower."""

    levels: list[dict[str, str]]
    """The QOSs and the association, each as sacctmgr prints it."""
    partition_time: str
    """The partition's MaxTime, which bounds them all. It is empty if the job's QOS lifts it."""

    def longest_time(self, amounts: dict[str, float]) -> float:
        """Returns the most seconds for a job that holds these amounts, by their TRES names."""
        wall = next((level["MaxWall"] for level in self.levels if level.get("MaxWall")), "")
        by_minutes = [
            60 * (minutes // amount)
            for name, amount in amounts.items()
            if amount and (minutes := self._first("MaxTRESMins", name)) is not None
        ]
        return min(_seconds(wall), _seconds(self.partition_time), *by_minutes)

    def most(self, name: str, nodes: int) -> float:
        """Returns the most of a TRES, such as cpu or mem, that the job may have on each of its nodes."""
        shared_by = {"MaxTRESPerNode": 1} | dict.fromkeys(
            ("MaxTRES", "MaxTRESPerUser", "MaxTRESPerAccount", "GrpTRES"), nodes
        )
        found = ((self._first(kind, name), count) for kind, count in shared_by.items())
        return min((limit // count for limit, count in found if limit is not None), default=math.inf)

    def least(self, name: str, nodes: int) -> int:
        """Returns the least of a TRES that the job must have on each of its nodes."""
        return math.ceil((self._first("MinTRES", name) or 0) / nodes)

    def _first(self, kind: str, name: str) -> float | None:
        for level in self.levels:
            text = dict(item.partition("=")[::2] for item in level.get(kind, "").split(",")).get(name)
            if text:
                # sacctmgr shortens any large number by a unit. Memory without one is in MiB.
                return (memory_bytes(text) or 0.0) / (2**20 if name != "mem" and text.isdigit() else 1)
        return None


def job_limits(
    partition_time: str, partition_qos: dict[str, str], job_qos: dict[str, str], associations: list[dict[str, str]]
) -> JobLimits:
    """Puts the levels in Slurm's order. A level that does not exist is empty."""
    flags = job_qos.get("Flags", "").split(",")
    both = [job_qos, partition_qos] if "OverPartQOS" in flags else [partition_qos, job_qos]
    return JobLimits([*both, *associations], "" if "PartitionTimeLimit" in flags else partition_time)


def _seconds(text: str) -> float:
    with suppress(InputError):
        return parse_duration(text) or math.inf
    return math.inf
