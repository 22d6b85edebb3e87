"""Decides which stored run of a job id a node's record joins when it is delivered.

Slurm decides which runs exist, but records usually arrive before sync has asked it. So a record joins a "synced" run,
one that has Slurm's own times, if `attachment` finds one that fits. Otherwise it joins or starts an unsynced run, by
user, restart count and time. That is only a guess: `reconcile` attaches every record anew once Slurm has been asked.

For example, job 7 has the nodes n1 and n2 on Slurm 22.05, and is requeued once. Its records arrive in this order:

    node  restarts  start     end       run  why
    n1    0         10:00:01  running   A    The job id has no run yet.
    n2    0         10:00:02  running   A    A has the same restart count, lacks n2, and overlaps in time.
    n1    0         10:00:01  10:10:01  A    A later version of a stored record remains in its run.
    n2    0         10:00:02  10:10:02  A    The same. Both nodes have now ended, and so has A.
    n1    1         10:12:31  10:30:01  B    A has another restart count, and already has a record from n1.
    n2    1         unknown   10:32:00  C    A lone Epilog, and a slow one: B ended more than 60 s before it.

Sync then learns of two runs from Slurm: 10:00:00 to 10:10:00, REQUEUED, and 10:12:30 to 10:30:00, COMPLETED. Both of
A's records started during the first, and B's during the second. C's lone Epilog goes to the second too, whose end is
the nearest. So A and B keep their run ids and get Slurm's times and states, B gains n2, and C's id names B from then
on. tests/accounting/test_matching_example.py runs this example.
"""

from slurm_gpustats.accounting.attachment import misfits, slurm_runs
from slurm_gpustats.model.enums import Ending
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.runs import RecordedRun

# Clocks differ between nodes, and their hooks run a little apart.
_SKEW_SECONDS = 60.0
# The wider margin for when an end is not known exactly: the record is still open, or an Epilog is missing or alone.
_UNSEEN_END_SECONDS = 900.0


def belongs_to(info: JobInfo, node_run: NodeRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """Returns the stored runs of this job id that a record is part of, the best match first.

    An empty list means that the record starts a new run. Several mean that it shows them to be pieces of one run, which
    the caller merges. Slurm's start time is tried first, then synced runs, then unsynced ones.
    """
    same_user = [run for run in runs if None in (info.uid, run.info.uid) or info.uid == run.info.uid]
    if info.slurm_start is not None:
        same_start = [run for run in same_user if run.info.slurm_start == info.slurm_start]
        return same_start or _synced_match(node_run, info.uid, runs)
    if synced := _synced_match(node_run, info.uid, runs):
        return synced
    unsynced = [run for run in same_user if run.info.slurm_start is None]
    if node_run.start is None:
        ending_together = [run for run in unsynced if _ends_with(info, node_run, run)]
        return _nearest_first(node_run, ending_together)[:1]
    overlapping = [run for run in unsynced if _overlaps(info, node_run, run)]
    with_start = _nearest_first(node_run, [run for run in overlapping if run.start is not None])
    lone_epilogs = _nearest_first(node_run, [run for run in overlapping if run.start is None])
    return _without_node_clashes(with_start + lone_epilogs[:1])


def _synced_match(node_run: NodeRun, uid: int | None, runs: list[RecordedRun]) -> list[RecordedRun]:
    """Returns a list of the one synced run that the node run fits best, or an empty list.

    It is empty too if the node run may be of a later run, which sync has not yet seen.
    """
    synced = {run.info.slurm_start: run for run in runs if run.info.state is not None}
    known = slurm_runs([run.info for run in synced.values()])
    for misfit, position in misfits(node_run, uid, known)[:1]:
        run = synced[known[position].start]
        if node_run.start is None:
            return [run] if misfit.seconds_apart <= _UNSEEN_END_SECONDS else []
        if misfit.disagreements <= 1 and node_run.node not in _measured_nodes(run):  # a run has one Prolog on a node
            return [run]
    return []


def _ends_with(info: JobInfo, node_run: NodeRun, run: RecordedRun) -> bool:
    """Whether a lone Epilog can be the end of this unsynced run.

    The run must have started by then, and either still be open or have ended at about that time. The restart counts may
    differ by one, since the Epilog's is one too high when the job is being requeued.
    """
    if run.start is not None and (info.restart_count or 0) - (run.info.restart_count or 0) not in (0, 1):
        return False
    if run.start is not None and run.start > node_run.seen + _SKEW_SECONDS:
        return False
    seen_to_end = all(other.ending == Ending.EPILOG for other in run.node_runs)
    return run.end is None or abs(node_run.seen - run.end) <= (_SKEW_SECONDS if seen_to_end else _UNSEEN_END_SECONDS)


def _overlaps(info: JobInfo, node_run: NodeRun, run: RecordedRun) -> bool:
    """Whether a record with a start can be another node's part of this unsynced run.

    The run must have the same restart count, lack this node, have room for one more, and overlap the record in time. A
    run that is known from lone Epilogs alone must instead have ended together with the record.
    """
    if run.start is None:  # an Epilog's restart count can be one too high
        in_step = (run.info.restart_count or 0) - (info.restart_count or 0) in (0, 1)
        return in_step and node_run.ending is not None and abs(node_run.seen - run.seen) <= _SKEW_SECONDS
    if info.restart_count != run.info.restart_count or node_run.node in _measured_nodes(run) or node_run.start is None:
        return False
    if info.node_count and len(_measured_nodes(run)) >= info.node_count:
        return False
    run_until = run.seen + _slack(ended=run.end is not None)
    node_run_until = node_run.seen + _slack(ended=bool(node_run.ending))
    return node_run.start <= run_until and run.start <= node_run_until


def _slack(ended: bool) -> float:
    """How far a run may reach past the time it was last seen. An open one is only as recent as its last delivery."""
    return _SKEW_SECONDS if ended else _UNSEEN_END_SECONDS


def _nearest_first(node_run: NodeRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """Sorts unsynced runs by how well their times fit the node run."""

    def seconds_apart(run: RecordedRun) -> float:
        if run.end is not None:
            return abs(node_run.seen - run.seen)
        # An open run fits any time after its start, though less well than a run that ended in the same second.
        return max(0.0, (run.start or 0.0) - node_run.seen) + 1.0

    return sorted(runs, key=seconds_apart)


def _measured_nodes(run: RecordedRun) -> set[str]:
    """The nodes on which our Prolog ran for this run. Lone Epilogs and imported history do not count."""
    return {node_run.node for node_run in run.node_runs if node_run.start is not None and not node_run.is_history}


def _without_node_clashes(runs: list[RecordedRun]) -> list[RecordedRun]:
    """Drops each run that shares a measured node with one kept before it, since the two cannot be the same run."""
    kept, nodes = [], set[str]()
    for run in runs:
        if not nodes & _measured_nodes(run):
            kept.append(run)
            nodes |= _measured_nodes(run)
    return kept
