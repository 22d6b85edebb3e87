"""Joins what the nodes recorded of a job id with what Slurm's accounting says of it."""

from slurm_gpustats.analysis.assemble import with_times
from slurm_gpustats.analysis.matching import synced_match
from slurm_gpustats.core.records import Job, JobInfo, Stay


def run_id_for(*parts: object) -> str:
    """The same parts give the same id, so a repeated write names the same run."""
    import hashlib

    return "r" + hashlib.sha256(repr(parts).encode()).hexdigest()[:15]


def reconcile(runs: list[Job], accounts: list[JobInfo]) -> list[Job]:
    """Takes the runs of one job id, with their stays. Each stay moves to Slurm's run in which it happened.

    That joins runs that the hooks alone had to keep apart, and splits those that they joined wrongly. A run of Slurm's
    that no node reported comes back with the source "slurm".
    """
    rest, targets = list(runs), []
    for account in accounts:
        same = next((run for run in rest if _is_same_run(run, account)), None)
        if same:
            rest.remove(same)
        run = same or Job(run_id_for(account.cluster, account.job_id, account.slurm_start), "slurm", account)
        targets.append(with_times(run._replace(info=run.info.updated_by(account))))
    kept = [run for run in rest if run.info.state is not None]
    for run in sorted((run for run in rest if run.info.state is None), key=lambda run: (run.start is None, run.seen)):
        if left := _move_stays(run, targets):
            kept.append(left)
    return kept + targets


def _is_same_run(run: Job, account: JobInfo) -> bool:
    return account.slurm_start is not None and run.info.slurm_start == account.slurm_start


def _move_stays(run: Job, targets: list[Job]) -> Job | None:
    """Returns what is left of the run."""
    left: list[Stay] = []
    own_target = None
    for stay in run.stays:
        match = synced_match(stay, [target for target in targets if target.info.uid in (run.info.uid, None)])
        if not match:
            left.append(stay)
            continue
        position = targets.index(match[0])
        target = targets[position]
        if all(other.is_history for other in target.stays):
            target = target._replace(source=run.source, info=run.info.updated_by(target.info), stays=[], gpus=[])
            own_target = position if own_target is None else own_target
        if all(other.node != stay.node for other in target.stays):  # else it is a repeated Epilog
            gpus = [gpu for gpu in run.gpus if gpu.node == stay.node]
            target = target._replace(stays=[*target.stays, stay], gpus=target.gpus + gpus)
        targets[position] = with_times(target)
    if left:
        nodes = {stay.node for stay in left}
        return with_times(run._replace(stays=left, gpus=[gpu for gpu in run.gpus if gpu.node in nodes]))
    if own_target is not None:  # users may have noted the run id
        targets[own_target] = targets[own_target]._replace(run_id=run.run_id)
    return None
