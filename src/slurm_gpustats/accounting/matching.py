"""Decides which run of a job id a node's record belongs to.

From Slurm 23.02 the hooks are told the job's start time, which identifies the run. Slurm 22.05 does not tell them, so
records are matched by user, restart count and time, and `reconcile` corrects the result once sync has Slurm's own
times. A run that has those is "synced". A "lone Epilog" is the record of a node on which only the Epilog ran: it has
an end but no start.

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
the nearest and is within 15 min. So A and B keep their run ids and get Slurm's times and states, B gains n2, and C is
deleted. tests/accounting/test_matching_example.py runs this example.
"""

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
    the caller merges. Slurm's start time is tried first, then the times of synced runs, then those of unsynced ones.
    """
    runs = [run for run in runs if None in (info.uid, run.info.uid) or info.uid == run.info.uid]
    if info.slurm_start is not None:
        return [run for run in runs if run.info.slurm_start == info.slurm_start] or synced_match(node_run, runs)
    if synced := synced_match(node_run, runs):
        return synced
    unsynced = [run for run in runs if run.info.slurm_start is None]
    if node_run.start is None:
        ending_together = [run for run in unsynced if _ends_with(info, node_run, run)]
        return _nearest_first(node_run, ending_together)[:1]
    overlapping = [run for run in unsynced if _overlaps(info, node_run, run)]
    with_start = _nearest_first(node_run, [run for run in overlapping if run.start is not None])
    lone_epilogs = _nearest_first(node_run, [run for run in overlapping if run.start is None])
    return _without_node_clashes(with_start + lone_epilogs[:1])


def _nearest_run(node_run: NodeRun, runs: list[RecordedRun]) -> RecordedRun | None:
    """Returns the synced run during which the node run happened, or None if none is near enough.

    A node run is placed by its start. A lone Epilog has none, so its time is compared with each run's end.
    """
    moment = node_run.seen if node_run.start is None else node_run.start

    def distance(run: RecordedRun) -> float:
        # Slurm cuts its times down to whole seconds.
        start, end = run.info.slurm_start or 0, run.info.slurm_end
        if node_run.start is None and end is not None:
            return abs(moment - end - 0.5)
        outside = max(start - moment, 0.0 if end is None else moment - end - 1, 0.0)
        # Where one run ends in the second in which the next starts, the next wins.
        tie_break = 0.001 if end is not None and moment > end else 0.0
        return outside + tie_break

    best = min(runs, key=distance, default=None)
    limit = _UNSEEN_END_SECONDS if node_run.start is None else _SKEW_SECONDS
    return best if best and distance(best) <= limit else None


def synced_match(node_run: NodeRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """Returns a list of the one synced run that the node run belongs to, or an empty list.

    The nearest run is refused if the node run looks like the job's next run, which sync has not yet seen.
    """
    synced = [run for run in runs if run.info.state is not None and run.info.slurm_start is not None]
    run = _nearest_run(node_run, synced)
    if run is None:
        return []
    if node_run.start is None:
        return [run]
    if node_run.node in _measured_nodes(run):  # a node runs the Prolog once in each run
        return []
    if run.end is not None and node_run.start > run.end + 2:
        # It started after the run's end. Clock skew explains that only if the run has no record yet, and this one
        # does not go on long after that end.
        is_next_run = bool(run.node_runs) or node_run.seen > run.end + _SKEW_SECONDS
        return [] if is_next_run else [run]
    return [run]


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
