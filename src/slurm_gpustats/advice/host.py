"""How many cores, how much host memory and how much time to ask for."""

import math
from collections.abc import Sequence

from slurm_gpustats.accounting.efficiency import cores_use
from slurm_gpustats.advice import limits
from slurm_gpustats.advice.draft import Basis, Draft
from slurm_gpustats.advice.limits import Outcome, next_limit
from slurm_gpustats.findings.request import STARVED_CODES
from slurm_gpustats.model.request import Request, memory_text, time_text
from slurm_gpustats.model.runs import Run
from slurm_gpustats.slurm.hardware import Node
from slurm_gpustats.stats.curves import host_curve
from slurm_gpustats.stats.host_timeline import HOST_CORES
from slurm_gpustats.units import duration, size

_BURST_POINTS = 50  # so a burst counts if it lasts a fiftieth of the run


def with_cores(draft: Draft, basis: Basis) -> Draft:
    request, before = draft.request, draft.request.cores_per_node
    if not before:
        return draft
    if basis.has("cpu_bound"):
        # The node's other GPUs need cores too.
        shares = [node.cores * request.gpus_per_node // (sum(node.gpus.values()) or 1) for node in _nodes(draft, basis)]
        share = min(shares, default=2 * before)
        most = min(2 * before, share if share > before else most_cores(draft, basis))
        raised = request._replace(cores_per_task=int(most) // request.tasks_per_node)
        if (raised.cores_per_node or 0) <= before:
            return draft.noting(f"Cores: still {before} a node, which is all that it can have.")
        return draft.changed(
            raised, f"Cores: {raised.cores_per_node} a node in place of {before}, which were all busy."
        )
    like = [_cores_outcome(run, basis) for run in basis.like]
    own = _cores_outcome(basis.run, basis)._replace(limit=before)
    needed = (
        None
        if basis.has(*STARVED_CODES) or basis.has_unseen_tasks or basis.steps_ask_for("cores")
        else next_limit(own, like, limits.CORES)
    )
    if needed is None:
        return draft
    burst = _burst(basis.run)
    needed = max(needed, burst, request.gpus_per_node if request.gres == "gpu" else 1)
    lowered = request._replace(cores_per_task=math.ceil(needed / request.tasks_per_node))
    if (lowered.cores_per_node or 0) > limits.WORTH_LOWERING * before:
        return draft
    busy = max(burst, _most_used(like))
    return draft.changed(lowered, f"Cores: {lowered.cores_per_node} a node in place of {before}; {busy:.1f} were busy.")


def with_memory(draft: Draft, basis: Basis) -> Draft:
    before = draft.request.memory_bytes
    like = [limits.memory_outcome(run, basis.settings) for run in basis.like]
    own = limits.memory_outcome(basis.run, basis.settings)._replace(ran_out=basis.has("out_of_memory"))
    needed = next_limit(own, like, limits.MEMORY)
    if needed is None or not before or (basis.has_unseen_tasks and not own.ran_out):
        return draft
    if basis.steps_ask_for("memory"):
        draft = draft.noting("Its srun lines ask for memory themselves, so change it there too.")
        if not own.ran_out:
            return draft
    if not own.ran_out:
        why = f"the peak was {size(_most_used(like))}"
    elif (most := most_memory(draft, basis)) <= before:
        return draft.noting(f"Host memory: it ran out, but {memory_text(before)} is all that such a node can give.")
    else:
        needed, why = min(needed, most), "it ran out"
    reason = f"Host memory: {memory_text(needed)} in place of {memory_text(before)}; {why}."
    return draft.changed(draft.request._replace(memory_bytes=needed), reason)


def with_time(draft: Draft, basis: Basis) -> Draft:
    before = draft.request.seconds
    measured = [limits.time_outcome(run, basis.settings) for run in basis.like]
    like = [each._replace(used=each.used and each.used * draft.slowdown) for each in measured]
    own = limits.time_outcome(basis.run, basis.settings)._replace(ran_out=basis.has("timed_out"))
    needed, why = next_limit(own, like, limits.TIME), f"the longest run took {duration(_most_used(measured))}"
    if not before or (basis.has_unseen_tasks and not own.ran_out):
        return draft
    if draft.slowdown > 1:
        why += ", and this GPU may be slower"
        needed = needed or max(before, limits.TIME.rounded_up(limits.TIME.factor * _most_used(like)))
    if needed is None or needed == before:
        return draft
    if own.ran_out:
        most = basis.hardware.longest_time(basis.run.info, draft.request.partition)
        if most <= before:
            return draft.noting(f"Time: it ran out, but {time_text(before)} is the most allowed. Use checkpoints.")
        needed, why = min(needed, most), "it ran out" + (", and that is the most allowed" if most < needed else "")
    reason = f"Time: {time_text(needed)} in place of {time_text(before)}; {why}."
    return draft.changed(draft.request._replace(seconds=needed), reason)


def fits(draft: Draft, basis: Basis) -> bool:
    """Whether a request for another type or partition is within its nodes and its limits."""
    request = draft.request
    return (
        (request.cores_per_node or 0) <= most_cores(draft, basis)
        and (request.memory_bytes or 0) <= most_memory(draft, basis)
        and (request.seconds or 0) <= basis.hardware.longest_time(basis.run.info, request.partition)
        and int(basis.hardware.partition(request.partition).fields.get("MinNodes", "0")) <= request.nodes
    )


def within_its_nodes(draft: Draft, basis: Basis) -> Draft:
    """A run's cores and memory may have been spread unevenly. Evened out, they must still fit the nodes."""
    request = draft.request
    if request.cores_per_task:
        most = most_cores(draft, basis) / request.tasks_per_node
        request = request._replace(cores_per_task=max(1, int(min(request.cores_per_task, most))))
    if request.memory_bytes:
        request = request._replace(memory_bytes=min(request.memory_bytes, most_memory(draft, basis)))
    return draft._replace(request=request)


def most_cores(draft: Draft, basis: Basis) -> float:
    of_nodes = _enough_nodes_have([node.cores for node in _nodes(draft, basis)], draft.request)
    return min(of_nodes, basis.hardware.partition(draft.request.partition).limit("MaxCPUsPerNode"))


def most_memory(draft: Draft, basis: Basis) -> float:
    partition = basis.hardware.partition(draft.request.partition)
    # Slurm adds cores to a job that asks for more than MaxMemPerCPU allows, so the node must have them.
    allowed = min(partition.limit("MaxMemPerNode"), partition.limit("MaxMemPerCPU") * most_cores(draft, basis))
    return min(_enough_nodes_have([node.memory_bytes for node in _nodes(draft, basis)], draft.request), allowed * 2**20)


def _enough_nodes_have(amounts: Sequence[float], request: Request) -> float:
    return min(sorted(amounts, reverse=True)[: request.nodes], default=0) or math.inf


def _nodes(draft: Draft, basis: Basis) -> list[Node]:
    """The nodes that are known to suit the request: the run's own, or those that have the new type."""
    request = draft.request
    if draft.slowdown == 1:
        return basis.hardware.nodes_of(basis.run.info.node_list)
    nodes = (node for node in basis.hardware.nodes.values() if request.partition in node.partitions)
    return [node for node in nodes if node.gpus.get(request.gpu_type or "", 0) >= request.gpus_per_node]


def _cores_outcome(run: Run, basis: Basis) -> Outcome:
    """The cores that were busy on the busiest node."""
    used = cores_use(run).used
    hosts = [node_run.host for node_run in run.node_runs]
    by_node = [
        host.cpu_seconds / host.cpu_measured_seconds for host in hosts if host.cpu_seconds and host.cpu_measured_seconds
    ]
    busiest = None if used is None else max([used / (run.info.node_count or 1), *by_node] if by_node else [used])
    return Outcome(None, busiest, limits.shows_its_needs(run, basis.settings))


def _burst(run: Run) -> float:
    start = run.start or 0.0
    curves = (host_curve([each], HOST_CORES, start, max(run.seen, start + 1), _BURST_POINTS) for each in run.node_runs)
    return max((cores or 0.0 for curve in curves for cores in curve), default=0.0)


def _most_used(outcomes: list[Outcome]) -> float:
    return max(each.used or 0.0 for each in outcomes)
