"""Which run a node's record belongs to. Slurm 22.05 gives the hooks no start time, so there it goes by time."""

from slurm_gpustats.model.enums import Ending
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import NodeRun
from slurm_gpustats.model.runs import RecordedRun

# Clocks differ between nodes, and their hooks run a little apart.
_SKEW_SECONDS = 60.0
_UNSEEN_END_SECONDS = 900.0


def belongs_to(info: JobInfo, node_run: NodeRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """The runs of this job id that the record is part of, the best first. Several are one run that was split."""
    runs = [run for run in runs if None in (info.uid, run.info.uid) or info.uid == run.info.uid]
    if info.slurm_start is not None:
        return [run for run in runs if run.info.slurm_start == info.slurm_start] or synced_match(node_run, runs)
    if synced := synced_match(node_run, runs):
        return synced
    unsynced = [run for run in runs if run.info.slurm_start is None]
    if node_run.start is None:
        return sorted(
            (run for run in unsynced if _ends_with(info, node_run, run)), key=lambda run: _apart(node_run, run)
        )[:1]
    overlapping = [run for run in unsynced if _overlaps(info, node_run, run)]
    anchored = [run for run in overlapping if run.start is not None]
    lone_epilogs = sorted((run for run in overlapping if run.start is None), key=lambda run: _apart(node_run, run))
    return _without_node_clashes(sorted(anchored, key=lambda run: _apart(node_run, run)) + lone_epilogs[:1])


def _nearest_run(node_run: NodeRun, runs: list[RecordedRun]) -> RecordedRun | None:
    """Among runs with Slurm's own times, the one in which the stay happened."""
    moment = node_run.seen if node_run.start is None else node_run.start

    def distance(run: RecordedRun) -> float:
        # Slurm cuts its times down to whole seconds.
        start, end = run.info.slurm_start or 0, run.info.slurm_end
        if node_run.start is None and end is not None:
            return abs(moment - end - 0.5)
        inside = max(start - moment, 0.0 if end is None else moment - end - 1, 0.0)
        return inside + (0.001 if end is not None and moment > end else 0.0)

    best = min(runs, key=distance, default=None)
    limit = _UNSEEN_END_SECONDS if node_run.start is None else _SKEW_SECONDS
    return best if best and distance(best) <= limit else None


def synced_match(node_run: NodeRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """A run that already has this node's record cannot take another from a Prolog: that is the job's next run."""
    synced = [run for run in runs if run.info.state is not None and run.info.slurm_start is not None]
    run = _nearest_run(node_run, synced)
    if run is None or (node_run.start is not None and node_run.node in _measured_nodes(run)):
        return []
    ended_before = run.end is not None and node_run.start is not None and node_run.start > run.end + 2
    return [] if ended_before and (run.node_runs or node_run.seen > (run.end or 0) + _SKEW_SECONDS) else [run]


def _ends_with(info: JobInfo, node_run: NodeRun, run: RecordedRun) -> bool:
    """The Epilog's restart count is one too high when the job is being requeued."""
    if run.start is not None and (info.restart_count or 0) - (run.info.restart_count or 0) not in (0, 1):
        return False
    if run.start is not None and run.start > node_run.seen + _SKEW_SECONDS:
        return False
    seen_to_end = all(other.ending == Ending.EPILOG for other in run.node_runs)
    return run.end is None or abs(node_run.seen - run.end) <= (_SKEW_SECONDS if seen_to_end else _UNSEEN_END_SECONDS)


def _overlaps(info: JobInfo, node_run: NodeRun, run: RecordedRun) -> bool:
    if run.start is None:  # it is known from Epilogs alone
        in_step = (run.info.restart_count or 0) - (info.restart_count or 0) in (0, 1)
        return in_step and node_run.ending is not None and abs(node_run.seen - run.seen) <= _SKEW_SECONDS
    if info.restart_count != run.info.restart_count or node_run.node in _measured_nodes(run) or node_run.start is None:
        return False
    if len(_measured_nodes(run)) >= (info.node_count or 2**31):
        return False
    # A record that is still open is only as recent as its last delivery.
    return node_run.start <= run.seen + _slack(run.end is not None) and run.start <= node_run.seen + _slack(
        bool(node_run.ending)
    )


def _slack(ended: bool) -> float:
    return _SKEW_SECONDS if ended else _UNSEEN_END_SECONDS


def _apart(node_run: NodeRun, run: RecordedRun) -> float:
    return abs(node_run.seen - run.seen) if run.end is not None else max(0.0, (run.start or 0.0) - node_run.seen) + 1.0


def _measured_nodes(run: RecordedRun) -> set[str]:
    return {node_run.node for node_run in run.node_runs if node_run.start is not None and not node_run.is_history}


def _without_node_clashes(runs: list[RecordedRun]) -> list[RecordedRun]:
    kept, nodes = [], set[str]()
    for run in runs:
        if not nodes & _measured_nodes(run):
            kept.append(run)
            nodes |= _measured_nodes(run)
    return kept
