"""Which run a node's record belongs to. Slurm 22.05 gives the hooks no start time, so there it goes by time."""

from slurm_gpustats.core.records import Job, JobInfo, Stay

# Clocks differ between nodes, and their hooks run a little apart.
_SKEW_SECONDS = 60.0
_UNSEEN_END_SECONDS = 900.0


def belongs_to(info: JobInfo, stay: Stay, runs: list[Job]) -> list[Job]:
    """The runs of this job id that the record is part of, the best first. Several are one run that was split."""
    runs = [run for run in runs if None in (info.uid, run.info.uid) or info.uid == run.info.uid]
    if info.slurm_start is not None:
        return [run for run in runs if run.info.slurm_start == info.slurm_start] or synced_match(stay, runs)
    if synced := synced_match(stay, runs):
        return synced
    unsynced = [run for run in runs if run.info.slurm_start is None]
    if stay.start is None:
        return sorted((run for run in unsynced if _ends_with(info, stay, run)), key=lambda run: _apart(stay, run))[:1]
    overlapping = [run for run in unsynced if _overlaps(info, stay, run)]
    anchored = [run for run in overlapping if run.start is not None]
    lone_epilogs = sorted((run for run in overlapping if run.start is None), key=lambda run: _apart(stay, run))
    return _without_node_clashes(sorted(anchored, key=lambda run: _apart(stay, run)) + lone_epilogs[:1])


def _nearest_run(stay: Stay, runs: list[Job]) -> Job | None:
    """Among runs with Slurm's own times, the one in which the stay happened."""
    moment = stay.seen if stay.start is None else stay.start

    def distance(run: Job) -> float:
        # Slurm cuts its times down to whole seconds.
        start, end = run.info.slurm_start or 0, run.info.slurm_end
        if stay.start is None and end is not None:
            return abs(moment - end - 0.5)
        inside = max(start - moment, 0.0 if end is None else moment - end - 1, 0.0)
        return inside + (0.001 if end is not None and moment > end else 0.0)

    best = min(runs, key=distance, default=None)
    limit = _UNSEEN_END_SECONDS if stay.start is None else _SKEW_SECONDS
    return best if best and distance(best) <= limit else None


def synced_match(stay: Stay, runs: list[Job]) -> list[Job]:
    """A run that already has this node's record cannot take another from a Prolog: that is the job's next run."""
    synced = [run for run in runs if run.info.state is not None and run.info.slurm_start is not None]
    run = _nearest_run(stay, synced)
    if run is None or (stay.start is not None and stay.node in _measured_nodes(run)):
        return []
    ended_before = run.end is not None and stay.start is not None and stay.start > run.end + 2
    return [] if ended_before and (run.stays or stay.seen > (run.end or 0) + _SKEW_SECONDS) else [run]


def _ends_with(info: JobInfo, stay: Stay, run: Job) -> bool:
    """The Epilog's restart count is one too high when the job is being requeued."""
    if run.start is not None and (info.restart_count or 0) - (run.info.restart_count or 0) not in (0, 1):
        return False
    if run.start is not None and run.start > stay.seen + _SKEW_SECONDS:
        return False
    seen_to_end = all(other.ending == "epilog" for other in run.stays)
    return run.end is None or abs(stay.seen - run.end) <= (_SKEW_SECONDS if seen_to_end else _UNSEEN_END_SECONDS)


def _overlaps(info: JobInfo, stay: Stay, run: Job) -> bool:
    if run.start is None:  # it is known from Epilogs alone
        in_step = (run.info.restart_count or 0) - (info.restart_count or 0) in (0, 1)
        return in_step and stay.ending is not None and abs(stay.seen - run.seen) <= _SKEW_SECONDS
    if info.restart_count != run.info.restart_count or stay.node in _measured_nodes(run) or stay.start is None:
        return False
    if len(_measured_nodes(run)) >= (info.node_count or 2**31):
        return False
    # A record that is still open is only as recent as its last delivery.
    return stay.start <= run.seen + _slack(run.end is not None) and run.start <= stay.seen + _slack(bool(stay.ending))


def _slack(ended: bool) -> float:
    return _SKEW_SECONDS if ended else _UNSEEN_END_SECONDS


def _apart(stay: Stay, run: Job) -> float:
    return abs(stay.seen - run.seen) if run.end is not None else max(0.0, (run.start or 0.0) - stay.seen) + 1.0


def _measured_nodes(run: Job) -> set[str]:
    return {stay.node for stay in run.stays if stay.start is not None and not stay.is_history}


def _without_node_clashes(runs: list[Job]) -> list[Job]:
    kept, nodes = [], set[str]()
    for run in runs:
        if not nodes & _measured_nodes(run):
            kept.append(run)
            nodes |= _measured_nodes(run)
    return kept
