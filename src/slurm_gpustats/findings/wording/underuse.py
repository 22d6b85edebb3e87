"""The words for GPUs that worked, but poorly."""

from slurm_gpustats.findings.wording.phrases import Evidence, Words
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.units import duration, percent, plural, size

_FEED = "Feed it faster: more data-loader workers, larger batches, data on local disk."


def _low_utilization(seen: Evidence) -> Words:
    if not seen["phases"]:
        return Words(f"While working, utilisation was only {percent(seen['util_percent'])}.", _FEED)
    phase = seen["phases"][0]
    start, end = phase["from_seconds"], phase["to_seconds"]
    when = f"In the first {duration(end)}" if start < end / 20 else f"From {duration(start)} to {duration(end)} in"
    return Words(f"{when}, utilisation was only {percent(phase['util_percent'])}.", _FEED)


def _cpu_bound(seen: Evidence) -> Words:
    return Words(
        f"While working, utilisation was {percent(seen['util_percent'])}, and the job's "
        f"{plural(seen['cores'], 'core')} ran at {percent(min(100, seen['cpu_percent']))}: the CPUs hold the GPU back.",
        "Ask for more cores, and raise the number of data-loader workers to match.",
    )


def _taking_turns(seen: Evidence) -> Words:
    return Words(
        f"The {seen['gpus']} GPUs add up to {percent(seen['sum_percent'])}: they seem to take turns, as the layers of "
        "a split model do.",
        "Keep them all busy with pipeline parallelism (micro-batches), tensor parallelism or FSDP.",
    )


def _imbalance(seen: Evidence) -> Words:
    return Words(
        f"The work was uneven: {seen['busiest']} averaged {percent(seen['highest_mean_percent'])} and "
        f"{seen['least_busy']} {percent(seen['lowest_mean_percent'])}.",
        "Split data and layers evenly, and use one process for each GPU.",
    )


def _busy_but_shallow(seen: Evidence) -> Words:
    return Words(
        f"While working, kernels ran {percent(seen['util_percent'])} of the time, but SM activity was only "
        f"{percent(seen['sm_activity_percent'])}: most of the chip rested.",
        "Use larger batches or fused kernels, or run several tasks on one GPU.",
    )


def _odd_one(seen: Evidence) -> str:
    return f" The odd one out is {seen['odd_one_out']}." if seen["odd_one_out"] else ""


def _waiting_on_peers(seen: Evidence) -> Words:
    if "odd_watts" in seen:
        return Words(
            f"{seen['odd_one_out']} drew {seen['odd_watts']:.0f} W and the others {seen['watts']:.0f} W, though they "
            "read as busy: it may be a straggler that they wait for.",
            "Even out the work, and look for what that rank alone does, such as logging or checkpoints.",
        )
    return Words(
        f"For {percent(seen['percent'])} of their working time the GPUs read as busy at low power, so they may have "
        f"been waiting for each other.{_odd_one(seen)}",
        f"Look for a slow rank or a slow network, for example with {words_of(seen['vendor']).network_debugging}.",
    )


def _possible_hang(seen: Evidence) -> Words:
    if "held_bytes" in seen:
        return Words(
            f"Nothing ran for the last {duration(seen['seconds'])}, yet the job held {size(seen['held_bytes'])} of GPU "
            f"memory until it was ended: it may have hung.{_odd_one(seen)}",
            "Read the end of its output, and look for a deadlock or a dead rank. More time is unlikely to help.",
        )
    return Words(
        f"{plural(seen['gpus'], 'GPU')} read as busy at low power for {duration(seen['seconds'])} on end, which may "
        f"be a hang.{_odd_one(seen)}",
        "Check whether the job's output moved. A timeout on collectives ends a hung job.",
    )


WORDS = {
    "low_utilization": _low_utilization,
    "cpu_bound": _cpu_bound,
    "taking_turns": _taking_turns,
    "imbalance": _imbalance,
    "busy_but_shallow": _busy_but_shallow,
    "waiting_on_peers": _waiting_on_peers,
    "possible_hang": _possible_hang,
}
