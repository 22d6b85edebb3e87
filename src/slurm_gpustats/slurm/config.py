"""What slurm.conf, gres.conf and cgroup.conf say about one node."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.slurm import hostlist

_PAIR = re.compile(r'([A-Za-z]\w*)\s*=\s*(?:"([^"]*)"|(\S*))')
_MAX_INCLUDE_DEPTH = 8

Line = dict[str, str]
DeviceFiles = tuple[str, ...]
"""The files of one GPU in gres.conf. A MIG slice has several."""


class NodeConfig(NamedTuple):
    confined: bool
    """Whether cgroups keep a job from the GPUs that it was not given."""
    prolog_flags: frozenset[str]
    autodetect: str | None
    devices: list[DeviceFiles]
    """The node's GPUs, in gres.conf's order."""
    gpu_count: int | None
    shards: list[tuple[DeviceFiles, int]]
    """The shards or MPS units of each GPU. A count without files is the whole node's."""
    slurmd_spool: str
    cgroup_root: str


def read_lines(path: str, cluster: str = "", depth: int = 0) -> Iterator[Line]:
    """Each line's pairs, with keys in lower case and Include followed. Raises OSError."""
    with open(path, errors="replace") as file:
        text = re.sub(r"\\[ \t]*\n", "", re.sub(r"(?<!\\)#.*", "", file.read()))
    for line in text.splitlines():
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE):
            if depth >= _MAX_INCLUDE_DEPTH:
                raise OSError(f"{path} includes itself")
            target = os.path.join(os.path.dirname(path), include[1].replace("%c", cluster.lower()))
            for each in sorted(glob.glob(target)) if "*" in target else [target]:
                yield from read_lines(each, cluster, depth + 1)
        elif pairs := {key.lower(): quoted or bare for key, quoted, bare in _PAIR.findall(line)}:
            cluster = pairs.get("clustername", cluster)
            yield pairs


def global_values(lines: list[Line]) -> Line:
    """The settings on lines that are not about particular nodes or partitions."""
    scoped = {"nodename", "partitionname", "nodeset", "downnodes"}
    return {key: value for line in lines if not scoped & line.keys() for key, value in line.items()}


def flags(value: str | None) -> frozenset[str]:
    """The words of a comma-separated setting, in lower case."""
    return frozenset(word.strip().lower() for word in (value or "").split(",") if word.strip())


def read_node_config(slurm_conf: str, node: str) -> NodeConfig:
    """Reads slurm.conf and the files beside it. Raises OSError if they cannot be read or understood."""
    try:
        return _read_node_config(slurm_conf, node)
    except InputError as error:
        raise OSError(str(error)) from None


def _read_node_config(slurm_conf: str, node: str) -> NodeConfig:
    lines = list(read_lines(slurm_conf))
    values = global_values(lines)

    def beside(name: str) -> list[Line]:
        path = os.path.join(os.path.dirname(slurm_conf), name)
        return list(read_lines(path, values.get("clustername", ""))) if os.path.exists(path) else []

    cgroup = global_values(beside("cgroup.conf"))
    gres = [line for line in beside("gres.conf") if "nodename" not in line or _names_node(line, node)]
    # A node's own AutoDetect overrides the global one, wherever it stands.
    detection = sorted((line for line in gres if "autodetect" in line), key=lambda line: "nodename" in line)
    declared = _declared_gres(lines, node)
    spool = values.get("slurmdspooldir", "/var/spool/slurmd").replace("%n", node)
    return NodeConfig(
        confined=bool(flags(values.get("taskplugin")) & {"task/cgroup", "cgroup"})
        and cgroup.get("constraindevices", "").lower() in ("yes", "true", "up", "1"),
        prolog_flags=flags(values.get("prologflags")),
        autodetect=detection[-1]["autodetect"].lower() if detection else None,
        devices=[device for line in gres if line.get("name", "").lower() == "gpu" for device in _devices(line)],
        gpu_count=declared.get("gpu"),
        shards=_shards(gres, declared),
        slurmd_spool=spool.replace("%h", os.uname().nodename.partition(".")[0]),
        cgroup_root=cgroup.get("cgroupmountpoint", "/sys/fs/cgroup"),
    )


def _names_node(line: Line, node: str) -> bool:
    """Whether the line's NodeName includes this node."""
    names = line["nodename"]
    # Expanding every other node's line would cost a large cluster's samplers more than all else.
    could_match = any(node.startswith(item.partition("[")[0]) for item in re.sub(r"\[.*?\]", "[", names).split(","))
    return could_match and node in hostlist.expand(names)


def _declared_gres(lines: list[Line], node: str) -> dict[str, int]:
    """The node's count of each resource in slurm.conf's Gres=."""
    text = ""
    for line in lines:
        if line.get("nodename", "").upper() == "DEFAULT":
            text = line.get("gres", text)
        elif "nodename" in line and _names_node(line, node):
            counts: dict[str, int] = {}
            for item in line.get("gres", text).split(","):
                name, *rest = item.lower().split(":")
                counts[name] = counts.get(name, 0) + _count(rest[-1] if rest else "1")
            return counts
    return {}


def _count(text: str) -> int:
    found = re.fullmatch(r"([0-9]+)(k?)", text.lower())
    return int(found[1]) * (1024 if found[2] else 1) if found else 1


def _devices(line: Line) -> list[DeviceFiles]:
    if "multiplefiles" in line:
        return [tuple(hostlist.expand(line["multiplefiles"]))]
    return [(path,) for path in hostlist.expand(line.get("file") or line.get("files", ""))]


def _shards(gres: list[Line], declared: dict[str, int]) -> list[tuple[DeviceFiles, int]]:
    shards = []
    for line in gres:
        if line.get("name", "").lower() in ("shard", "mps"):
            devices = _devices(line) or [()]
            shards += [(files, max(1, _count(line.get("count", "1")) // len(devices))) for files in devices]
    of_node = declared.get("shard") or declared.get("mps")
    return shards or ([((), of_node)] if of_node else [])
