"""Findings about GPUs that worked, but poorly."""

from slurm_gpustats.accounting.underuse import is_underused, underused_seconds
from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime, Lost, are_starved, hours_of
from slurm_gpustats.findings.host_reason import NO_CAUSE, WITH_A_REASON
from slurm_gpustats.findings.loss_segments import hours_by_segment
from slurm_gpustats.findings.low_stretches import hours_in_segment, low_stretches
from slurm_gpustats.units import duration, percent, plural

_BUSY_CORES = Threshold("cpu_bound_percent", 90.0, "Of a node's allocated cores.")
_SHALLOW = Threshold("shallow_sm_percent", 30.0, "SM activity under this is shallow.")
_MORE_CORES = "Ask for more cores, and raise the number of data-loader workers to match."
_FIND_THE_WAIT = "Nearly all of its time goes on something else. Find out what, or try it without a GPU."
_FILL = "Use larger batches or fused kernels, or run several tasks on one GPU."
_BEYOND_HEALTHY = "Those beyond what the work would take at {healthy_utilization_percent}"
_HIDDEN_BY = ("mostly_idle", "taking_turns")


def _mean_while_working(used: list[GpuTime], busy_seconds: list[float]) -> float:
    return min(100.0, 100 * sum(busy_seconds) / (sum(each.working for each in used) or 1))


def _util(used: list[GpuTime]) -> float:
    return _mean_while_working(used, [each.busy for each in used])


def _starved(case: Case) -> Found | None:
    """Finds work that is so sparse that the findings on idle time would take it for none."""
    used, healthy = case.used, case.settings.healthy_utilization_percent
    if not are_starved(case.gpu_times) or max(each.quiet for each in used) < case.settings.min_idle_seconds:
        return None

    def lost(each: GpuTime) -> Lost:
        return each.all_quiet()._replace(working=underused_seconds(each.busy, each.working, healthy))

    util = 100 * sum(each.busy for each in used) / sum(each.measured for each in used)
    return Found("warning", {"util_percent": util, "gpus": len(used)}, used, lost)


def _starved_words(seen: Evidence) -> Words:
    which = "its GPU" if seen["gpus"] == 1 else f"its {seen['gpus']} GPUs"
    return Words(f"The job kept using {which}, but at a mean of only {seen['util_percent']:.1f}%.", _FIND_THE_WAIT)


STARVED = Definition(
    "starved", "Starved of work", _starved, _starved_words,
    means="The GPUs averaged under 2%, yet held memory and kept getting work: rests of 30 s or more make up under half "
    "of the job.",
    is_not="An unused GPU: the program runs, and the policy does not take it for idle.", user_action=_FIND_THE_WAIT,
    loss=LossKind.UNDERUSE, at_stake="Nearly all",
)  # fmt: skip


def _low_overall(case: Case, evidence: Evidence) -> Found | None:
    used, healthy = case.used, case.settings.healthy_utilization_percent
    busy, working = sum(each.busy for each in used), sum(each.working for each in used)
    if not case.has_unexplained_work or not is_underused(busy, working or 1.0, case.settings.low_utilization_percent):
        return None
    seen = {"util_percent": _util(used)} | evidence
    return Found("warning", seen, used, lambda each: Lost(working=underused_seconds(each.busy, each.working, healthy)))


def _cpu_bound(case: Case) -> Found | None:
    """Finds low utilisation beside a node whose cores were nearly all busy."""
    for node_run in case.run.node_runs:
        host = node_run.host
        if host.cores and host.cpu_seconds and host.cpu_measured_seconds:
            busy = 100 * host.cpu_seconds / host.cpu_measured_seconds / host.cores
            if busy >= _BUSY_CORES.of(case.settings):
                gpus = sum(gpu.node == node_run.node for gpu in case.run.gpus)
                return _low_overall(case, {"cpu_percent": busy, "cores": host.cores, "gpus_on_node": gpus})
    return None


def _cpu_bound_words(seen: Evidence) -> Words:
    return Words(
        f"While working, utilisation was {percent(seen['util_percent'])}, and the job's "
        f"{plural(seen['cores'], 'core')} ran at {percent(min(100, seen['cpu_percent']))}: the CPUs hold the GPU back.",
        _MORE_CORES,
    )


CPU_BOUND = Definition(
    "cpu_bound", "Held back by its cores", _cpu_bound, _cpu_bound_words,
    means="Utilisation while working was under {low_utilization_percent}, and a node's cores were "
    "{cpu_bound_percent} busy.",
    is_not="Mended by cores alone, if the program does not use more of them.", user_action=_MORE_CORES,
    loss=LossKind.UNDERUSE, at_stake=_BEYOND_HEALTHY, thresholds=(_BUSY_CORES,), hidden_by=_HIDDEN_BY,
)  # fmt: skip


def _low_utilization(case: Case) -> Found | None:
    return _low_overall(case, {"phases": []}) or _low_in_stretches(case)


def _low_in_stretches(case: Case) -> Found | None:
    run, used, settings = case.run, case.used, case.settings
    # The timelines do not show the video engines, so a low stretch may be one of encoding.
    if not case.has_unexplained_work or any(each.gpu.figures.video_percent >= 1 for each in used):
        return None
    stretches = low_stretches(run, used, settings)
    if not stretches:
        return None
    seconds = sum(each.gpu_hours for each in stretches) / (hours_of(used, lambda _: 1.0) or 1.0)  # the same on each
    return Found(
        "warning",
        {"util_percent": _util(used), "phases": [each._asdict() for each in stretches]},
        used,
        lambda _: Lost(working=seconds),
        lambda segments: [hours_in_segment(stretches, each, run, settings) for each in segments],
    )


def _low_utilization_words(seen: Evidence) -> Words:
    if not seen["phases"]:
        return Words(f"While working, utilisation was only {percent(seen['util_percent'])}.", NO_CAUSE)
    phase = seen["phases"][0]
    start, end = phase["from_seconds"], phase["to_seconds"]
    when = f"In the first {duration(end)}" if start < end / 20 else f"From {duration(start)} to {duration(end)} in"
    return Words(f"{when}, utilisation was only {percent(phase['util_percent'])}.", NO_CAUSE)


LOW_UTILIZATION = Definition(
    "low_utilization", "Low utilisation", _low_utilization, _low_utilization_words,
    means="Utilisation while working was under {low_utilization_percent}, overall or for a stretch of "
    "{min_idle_seconds} and {min_share_percent} of the job.",
    is_not="Idle time, which has findings of its own.", user_action=WITH_A_REASON,
    loss=LossKind.UNDERUSE, at_stake=_BEYOND_HEALTHY, hidden_by=_HIDDEN_BY,
)  # fmt: skip


def _busy_but_shallow(case: Case) -> Found | None:
    """Finds high utilisation with low SM activity: kernels ran, but on little of the chip."""
    used, healthy = case.used, case.settings.healthy_utilization_percent
    if not case.has_unexplained_work or any(each.sm_activity is None or each.works_on_video for each in used):
        return None
    util, activity = _util(used), _mean_while_working(used, list(map(_active_seconds, used)))
    if util < healthy or activity >= _SHALLOW.of(case.settings):
        return None

    def lost_in_segment(part: GpuTime) -> float:
        return 0.0 if part.sm_activity is None else underused_seconds(_active_seconds(part), part.working, healthy)

    return Found(
        "warning",
        {"util_percent": util, "sm_activity_percent": activity},
        used,
        lambda each: Lost(working=underused_seconds(each.working * activity / 100, each.working, healthy)),
        hours_by_segment(lost_in_segment),
    )


def _active_seconds(gpu_time: GpuTime) -> float:
    return (gpu_time.sm_activity or 0.0) / 100 * gpu_time.measured


def _busy_but_shallow_words(seen: Evidence) -> Words:
    return Words(
        f"While working, kernels ran {percent(seen['util_percent'])} of the time, but SM activity was only "
        f"{percent(seen['sm_activity_percent'])}: most of the chip rested.",
        _FILL,
    )


BUSY_BUT_SHALLOW = Definition(
    "busy_but_shallow", "Busy, on little of the chip", _busy_but_shallow, _busy_but_shallow_words,
    means="Utilisation was {healthy_utilization_percent} or more, and SM activity under {shallow_sm_percent}.",
    is_not="Known on cards without profiling counters.", user_action=_FILL,
    loss=LossKind.UNDERUSE, at_stake=_BEYOND_HEALTHY + " SM activity", thresholds=(_SHALLOW,), hidden_by=_HIDDEN_BY,
)  # fmt: skip
