"""Joins what the nodes recorded of a job id with what Slurm's accounting says of it."""

from slurm_gpustats.accounting.credit import with_times
from slurm_gpustats.accounting.matching import synced_match
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.runs import RecordedRun


def run_id_for(*parts: object) -> str:
    """Derives a run id from the values that identify the run, so that a repeated write names the same run."""
    import hashlib

    return "r" + hashlib.sha256(repr(parts).encode()).hexdigest()[:15]


def reconcile(runs: list[RecordedRun], slurm_runs: list[JobInfo]) -> list[RecordedRun]:
    """Returns the runs of one job id as they should be, given Slurm's runs of it. `runs` must have their node runs.

    Each of Slurm's runs becomes a target: our run with the same start time, or else a new one with the source "slurm",
    which it keeps if no node reported it. Each node run of our other unsynced runs then moves to the target during
    which it happened. That joins runs that the hooks alone had to keep apart, and splits those that they joined
    wrongly. Whatever fits no target is returned as it was. `matching` has a worked example.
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
    unsynced = [run for run in rest if run.info.state is None]
    # Lone Epilogs go last, so that they never take the place of a node's measured record.
    for run in sorted(unsynced, key=lambda run: (run.start is None, run.seen)):
        if left := _move_node_runs(run, targets):
            kept.append(left)
    return kept + targets


def _is_same_run(run: RecordedRun, slurm_run: JobInfo) -> bool:
    """Whether our run already carries this Slurm run's start time, from the hooks or from an earlier sync."""
    return slurm_run.slurm_start is not None and run.info.slurm_start == slurm_run.slurm_start


def _move_node_runs(run: RecordedRun, targets: list[RecordedRun]) -> RecordedRun | None:
    """Moves an unsynced run's node runs and GPUs into the targets that they match, changing `targets` in place.

    Returns the run with the node runs that matched none, or None if all moved. In that case the first target that had
    no record of ours before takes over the run's id.
    """
    left: list[NodeRun] = []
    first_filled = None
    for node_run in run.node_runs:
        match = synced_match(node_run, [target for target in targets if target.info.uid in (run.info.uid, None)])
        if not match:
            left.append(node_run)
            continue
        position = targets.index(match[0])
        target = targets[position]
        if all(other.is_history for other in target.node_runs):  # it is empty, or has only history, which ours replaces
            target = target._replace(source=run.source, info=run.info.updated_by(target.info), node_runs=[], gpus=[])
            first_filled = position if first_filled is None else first_filled
        if all(other.node != node_run.node for other in target.node_runs):  # else it is a repeated Epilog
            gpus = [gpu for gpu in run.gpus if gpu.node == node_run.node]
            target = target._replace(node_runs=[*target.node_runs, node_run], gpus=target.gpus + gpus)
        targets[position] = with_times(target)
    if left:
        nodes = {node_run.node for node_run in left}
        return with_times(run._replace(node_runs=left, gpus=[gpu for gpu in run.gpus if gpu.node in nodes]))
    if first_filled is not None:  # users may have noted the run id
        targets[first_filled] = targets[first_filled]._replace(run_id=run.run_id)
    return None
