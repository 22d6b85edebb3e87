"""The facts that advice rests on, and the request as the run made it."""

from typing import NamedTuple

from slurm_gpustats.accounting.efficiency import cores_use, memory_use, time_use
from slurm_gpustats.findings.sizing import Inventory
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.request import Request
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.slurm.hardware import Hardware
from slurm_gpustats.slurm.tres import parse_allocation


class Basis(NamedTuple):
    run: Run
    """The run whose request is adjusted."""
    findings: list[Finding]
    like: list[Run]
    """The runs that show what is needed, this one included."""
    settings: FindingSettings
    hardware: Hardware
    cards: Inventory
    is_array: bool = False
    """Whether `like` are the tasks of an array, which all share one request."""
    has_unseen_tasks: bool = False
    """Whether other tasks share its request, and may need more than any of `like`."""

    def steps_ask_for(self, *kinds: str) -> bool:
        """Whether the job's srun lines name amounts of their own, which a smaller request may not meet."""
        return not set(kinds).isdisjoint((self.run.info.step_requests or "").split())

    def has(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)


class Draft(NamedTuple):
    """A request on its way from what the run had to what the next should have."""

    request: Request
    reasons: list[str] = []
    slowdown: float = 1.0
    """How many times longer the work may take on the GPUs of this request."""

    def changed(self, request: Request, reason: str) -> "Draft":
        return self._replace(request=request, reasons=[*self.reasons, reason])

    def noting(self, reason: str) -> "Draft":
        return self.changed(self.request, reason)


def request_of(run: Run) -> Request:
    """A request that gives what the run was given, however it had asked for that. It has no GPU type yet."""
    info, allocation = run.info, parse_allocation(run.info.alloc_tres)
    nodes = info.node_count or len({gpu.node for gpu in run.gpus}) or 1
    cores = int(cores_use(run).allocated or 0)
    tasks = max(nodes, min(info.task_count or nodes, cores or nodes))  # steps can overlap on the same cores
    shared = "mps" if "gres/mps" in (info.alloc_tres or "") else "shard"
    return Request(
        nodes=nodes,
        gpus=max(nodes, allocation.shards or allocation.gpus or run.gpu_count),
        gres=shared if allocation.shards else "gpu",
        tasks=tasks,
        cores_per_task=cores // tasks or None,
        memory_bytes=memory_use(run).allocated,
        seconds=time_use(run).allocated,
        partition=info.partition,
        account=info.account,
        qos=None if info.qos == "normal" else info.qos,
        constraint=info.features,
    )
