"""Findings about the time between a GPU's first and last use. No hour goes to two of them."""

from slurm_gpustats.analysis.findings.phases import low_phases
from slurm_gpustats.analysis.findings.worker import Worker
from slurm_gpustats.core.finding import Finding
from slurm_gpustats.core.metrics import SM_ACTIVITY
from slurm_gpustats.core.records import Job
from slurm_gpustats.core.settings import FindingSettings

_TURNS_SUM = (80.0, 120.0)
_FEWEST_STALLS = 5
_WAITING, _LONGEST_WAIT = "low_power_busy_seconds", "longest_low_power_busy_seconds"


def underuse_findings(job: Job, used: list[Worker], settings: FindingSettings) -> list[Finding]:
    if max(worker.working + worker.paused for worker in used) < settings.min_working_seconds:
        return []
    if turns := _taking_turns(used, settings):
        return [turns]
    found = _stalls(job, used, settings)
    if suspicions := _waiting(job, used, settings):
        return found + suspicions
    main = _imbalance(used, settings) or _low(job, used, settings) or _shallow(used, settings)
    return [*found, main] if main else found


def _taking_turns(used: list[Worker], settings: FindingSettings) -> Finding | None:
    utils = [100 * worker.busy / (worker.working + worker.paused or 1) for worker in used]
    if len(used) < 2 or not _TURNS_SUM[0] <= sum(utils) <= _TURNS_SUM[1] or max(utils) > 2 * min(utils):
        return None
    hours = sum(_beyond_healthy(worker, worker.working + worker.paused, settings) for worker in used)
    return Finding("taking_turns", "warning", hours, {"gpus": len(used), "sum_percent": sum(utils)})


def _stalls(job: Job, used: list[Worker], settings: FindingSettings) -> list[Finding]:
    stalled = sum(worker.hours(worker.paused + worker.idle.middle) for worker in used)
    span = stalled + sum(worker.hours(worker.working) for worker in used)
    count = sum(worker.number("short_gap_count") for worker in used) / len(used)
    long_gaps = sum(worker.idle.middle for worker in used) / len(used)
    recurring = count >= _FEWEST_STALLS or long_gaps >= settings.min_idle_seconds
    if not recurring or 100 * stalled < settings.stall_percent * span:
        return []
    mean_pause = sum(worker.paused for worker in used) / len(used) / count if count else None
    evidence = {"percent": 100 * stalled / span, "pauses": round(count), "mean_pause_seconds": mean_pause}
    return [Finding("stalls", "warning", stalled, evidence | {"long_gap_seconds": long_gaps})]


def _waiting(job: Job, used: list[Worker], settings: FindingSettings) -> list[Finding]:
    longest = max(used, key=lambda worker: worker.number(_LONGEST_WAIT))
    # A job that ran like this from end to end and then finished well had light kernels, not a hang.
    finished_so = job.info.state == "COMPLETED" and longest.number(_LONGEST_WAIT) >= 0.9 * longest.working
    hung = [] if finished_so else [worker for worker in used if worker.number(_LONGEST_WAIT) >= settings.hang_seconds]
    waits = [worker.number(_WAITING) for worker in used]
    calmest = used[waits.index(min(waits))]
    odd_one = calmest.gpu.label if min(waits) < sorted(waits)[len(waits) // 2] / 2 else None
    # Where one GPU works on while the rest wait, it is holding them up, and the job is not hung.
    if odd_one and calmest.working >= 0.9 * longest.working and calmest.util >= settings.low_utilization_percent:
        hung = []
    found = []
    if hung:
        hours = sum(worker.hours(worker.number(_LONGEST_WAIT)) for worker in hung)
        evidence = {"seconds": longest.number(_LONGEST_WAIT), "gpus": len(hung), "odd_one_out": odd_one}
        found.append(Finding("possible_hang", "note", hours, evidence))
    hung_labels = {worker.gpu.label for worker in hung}
    rest = sum(w.hours(w.number(_WAITING) - w.number(_LONGEST_WAIT) * (w.gpu.label in hung_labels)) for w in used)
    working = sum(worker.hours(worker.working) for worker in used)
    if len(used) > 1 and 100 * rest >= settings.waiting_percent * working > 0:
        found.append(
            Finding("waiting_on_peers", "note", rest, {"percent": 100 * rest / working, "odd_one_out": odd_one})
        )
    return found


def _imbalance(used: list[Worker], settings: FindingSettings) -> Finding | None:
    least, most = min(used, key=lambda worker: worker.util), max(used, key=lambda worker: worker.util)
    if len(used) < 2 or most.util - least.util < settings.imbalance_points:
        return None
    hours = sum(worker.hours(worker.working) * (1 - worker.util / most.util) for worker in used)
    evidence = {"busiest": most.gpu.label, "highest_percent": most.util}
    return Finding(
        "imbalance", "warning", hours, evidence | {"least_busy": least.gpu.label, "lowest_percent": least.util}
    )


def _low(job: Job, used: list[Worker], settings: FindingSettings) -> Finding | None:
    util = _mean_while_working(used, [worker.busy for worker in used])
    if util < settings.low_utilization_percent:
        hours = sum(_beyond_healthy(worker, worker.working, settings) for worker in used)
        if busiest := _saturated_host(job, settings):
            return Finding("cpu_bound", "warning", hours, {"util_percent": util, **busiest})
        return Finding("low_utilization", "warning", hours, {"util_percent": util, "phases": []})
    phases = low_phases(job, used, settings)
    if not phases:
        return None
    hours = sum(phase.gpu_hours for phase in phases)
    return Finding("low_utilization", "warning", hours, {"util_percent": util, "phases": [p._asdict() for p in phases]})


def _shallow(used: list[Worker], settings: FindingSettings) -> Finding | None:
    means = [worker.gpu.figures.mean(SM_ACTIVITY) for worker in used]
    if None in means:
        return None
    active = [(mean or 0.0) / 100 * worker.measured for worker, mean in zip(used, means, strict=True)]
    util, activity = _mean_while_working(used, [worker.busy for worker in used]), _mean_while_working(used, active)
    if util < settings.healthy_utilization_percent or activity >= settings.shallow_sm_percent:
        return None
    hours = sum(worker.hours(worker.working) for worker in used) * (1 - activity / settings.healthy_utilization_percent)
    return Finding("busy_but_shallow", "warning", hours, {"util_percent": util, "sm_activity_percent": activity})


def _saturated_host(job: Job, settings: FindingSettings) -> dict[str, float] | None:
    for stay in job.stays:
        host = stay.host
        if host.cores and host.cpu_seconds and host.cpu_measured_seconds:
            percent = 100 * host.cpu_seconds / host.cpu_measured_seconds / host.cores
            if percent >= settings.cpu_bound_percent:
                gpus = sum(gpu.node == stay.node for gpu in job.gpus)
                return {"cpu_percent": percent, "cores": host.cores, "gpus_on_node": gpus}
    return None


def _mean_while_working(used: list[Worker], busy_seconds: list[float]) -> float:
    return min(100.0, 100 * sum(busy_seconds) / (sum(worker.working for worker in used) or 1))


def _beyond_healthy(worker: Worker, seconds: float, settings: FindingSettings) -> float:
    """The hours that the same work would not have needed at a healthy utilisation."""
    return worker.hours(max(0.0, seconds - worker.busy * 100 / settings.healthy_utilization_percent))
