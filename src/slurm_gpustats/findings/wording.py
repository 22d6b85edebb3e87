"""What each finding says: the evidence, the fix, and an #SBATCH line where there is one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from slurm_gpustats.gpu.nvidia.xid_catalogue import describe_xid
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.settings import FindingSettings
from slurm_gpustats.model.units import duration, percent, plural, size

Evidence = dict[str, Any]
_FEED = "Feed it faster: more data-loader workers, larger batches, data on local disk."
_MOST_NAMED = 4
_LOADED_BYTES = 2**30
_NEARLY_ALL_PERCENT = 90


class _Words(NamedTuple):
    message: str
    fix: str
    sbatch: str | None = None


def worded(finding: Finding, settings: FindingSettings) -> Finding:
    """Returns the finding with its message and fix filled in, and the site's own advice and link added."""
    words = _WORDS[finding.code](finding.evidence)
    return finding._replace(
        message=words.message + _where(finding),
        fix=" ".join(filter(None, (words.fix, settings.text.get(finding.code)))),
        sbatch=words.sbatch and f"#SBATCH {words.sbatch}",
        link=settings.links.get(finding.code),
    )


def _some(names: list[str]) -> str:
    """Lists the first few names, and counts the rest."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _place(seen: Evidence) -> str:
    if "phase" in seen:
        return f'the phase "{seen["phase"]}"'
    label = seen["step"].rpartition(".")[2]
    if not label[0].isdigit():
        return f"the time outside any srun step ({seen['step']})"
    return f"{'steps' if '-' in label else 'step'} {seen['step']} ({seen['step_name']})"


def _where(finding: Finding) -> str:
    """The sentence that names the step or the phase."""
    share = finding.evidence.get("place_percent")
    if share is None or finding.code == "spare_gpus":
        return ""
    how_much = "That" if share >= _NEARLY_ALL_PERCENT else f"Of the hours lost, {percent(share)}"
    return f" {how_much} was in {_place(finding.evidence)}."


def _never_used(seen: Evidence) -> _Words:
    if seen["held_bytes"] >= _LOADED_BYTES:
        which = "its GPU" if seen["gpus"] == 1 else f"all {seen['gpus']} GPUs"
        return _Words(
            f"The job loaded up to {size(seen['held_bytes'])}, but left {which} idle for {duration(seen['seconds'])}.",
            "If it waits for requests or input, start it when there is work, and end it afterwards.",
        )
    which = "its GPU" if seen["gpus"] == 1 else f"any of its {seen['gpus']} GPUs"
    return _Words(
        f"The job never used {which} in {duration(seen['seconds'])}.",
        "Check that the program is built for CUDA and finds the GPU. If it needs none, remove --gres and --gpus.",
    )


def _unused_gpus(seen: Evidence) -> _Words:
    request = f"--gres=gpu:{seen['used']}" if seen["nodes"] == 1 else f"--gpus={seen['used']}"
    return _Words(
        f"Only {seen['used']} of {seen['gpus']} GPUs worked; {_some(seen['unused_gpus'])} did nothing.",
        "Ask for fewer, or start one process for each GPU (srun, torchrun).",
        request,
    )


def _spare_gpus(seen: Evidence) -> _Words:
    spare, others = seen["spare_gpus"], seen["also_in"]
    also = f" Some sat idle in {_some(others)} too." if others else ""
    return _Words(
        f"In {_place(seen)}, {len(spare)} of {seen['gpus']} GPUs sat idle for {duration(seen['seconds'])}: "
        f"{_some(spare)}.{also}",
        "Spread that work over all the GPUs, or run it as a job of its own that asks for fewer.",
    )


def _slow_start(seen: Evidence) -> _Words:
    return _Words(
        f"Work began only after {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        "Download, unpack and prepare in a job without GPUs, and start this one after it.",
        "--dependency=afterok:PREPARING_JOB",
    )


def _idle_tail(seen: Evidence) -> _Words:
    if seen["running"]:
        return _Words(f"Nothing has run for the last {duration(seen['seconds'])}.", "If the work is done, end the job.")
    return _Words(
        f"Nothing ran for the last {duration(seen['seconds'])}, {percent(seen['percent'])} of the time.",
        "Make the job exit when its GPU work ends, and move later steps to a job without GPUs.",
    )


def _mostly_idle(seen: Evidence) -> _Words:
    return _Words(
        f"The job was idle for {percent(seen['idle_percent'])} of its time, in long gaps between uses.",
        "Run the GPU parts as batch jobs of their own, and release the GPU in between.",
    )


def _stalls(seen: Evidence) -> _Words:
    gaps = (
        [f"{plural(seen['pauses'], 'pause')} of about {duration(seen['mean_pause_seconds'])}"] if seen["pauses"] else []
    )
    gaps += [f"{duration(seen['long_gap_seconds'])} in long gaps"] if seen["long_gap_seconds"] else []
    return _Words(
        f"Work stopped for {percent(seen['percent'])} of the time: {', and '.join(gaps)}.",
        "Load data ahead of need, and write checkpoints less often or in the background.",
    )


def _low_utilization(seen: Evidence) -> _Words:
    if not seen["phases"]:
        return _Words(f"While working, utilisation was only {percent(seen['util_percent'])}.", _FEED)
    phase = seen["phases"][0]
    start, end = phase["from_seconds"], phase["to_seconds"]
    when = f"In the first {duration(end)}" if start < end / 20 else f"From {duration(start)} to {duration(end)} in"
    return _Words(f"{when}, utilisation was only {percent(phase['util_percent'])}.", _FEED)


def _cpu_bound(seen: Evidence) -> _Words:
    return _Words(
        f"Utilisation was {percent(seen['util_percent'])} while the job's {plural(seen['cores'], 'core')} "
        f"ran at {percent(min(100, seen['cpu_percent']))}: the CPUs hold the GPU back.",
        "Ask for more cores in place of --cpus-per-task, and raise the number of data-loader workers to match.",
        f"--cpus-per-gpu={math.ceil(2 * seen['cores'] / seen['gpus_on_node'])}",
    )


def _taking_turns(seen: Evidence) -> _Words:
    return _Words(
        f"The {seen['gpus']} GPUs add up to {percent(seen['sum_percent'])}: they seem to take turns, as the layers of "
        "a split model do.",
        "Keep them all busy with pipeline parallelism (micro-batches), tensor parallelism or FSDP.",
    )


def _imbalance(seen: Evidence) -> _Words:
    return _Words(
        f"The work was uneven: {seen['busiest']} ran at {percent(seen['highest_percent'])} and "
        f"{seen['least_busy']} at {percent(seen['lowest_percent'])}.",
        "Split data and layers evenly, and use one process for each GPU.",
    )


def _busy_but_shallow(seen: Evidence) -> _Words:
    return _Words(
        f"Kernels ran {percent(seen['util_percent'])} of the time, but SM activity was only "
        f"{percent(seen['sm_activity_percent'])}: most of the chip rested.",
        "Use larger batches or fused kernels, or run several tasks on one GPU.",
    )


def _odd_one(seen: Evidence) -> str:
    return f" The odd one out is {seen['odd_one_out']}." if seen["odd_one_out"] else ""


def _waiting_on_peers(seen: Evidence) -> _Words:
    return _Words(
        f"For {percent(seen['percent'])} of their working time the GPUs read as busy at low power, so they may have "
        f"been waiting for each other.{_odd_one(seen)}",
        "Look for a slow rank or a slow network, for example with NCCL_DEBUG=INFO.",
    )


def _possible_hang(seen: Evidence) -> _Words:
    return _Words(
        f"{plural(seen['gpus'], 'GPU')} read as busy at low power for {duration(seen['seconds'])} on end, which may "
        f"be a hang.{_odd_one(seen)}",
        "Check whether the job's output moved. A timeout on collectives ends a hung job.",
    )


def _oversized_gpu(seen: Evidence) -> _Words:
    kind = "MIG slice" if seen["is_slice"] else "card"
    return _Words(
        f"The peak of {size(seen['peak_bytes'])} would fit this cluster's {seen['smaller']} {kind} "
        f"({size(seen['smaller_bytes'])}); the job held {size(seen['total_bytes'])}.",
        "A smaller GPU is often free sooner. `sinfo -o %G` lists the names to ask for.",
        f"--gres=gpu:{seen['smaller']}:1" if seen["is_slice"] and seen["gpus"] == 1 else None,
    )


def _near_memory_limit(seen: Evidence) -> _Words:
    return _Words(
        f"{seen['gpu']} held {size(seen['peak_bytes'])} of its {size(seen['total_bytes'])} while working.",
        "If it runs out, lower the batch size or ask for a larger GPU. Some frameworks reserve it all by design.",
    )


def _throttled(seen: Evidence) -> _Words:
    return _Words(
        f"{seen['gpu']} was slowed by {seen['cause']} for {percent(seen['percent'])} of the time.",
        "This is not your doing. Tell the admins, and do not trust this run's timings.",
    )


def _hardware_fault(seen: Evidence) -> _Words:
    return _Words(
        f"A hardware or driver fault hit {_some(seen['gpus'])}: {_some(seen['causes'])}.",
        "This is not your doing. Tell the admins, check the results, and run the job again.",
    )


def _application_fault(seen: Evidence) -> _Words:
    code = seen["xids"][0]
    xid = describe_xid(code)
    return _Words(f"The program raised Xid {code} on {_some(seen['gpus'])}: {xid.event}.", xid.user_action)


def _rounded_down(share_percent: float) -> float:
    """Rounds as the report's line "Measured" does, so that the two agree."""
    return math.floor(share_percent) if share_percent >= 1 else share_percent


def _incomplete_data(seen: Evidence) -> _Words:
    extent = (
        f"known for only {percent(_rounded_down(100 * seen['coverage']))} of the job"
        if seen["coverage"]
        else "not known"
    )
    why = f": {seen['reason']}" if seen["reason"] else ""
    return _Words(f"Utilisation is {extent}, so the job is not judged{why}.", "")


def _wrong_gpu(seen: Evidence) -> _Words:
    return _Words(
        f"The job's processes ran on {_some(seen['other_gpus'])}, which we did not take for one of its GPUs.",
        "Do not set CUDA_VISIBLE_DEVICES yourself. If you did not, ask an admin to run `sgpu admin doctor`.",
    )


def _restarts(seen: Evidence) -> _Words:
    return _Words(
        f"{plural(seen['restarts'], 'restart')} cut earlier runs short; their work is lost unless it was saved.",
        "Write checkpoints and resume from them. Slurm can warn the job before it is stopped.",
        "--signal=B:USR1@120",
    )


_WORDS: dict[str, Callable[[Evidence], _Words]] = {
    "never_used": _never_used,
    "unused_gpus": _unused_gpus,
    "spare_gpus": _spare_gpus,
    "slow_start": _slow_start,
    "idle_tail": _idle_tail,
    "mostly_idle": _mostly_idle,
    "stalls": _stalls,
    "low_utilization": _low_utilization,
    "cpu_bound": _cpu_bound,
    "taking_turns": _taking_turns,
    "imbalance": _imbalance,
    "busy_but_shallow": _busy_but_shallow,
    "waiting_on_peers": _waiting_on_peers,
    "possible_hang": _possible_hang,
    "oversized_gpu": _oversized_gpu,
    "near_memory_limit": _near_memory_limit,
    "throttled": _throttled,
    "hardware_fault": _hardware_fault,
    "application_fault": _application_fault,
    "incomplete_data": _incomplete_data,
    "wrong_gpu": _wrong_gpu,
    "restarts": _restarts,
}
