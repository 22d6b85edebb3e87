"""The nodes, partitions and time limits that a request must fit. Slurm is asked when each is first needed."""

import math
import re
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.private_data import private_values
from slurm_gpustats.slurm.times import parse_duration

_SECONDS = 5.0
Fields = dict[str, str]


class Node(NamedTuple):
    name: str
    cores: int
    memory_bytes: float
    gpus: dict[str, int]
    """How many it has of each type, in Slurm's order. GPUs without a type are under ""."""
    partitions: list[str]
    features: list[str]


class Partition(NamedTuple):
    name: str
    fields: Fields = {}
    """As scontrol prints them."""

    def limit(self, key: str) -> float:
        return _number(self.fields.get(key)) or math.inf

    @property
    def gives_whole_nodes(self) -> bool:
        return self.fields.get("OverSubscribe") == "EXCLUSIVE" or self.fields.get("Exclusive") == "NODE"

    def admits(self, info: JobInfo) -> bool:
        """Whether it is sure to take a job of this owner. One that only some groups may use does not count."""
        usual = {"State": "UP", "Hidden": "NO", "RootOnly": "NO", "ReqResv": "NO", "AllowGroups": "ALL"}
        if not self.fields or any(self.fields.get(key, value) != value for key, value in usual.items()):
            return False
        return all(
            {"ALL", name} & set(self.fields.get(f"Allow{kind}", "ALL").split(","))
            and name not in self.fields.get(f"Deny{kind}", "").split(",")
            for kind, name in (("Accounts", info.account), ("Qos", info.qos))
        )


class Hardware:
    """What Slurm does not tell is empty, or without a limit."""

    def __init__(self, is_local: bool, as_any_user: bool = False) -> None:
        """With `as_any_user`, even root gets no nodes or partitions that PrivateData hides."""
        self._is_local, self._as_any_user = is_local, as_any_user
        self._answers: dict[tuple[str, ...], list[str]] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {fields["NodeName"]: _node(fields) for fields in self._shown("node") if "NodeName" in fields}

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        shown = (fields for fields in self._shown("partition") if "PartitionName" in fields)
        return {fields["PartitionName"]: Partition(fields["PartitionName"], fields) for fields in shown}

    def partition(self, name: str | None) -> Partition:
        return self.partitions.get(name or "", Partition(name or ""))

    def nodes_of(self, node_list: str | None) -> list[Node]:
        return [self.nodes[name] for name in hostlist.expand(node_list or "") if name in self.nodes]

    def longest_time(self, info: JobInfo, partition: str | None) -> float:
        """The lowest of the time limits of the partition, the QOS and the owner's association."""
        fields = self.partition(partition).fields
        limits = [fields.get("MaxTime", "")]
        if names := [name for name in (info.qos, fields.get("QoS")) if name and name != "N/A"]:
            limits += self._accounting("qos", f"names={','.join(names)}", "format=MaxWall")
        limits += [wall for its_partition, wall in self._associations(info) if its_partition in ("", partition)]
        return min(map(_seconds, limits))

    def may_use(self, info: JobInfo, partition: Partition) -> bool:
        own = {its_partition for its_partition, _ in self._associations(info)}
        return partition.admits(info) and (not own or bool(own & {"", partition.name}))

    def _associations(self, info: JobInfo) -> list[tuple[str, str]]:
        if not (info.user and info.account):
            return []
        owner = (f"user={info.user}", f"account={info.account}", f"cluster={info.cluster}")
        return [
            line.partition("|")[::2] for line in self._accounting("association", *owner, "format=Partition,MaxWall")
        ]

    def _accounting(self, *what: str) -> list[str]:
        return self._ask("sacctmgr", "--noheader", "--parsable2", "show", *what)

    def _shown(self, what: str) -> list[Fields]:
        for line in self._ask("scontrol", "show", "config") if self._as_any_user else ():
            if line.startswith("PrivateData") and f"{what}s" in private_values(line):
                return []
        # Free text, such as a node's Reason, comes late in a line, so the first of each key is Slurm's own.
        lines = self._ask("scontrol", "--all", "--oneliner", "show", what)
        return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in lines]

    def _ask(self, *command: str) -> list[str]:
        if command not in self._answers and self._is_local:
            try:
                self._answers[command] = run_slurm(list(command), _SECONDS).splitlines()
            except UnreachableError:
                self._is_local = False  # so that a report waits for it only once
        return self._answers.get(command, [])


def _node(fields: Fields) -> Node:
    gpus: dict[str, int] = {}
    for item in re.sub(r"\(.*?\)", "", fields.get("Gres", "")).split(","):
        if found := re.fullmatch(r"gpu(?::([^:]+?))??(?::([0-9]+))?", item):
            gpus[found[1] or ""] = gpus.get(found[1] or "", 0) + int(found[2] or 1)
    cores = _number(fields.get("CPUEfctv")) or _number(fields.get("CPUTot"))
    memory = _number(fields.get("RealMemory")) - _number(fields.get("MemSpecLimit"))
    partitions, features = (fields.get(key, "").split(",") for key in ("Partitions", "AvailableFeatures"))
    return Node(fields["NodeName"], cores, memory * 2**20, gpus, partitions, features)


def _number(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdigit() else 0


def _seconds(text: str) -> float:
    with suppress(InputError):
        return parse_duration(text) or math.inf
    return math.inf
