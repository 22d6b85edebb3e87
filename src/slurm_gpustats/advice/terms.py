"""How a job asked for its resources, and how to ask for other amounts in the same terms."""

import math
import re
from typing import NamedTuple

from slurm_gpustats.accounting.efficiency import cores_use, memory_use, time_use
from slurm_gpustats.model.request import (
    MEMORY_OPTIONS,
    Options,
    memory_bytes,
    memory_text,
    options_of,
    time_seconds,
    time_text,
)
from slurm_gpustats.model.runs import Run
from slurm_gpustats.slurm.hardware import Hardware
from slurm_gpustats.slurm.tres import parse_allocation

_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task")
_GPUS_IN_GRES = re.compile(
    r"(?<![^,])(?P<name>(?:gres[:/])?gpu)(?::(?P<type>[^:,]+?))??(?::(?P<count>[0-9]+))?(?![^,])"
)
_GPUS_ALONE = re.compile(r"^(?:(?P<type>[^:,]+):)?(?P<count>[0-9]+)$")
# With these, the number of GPUs or cores also decides the tasks or where they run.
_TIED_TO_GPUS = ("ntasks-per-gpu", "gpu-bind", "tres-bind")
_TIED_TO_CORES = ("overcommit", "mincpus", "ntasks-per-core", "ntasks-per-socket", "extra-node-info", "tres-per-task")
_MIB = 2**20


class Amounts(NamedTuple):
    """What a job has on each of its nodes. None is unknown, or no limit."""

    nodes: int
    gpus: int
    cores: int | None
    memory_bytes: float | None
    seconds: float | None
    partition: str | None
    gpu_type: str | None = None
    """Only a type that is to be named in the request."""


class Terms(NamedTuple):
    """The job's own options, and which of them decides each amount. None means that no edit is safe."""

    options: Options
    """Empty if we do not know how the job asked."""
    on_command_line: frozenset[str] | None = frozenset()
    """The options that were given there. None for a job that had no script."""
    defaults: Options = {}
    """The site's defaults that stood in for options."""
    tasks: int | None = None
    """On each node. None if Slurm was free to spread them."""
    gpu_option: str | None = None
    core_option: str | None = None
    memory_option: str | None = None
    threads: int = 1
    """Of each core on its nodes."""
    sets_time: bool = True
    """False if a variable or a later update gave the limit, so that --time may not decide it."""

    def value(self, name: str) -> str:
        return (self.defaults | self.options).get(name, "")

    def core_step(self, gpus: int) -> int:
        """Returns how many cores a node gains when the option for cores rises by one."""
        return gpus if self.core_option == "cpus-per-gpu" else self.tasks or 1

    @property
    def names_tasks(self) -> bool:
        return any(name.startswith("ntasks") for name in self.options)

    def cores_are_slots(self, cores: int) -> bool:
        """Whether other cores would change SLURM_TASKS_PER_NODE, and so how many ranks mpiexec starts.

        For a job that names no tasks, Slurm takes it to be a node's CPUs over --cpus-per-task.
        """
        return not self.names_tasks and (self.core_option == "cpus-per-gpu" or cores < self.threads)

    @property
    def memory_follows_cores(self) -> bool:
        """Whether fewer cores mean less memory. Where we cannot tell, they may."""
        return bool(self.options) and self.memory_option not in ("mem", "mem-per-gpu") and "mem" not in self.options


def request_of(run: Run, hardware: Hardware) -> tuple[Amounts, Terms]:
    """Returns what the run had, and how it asked for that. An option counts only if it explains what Slurm gave."""
    info, allocation = run.info, parse_allocation(run.info.alloc_tres)
    nodes = info.node_count or len({gpu.node for gpu in run.gpus}) or 1
    gpus, cores = allocation.gpus or run.gpu_count, int(cores_use(run).allocated or 0) // nodes or None
    had = Amounts(
        nodes, math.ceil(gpus / nodes), cores, memory_use(run).allocated, time_use(run).allocated, info.partition
    )
    terms = _own_options(run)
    threads = max((node.threads for node in hardware.nodes_of(info.node_list)), default=1)
    terms = terms._replace(threads=threads, sets_time=_sets_time(terms.options, had, hardware))
    if not terms.options or gives_whole_nodes(terms, had, hardware):
        return had, terms._replace(memory_option=_memory_option(terms, had))
    terms = terms._replace(
        defaults=_defaults(terms.options, hardware, info.partition), tasks=_tasks(terms.options, had)
    )
    asked = _gpus_asked(terms, nodes)
    if not allocation.shards and asked not in (None, gpus):  # a variable or a submit filter had a say
        return had, Terms({})
    had, terms = _with_core_option(had, terms._replace(memory_option=_memory_option(terms, had)))
    return had, terms._replace(gpu_option=_gpu_option(terms, had) if asked else None)


def gives_whole_nodes(terms: Terms, had: Amounts, hardware: Hardware) -> bool:
    """Whether the job gets all GPUs and cores of its nodes, whatever it asks for."""
    return terms.options.get("exclusive") in ("", "topo") or hardware.partition(had.partition).gives_whole_nodes


def named_type(terms: Terms) -> str | None:
    """Returns the type of GPU that the job asked for, if it named one."""
    found = _gpu_matches(terms.options, terms.gpu_option) if terms.gpu_option else []
    return found[0]["type"] if found else None


def can_name_type(terms: Terms) -> bool:
    """Whether a type may go into the option for GPUs.

    Slurm copies --gpus-per-node and its kin into variables, which scripts hand to torchrun as a number.
    """
    return terms.gpu_option == "gres" or named_type(terms) is not None


def edited(terms: Terms, before: Amounts, after: Amounts) -> Options:
    """Returns the options that need a new value, so that the job gets `after`."""
    new: Options = {}
    if terms.gpu_option and (after.gpus, after.gpu_type) != (before.gpus, before.gpu_type):
        [found] = _gpu_matches(terms.options, terms.gpu_option)
        count = int(found["count"] or 1) * after.gpus // before.gpus
        parts = (found.groupdict().get("name"), after.gpu_type or found["type"], str(count))
        new[terms.gpu_option] = (
            found.string[: found.start()] + ":".join(filter(None, parts)) + found.string[found.end() :]
        )
    cores = after.cores
    if terms.core_option and cores:
        each = math.ceil(cores / terms.core_step(after.gpus))
        cores = each * terms.core_step(after.gpus)
        if each != int(terms.value(terms.core_option)):
            new[terms.core_option] = str(each)
    if terms.memory_option and before.memory_bytes and after.memory_bytes:
        new |= _memory_edit(terms, before, after._replace(cores=cores))
    if after.seconds and after.seconds != before.seconds:
        new["time"] = time_text(after.seconds)
    if after.partition and after.partition != before.partition:
        new["partition"] = after.partition
    return new


def _memory_edit(terms: Terms, before: Amounts, after: Amounts) -> Options:
    name, wanted, had = terms.memory_option or "", after.memory_bytes or 0.0, before.memory_bytes or 0.0
    value = memory_bytes(terms.value(name)) or had
    units = had / value
    if name == "mem-per-gpu":
        units = after.gpus
    elif name == "mem-per-cpu" and before.cores and after.cores and after.cores != before.cores:
        # Slurm may count two threads for each core that was asked for.
        units = after.cores * max(1, units // before.cores)
        if after.cores > before.cores or wanted > 0.75 * value * units:
            return {}
    # A raise may be all that the node has, so it is rounded down.
    each = (math.floor if wanted >= had else math.ceil)(wanted / units / _MIB) * _MIB
    return {} if abs(each - value) < _MIB else {name: memory_text(each)}


def _own_options(run: Run) -> Terms:
    """The command line overrides the script. Both must be known, and a heterogeneous job has several of each."""
    if not run.info.submit_options or run.info.het_job_id is not None:
        return Terms({})
    program, *words = run.info.submit_options.split()
    scripts = [each.script_options for each in run.node_runs if each.script_options is not None]
    if program == "sbatch" and not scripts:
        return Terms({})
    given, options = options_of(words), options_of(scripts[0].split() if scripts else [])
    if given.keys() & MEMORY_OPTIONS:
        options = {name: value for name, value in options.items() if name not in MEMORY_OPTIONS}
    return Terms(options | given, frozenset(given) if program == "sbatch" else None)


def _defaults(options: Options, hardware: Hardware, partition: str | None) -> Options:
    defaults: Options = {}
    if not options.keys() & {"cpus-per-task", "cpus-per-gpu"}:
        for_each_gpu = hardware.setting(partition, "DefCpuPerGPU")
        defaults = {"cpus-per-gpu": str(for_each_gpu[1])} if for_each_gpu else {"cpus-per-task": "1"}
    names = {"DefMemPerGPU": "mem-per-gpu", "DefMemPerCPU": "mem-per-cpu", "DefMemPerNode": "mem"}
    memory = hardware.setting(partition, "DefMemPerGPU") or hardware.setting(partition, "DefMemPerCPU", "DefMemPerNode")
    if memory and not options.keys() & MEMORY_OPTIONS:
        defaults[names[memory[0]]] = f"{memory[1]}M"
    return defaults


def _sets_time(options: Options, had: Amounts, hardware: Hardware) -> bool:
    asked = time_seconds(options.get("time") or hardware.partition(had.partition).fields.get("DefaultTime", ""))
    return asked in (None, had.seconds) or "time-min" in options


def _tasks(options: Options, had: Amounts) -> int | None:
    counts = {name: int(value) for name, value in options.items() if name.startswith("ntasks")}
    total, on_each = counts.get("ntasks"), counts.get("ntasks-per-node")
    if total and had.nodes in (1, total) and (had.nodes == 1 or options.get("nodes") == str(total)):
        return total // had.nodes
    if on_each:
        return on_each if total in (None, on_each * had.nodes) else None
    if had.nodes == 1 and counts.keys() == {"ntasks-per-gpu"}:
        return counts["ntasks-per-gpu"] * had.gpus
    return None if counts or options.keys() >= {"gpus", "gpus-per-task"} else 1


def _gpu_matches(options: Options, name: str) -> list[re.Match[str]]:
    return list((_GPUS_IN_GRES if name == "gres" else _GPUS_ALONE).finditer(options[name]))


def _gpu_options(options: Options) -> list[str]:
    return [name for name in _GPU_OPTIONS if name in options and (name.startswith("gpus") or "gpu" in options[name])]


def _gpus_asked(terms: Terms, nodes: int) -> int | None:
    """Returns how many GPUs the options ask for in all, or None if that takes more than one plain count."""
    names = _gpu_options(terms.options)
    if not names:
        return 0
    found = _gpu_matches(terms.options, names[0])
    times = {"gres": nodes, "gpus-per-node": nodes, "gpus": 1, "gpus-per-task": (terms.tasks or 0) * nodes}.get(
        names[0]
    )
    return int(found[0]["count"] or 1) * times if len(names) == len(found) == 1 and times else None


def _gpu_option(terms: Terms, had: Amounts) -> str | None:
    """Cores and memory that come with each GPU must be made up for, so their options must be editable too."""
    [name], given = _gpu_options(terms.options), terms.defaults | terms.options
    is_free = not given.keys() & _TIED_TO_GPUS and (name != "gpus" or had.nodes == 1)
    keeps_cores = "cpus-per-gpu" not in given or terms.core_option
    keeps_memory = "mem-per-gpu" not in given or terms.memory_option
    return name if is_free and keeps_cores and keeps_memory else None


def _with_core_option(had: Amounts, terms: Terms) -> tuple[Amounts, Terms]:
    """Cores are then counted as the job counts them. Slurm may account for every thread of each."""
    names = [name for name in ("cpus-per-task", "cpus-per-gpu") if terms.value(name)]
    if len(names) > 1 or not terms.tasks or terms.options.keys() & _TIED_TO_CORES:
        return had, terms
    if names == ["cpus-per-gpu"] and "gpus" in terms.options and had.nodes > 1:  # its nodes may differ
        return had, terms
    editable = terms._replace(core_option=names[0])
    asked = int(terms.value(names[0])) * editable.core_step(had.gpus)
    return (had._replace(cores=asked), editable) if asked <= (had.cores or 0) <= asked * terms.threads else (had, terms)


def _memory_option(terms: Terms, had: Amounts) -> str | None:
    """--mem=0 is left alone: steps share that memory, but would take turns with any other amount."""
    names = [name for name in MEMORY_OPTIONS if terms.value(name)]
    value = memory_bytes(terms.value(names[0])) if len(names) == 1 else None
    if not (value and had.memory_bytes):
        return None
    units = had.memory_bytes / value
    is_even = had.nodes == 1 or (terms.tasks and "gpus" not in terms.options)
    explains = {
        "mem": math.isclose(units, 1, rel_tol=0.01),
        "mem-per-gpu": is_even and math.isclose(units, had.gpus, rel_tol=0.01),
        "mem-per-cpu": is_even
        and any(math.isclose(units * threads, had.cores or 0, rel_tol=0.01) for threads in (1, terms.threads)),
    }
    return names[0] if explains[names[0]] else None
