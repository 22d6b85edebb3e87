"""How many GPUs to ask for, and of which type."""

import math
import re
from collections import Counter

from slurm_gpustats.accounting.efficiency import cores_use
from slurm_gpustats.advice.draft import Basis, Draft
from slurm_gpustats.advice.gpu_types import Offer, nodes_too_small, offers, type_held
from slurm_gpustats.advice.like_runs import working_gpus
from slurm_gpustats.findings.gpu_time import judged_gpu_times
from slurm_gpustats.findings.sizing import HEADROOM, SMALLER_SHARE, works_hard
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.request import Request
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.units import plural, size

_SEVERAL = 1.5
_LEAST_SLOWDOWN = 3.0  # about what lies between two generations of cards


def with_fewer_gpus(draft: Draft, basis: Basis) -> Draft:
    """Leaves out the GPUs that no like run used, and the nodes that had only those."""
    before, run = draft.request, basis.run
    if not basis.has("unused_gpus") or before.gres != "gpu" or run.info.ran_out_of_memory or run.info.resizes:
        return draft
    working = max((working_gpus(each, basis.settings) for each in basis.like if each.node_runs), key=len)
    if len(working) >= before.gpus:
        return draft.noting(f"GPUs: still {before.gpus}, as not every like run is known to have used fewer.")
    nodes = min(before.nodes, len({gpu.node for gpu in working}))
    request = before._replace(nodes=nodes, gpus=len(working), tasks=_tasks_for(working, nodes, before))
    if basis.steps_ask_for("tasks") and nodes == before.nodes:
        request = request._replace(tasks=before.tasks)
    if before.cores_per_node:
        request = request._replace(cores_per_task=max(1, before.cores_per_node // request.tasks_per_node))
    where = f" on {plural(nodes, 'node')}" if nodes < before.nodes else ""
    draft = draft.changed(request, f"GPUs: {len(working)}{where} in place of {before.gpus}, as the rest did nothing.")
    if basis.steps_ask_for("gpus", *(["tasks"] if nodes < before.nodes else [])):
        return draft.noting(
            "Its srun lines ask for tasks, nodes or GPUs themselves. Lower those to match, or they fail."
        )
    return draft


def _tasks_for(working: list[Gpu], nodes: int, before: Request) -> int:
    """Tasks that went with the unused GPUs go too, unless they had all crowded onto those that worked."""
    on_these_nodes = before.tasks_per_node * nodes
    if before.tasks % before.gpus:
        return min(before.tasks, on_these_nodes)
    processes = sum(len(gpu.processes) for gpu in working)
    return min(on_these_nodes, max(before.tasks // before.gpus * len(working), processes))


def with_same_type(draft: Draft, basis: Basis) -> Draft:
    """Names the type that the run had, since its memory and its time hold for that type alone."""
    if draft.request.gres != "gpu":
        return draft
    gpus = working_gpus(basis.run, basis.settings) if draft.request.gpus < basis.run.gpu_count else basis.run.gpus
    return draft._replace(request=draft.request._replace(gpu_type=type_held(basis.run, gpus, basis.hardware)))


def smaller_gpus(draft: Draft, basis: Basis) -> list[Draft]:
    """A draft for each smaller GPU that would do, the smallest first. It has the cores, memory and time yet to fit."""
    request, info, hardware = draft.request, basis.run.info, basis.hardware
    if not basis.has("oversized_gpu") or request.nodes > 1 or request.constraint or basis.has_unseen_tasks:
        return []
    if any(works_hard(each) for run in basis.like for each in judged_gpu_times(run, basis.settings)):
        return []
    peak, own = _peak_bytes(basis), hardware.partition(request.partition)
    held = min(_held_bytes(basis))
    found: dict[tuple[str, str], Offer] = {}
    for offer in offers(_cards(basis), hardware):
        # A process can use only one MIG slice.
        has_enough = offer.node.gpus[offer.gpu_type] >= request.gpus and (offer.card_share == 1 or request.gpus == 1)
        if has_enough and _with_headroom(peak, basis) <= offer.memory_bytes <= SMALLER_SHARE * held:
            found |= {(offer.gpu_type, partition): offer for partition in offer.node.partitions}
    drafts = []
    for (gpu_type, name), offer in sorted(found.items(), key=lambda it: (it[1].memory_bytes, it[0][1] != own.name)):
        other = hardware.partition(name)
        is_as_safe = other.fields.get("PreemptMode") in ("OFF", own.fields.get("PreemptMode"))
        if gpu_type != request.gpu_type and (name == own.name or (is_as_safe and hardware.may_use(info, other))):
            reason = f"GPU type: {gpu_type} has {size(offer.memory_bytes)}, for a peak of {size(peak)}."
            smaller = draft.changed(request._replace(gpu_type=gpu_type, partition=name), reason)
            drafts.append(smaller._replace(slowdown=max(_LEAST_SLOWDOWN, basis.run.gpus[0].share / offer.card_share)))
    return drafts


def without_small_cards(draft: Draft, basis: Basis) -> Draft | None:
    """Keeps the job off cards that its peak would not fit. Returns None if no request can be sure to."""
    request, hardware, peak = draft.request, basis.hardware, _peak_bytes(basis)
    held = max(_held_bytes(basis))
    small = nodes_too_small(request.gpu_type, min(0.95 * held, _with_headroom(peak, basis)), _cards(basis), hardware)
    if hardware.nodes:
        small = {
            name for name in small if name in hardware.nodes and request.partition in hardware.nodes[name].partitions
        }
    if request.constraint and re.fullmatch(r"[\w.&-]+", request.constraint) and hardware.nodes:
        small = {name for name in small if set(request.constraint.split("&")) <= set(hardware.nodes[name].features)}
    if not small:
        return draft
    if not hardware.nodes or not small.isdisjoint(gpu.node for gpu in basis.run.gpus):
        return None
    reason = (
        f"The excluded nodes have cards too small for a peak of {size(peak)}. Add those that your own --exclude had."
    )
    return draft.changed(request._replace(exclude=hostlist.compress(small)), reason)


def launch_notes(request: Request, basis: Basis) -> list[str]:
    """What Slurm's accounting does not tell of how the job started its processes, and the user must know."""
    if request.tasks_per_node > 1 and request.gres == "gpu" and request.gpus % request.tasks == 0:
        return [f"If the job had --gpus-per-task, add --gpu-bind=per_task:{request.gpus // request.tasks}."]
    processes = Counter(gpu.node for gpu in working_gpus(basis.run, basis.settings) for _ in gpu.processes)
    busy_cores = (cores_use(basis.run).used or 0.0) / (basis.run.info.node_count or 1)
    if not basis.run.info.task_count and max([busy_cores, *processes.values()]) >= _SEVERAL:
        return [
            "This has one task a node. If mpirun starts the program, raise that, and lower --cpus-per-task to match."
        ]
    return []


def _peak_bytes(basis: Basis) -> float:
    return max(run.summary.peak(MEMORY) or 0.0 for run in basis.like)


def _with_headroom(peak: float, basis: Basis) -> float:
    return peak * (1 + HEADROOM.of(basis.settings) / 100)


def _cards(basis: Basis) -> list[Card]:
    return [card for card in basis.cards() if card.cluster == basis.run.info.cluster]


def _held_bytes(basis: Basis) -> list[float]:
    gpus = working_gpus(basis.run, basis.settings) or basis.run.gpus
    return [gpu.figures.numbers.get(MEMORY_TOTAL, math.inf) for gpu in gpus]
