"""Joins what the nodes recorded of a job id with what Slurm's accounting says of it."""

from slurm_gpustats.accounting.credit import with_times
from slurm_gpustats.accounting.matching import synced_match
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.runs import RecordedRun


def run_id_for(*parts: object) -> str:
    """The same parts give the same id, so a repeated write names the same run."""
    import hashlib

    return "r" + hashlib.sha256(repr(parts).encode()).hexdigest()[:15]


def reconcile(runs: list[RecordedRun], slurm_runs: list[JobInfo]) -> list[RecordedRun]:
    """Takes the runs of one job id, with their stays. Each stay moves to Slurm's run in which it happened.

    That joins runs that the hooks alone had to keep apart, and splits those that they joined wrongly. A run of Slurm's
    that no node reported comes back with the source "slurm".
    """
    rest, targets = list(runs), []
    for slurm_run in slurm_runs:
        same = next((run for run in rest if _is_same_run(run, slurm_run)), None)
        if same:
            rest.remove(same)
        run = same or RecordedRun(
            run_id_for(slurm_run.cluster, slurm_run.job_id, slurm_run.slurm_start), RunSource.SLURM, slurm_run
        )
        targets.append(with_times(run._replace(info=run.info.updated_by(slurm_run))))
    kept = [run for run in rest if run.info.state is not None]
    for run in sorted((run for run in rest if run.info.state is None), key=lambda run: (run.start is None, run.seen)):
        if left := _move_node_runs(run, targets):
            kept.append(left)
    return kept + targets


def _is_same_run(run: RecordedRun, slurm_run: JobInfo) -> bool:
    return slurm_run.slurm_start is not None and run.info.slurm_start == slurm_run.slurm_start


def _move_node_runs(run: RecordedRun, targets: list[RecordedRun]) -> RecordedRun | None:
    """Returns what is left of the run."""
    left: list[NodeRun] = []
    own_target = None
    for node_run in run.node_runs:
        match = synced_match(node_run, [target for target in targets if target.info.uid in (run.info.uid, None)])
        if not match:
            left.append(node_run)
            continue
        position = targets.index(match[0])
        target = targets[position]
        if all(other.is_history for other in target.node_runs):
            target = target._replace(source=run.source, info=run.info.updated_by(target.info), node_runs=[], gpus=[])
            own_target = position if own_target is None else own_target
        if all(other.node != node_run.node for other in target.node_runs):  # else it is a repeated Epilog
            gpus = [gpu for gpu in run.gpus if gpu.node == node_run.node]
            target = target._replace(node_runs=[*target.node_runs, node_run], gpus=target.gpus + gpus)
        targets[position] = with_times(target)
    if left:
        nodes = {node_run.node for node_run in left}
        return with_times(run._replace(node_runs=left, gpus=[gpu for gpu in run.gpus if gpu.node in nodes]))
    if own_target is not None:  # users may have noted the run id
        targets[own_target] = targets[own_target]._replace(run_id=run.run_id)
    return None
