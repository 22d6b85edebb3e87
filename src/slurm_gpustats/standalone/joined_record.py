"""Joins the records of a team's samplers into the node's one."""

from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu, NodeRecord
from slurm_gpustats.node.sampler.unmeasured import unmeasured

_UNSEEN = Reason(ReasonCode.NOT_FOUND, "the step holds this GPU, but it is bound to no task that `sgpu run` started")


def joined(records: list[NodeRecord], gpu_count: int) -> NodeRecord:
    """Each GPU once, in the tasks' order. Any that are missing from `gpu_count` are listed as unmeasured."""
    latest = max(records, key=lambda record: record.node_run.seen)
    by_uuid: dict[object, Gpu] = {}
    for position, gpu in enumerate(gpu for record in records for gpu in record.gpus):
        key = gpu.uuid or position
        by_uuid[key] = max(by_uuid.get(key, gpu), gpu, key=lambda each: each.figures.seconds(UTIL))
    gpus = list(by_uuid.values())
    if len({gpu.slot for gpu in gpus}) < len(gpus):  # each confined task numbers its own from 0
        gpus = [gpu._replace(slot=str(number)) for number, gpu in enumerate(gpus)]
    node = latest.node_run.node
    gpus += [unmeasured(Gpu(node, f"?{number + 1}"), _UNSEEN) for number in range(gpu_count - len(gpus))]
    strays = {uuid for record in records for uuid in record.node_run.stray_gpus} - by_uuid.keys()
    restarts = sum(record.node_run.sampler_restarts for record in records)
    progress = [each for record in records for each in record.node_run.progress]
    node_run = latest.node_run._replace(stray_gpus=sorted(strays), sampler_restarts=restarts, progress=progress)
    return latest._replace(node_run=node_run, gpus=gpus)
