"""The nodes, partitions and limits that a request must fit. Slurm is asked when each is first needed."""

import math
import re
from functools import cached_property
from typing import NamedTuple

from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.commands import run_slurm
from slurm_gpustats.slurm.job_limits import ASSOCIATION_FIELDS, QOS_FIELDS, JobLimits, job_limits
from slurm_gpustats.slurm.private_data import private_values

_SECONDS = 5.0
Fields = dict[str, str]


class Node(NamedTuple):
    name: str
    cores: int
    memory_bytes: float
    gpus: dict[str, int]
    """How many it has of each type, in Slurm's order. GPUs without a type are under ""."""
    partitions: list[str]
    threads: int
    """Of each core. `cores` counts them all, as Slurm does."""


class Partition(NamedTuple):
    name: str
    fields: Fields = {}
    """As scontrol prints them."""

    def limit(self, key: str) -> float:
        return _number(self.fields.get(key)) or math.inf

    @property
    def gives_whole_nodes(self) -> bool:
        return self.fields.get("OverSubscribe") == "EXCLUSIVE" or self.fields.get("Exclusive") in ("NODE", "TOPO")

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

    def setting(self, partition: str | None, *names: str) -> tuple[str, int] | None:
        """Returns the name and the number of whichever of these settings the partition has, or else the cluster."""
        for fields in (self.partition(partition).fields, self._config):
            per_gpu = re.findall(r"(\w+)=([0-9]+)", fields.get("JobDefaults", ""))
            numbers = {key.lower(): _number(value) for key, value in (*fields.items(), *per_gpu)}
            for name in names:
                if numbers.get(name.lower()):
                    return name, numbers[name.lower()]
        return None

    def limits(self, info: JobInfo, partition: str | None) -> JobLimits:
        """Returns the limits for a job of this owner and QOS in this partition."""
        fields = self.partition(partition).fields
        names = [name for name in (info.qos, fields.get("QoS")) if name and name != "N/A"]
        found = self._accounting(QOS_FIELDS, "qos", f"names={','.join(names)}") if names else []
        qos = {each["Name"]: each for each in found}
        by_partition = {each["Partition"]: each for each in self._associations(info)}
        association = by_partition.get(partition or "") or by_partition.get("", {})
        own, partitions = (qos.get(name or "", {}) for name in (info.qos, fields.get("QoS")))
        limits = job_limits(fields.get("MaxTime", ""), partitions, own, [association])
        return (
            limits if "limits" in self._config.get("AccountingStorageEnforce", "limits") else limits._replace(levels=[])
        )

    def may_use(self, info: JobInfo, partition: Partition) -> bool:
        own = {each["Partition"] for each in self._associations(info)}
        return partition.admits(info) and (not own or bool(own & {"", partition.name}))

    @cached_property
    def _config(self) -> Fields:
        pairs = (line.partition("=") for line in self._ask("scontrol", "show", "config"))
        return {key.strip(): value.strip() for key, _, value in pairs}

    def _associations(self, info: JobInfo) -> list[Fields]:
        if not (info.user and info.account):
            return []
        owner = (f"user={info.user}", f"account={info.account}", f"cluster={info.cluster}")
        return self._accounting(ASSOCIATION_FIELDS, "association", *owner)

    def _accounting(self, fields: tuple[str, ...], *what: str) -> list[Fields]:
        lines = self._ask("sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}")
        return [dict(zip(fields, line.split("|"), strict=False)) for line in lines]

    def _shown(self, what: str) -> list[Fields]:
        # The controller hides these, so only its own PrivateData counts. If it does not say, it is asked no more.
        if self._as_any_user and f"{what}s" in private_values(self._config.get("PrivateData", "")):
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
    partitions, threads = fields.get("Partitions", "").split(","), _number(fields.get("ThreadsPerCore")) or 1
    return Node(fields["NodeName"], cores, memory * 2**20, gpus, partitions, threads)


def _number(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdigit() else 0
