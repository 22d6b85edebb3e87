"""GPUs that wait for each other, and the straggler that they wait for."""

from collections.abc import Callable

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime, Lost, hours_of
from slurm_gpustats.findings.loss_segments import hours_by_segment
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.metrics import POWER, POWER_LIMIT, WAITING
from slurm_gpustats.units import percent

_WAITED = Threshold("waiting_percent", 25.0, "Of the working time, busy at low power.")
_FEWEST_GPUS = 3  # of two, neither is the odd one
_BUSY_PERCENT = 90.0
_STRAGGLER_POWER = 1.3
_ALIKE = 1.15
_SPINNING_POWER_SHARE = 0.25


def name_of(some: list[GpuTime], everyone: list[GpuTime]) -> str | None:
    """Names these GPUs if they stand out from the rest as one GPU, or as one node."""
    if not some or len(some) == len(everyone):
        return None
    if len(some) == 1:
        return some[0].gpu.label
    node = some[0].gpu.node
    is_whole_node = some == [each for each in everyone if each.gpu.node == node]
    return node if is_whole_node and 2 * len(some) <= len(everyone) else None


def far_below_the_rest(used: list[GpuTime], seconds: Callable[[GpuTime], float], share: float) -> list[GpuTime]:
    """The GPUs that have under this share of the median GPU's seconds."""
    median = sorted(map(seconds, used))[len(used) // 2]
    return [each for each in used if seconds(each) < share * median]


def holding_up(used: list[GpuTime]) -> list[GpuTime]:
    """The node, or else the one GPU, that waits far less than the rest."""
    few = far_below_the_rest(used, lambda each: each.number(WAITING), 0.5)
    if not few or name_of(few, used):
        return few
    # Of several that wait equally little, the one that does most work is the likeliest to hold up the rest.
    return [min(few, key=lambda each: (each.number(WAITING), -each.busy, -each.working))]


def odd_one_sentence(seen: Evidence) -> str:
    """Returns the sentence that names the GPU or the node that stands out, if one does."""
    return f" The odd one out is {seen['odd_one_out']}." if seen["odd_one_out"] else ""


def _waiting_on_peers(case: Case) -> Found | None:
    """Finds GPUs that read as busy while they wait."""
    used = case.used
    if len(used) < 2 or not case.worked_enough:
        return None
    limits = {each.gpu.label: each.number(POWER_LIMIT) for each in used}

    def waited_in_segment(part: GpuTime) -> float:
        watts = part.gpu.figures.mean(POWER)
        is_low = watts is not None and 100 * watts < case.settings.low_power_percent * limits[part.gpu.label]
        return part.working if is_low and part.util >= _BUSY_PERCENT else 0.0

    locate, straggler = hours_by_segment(waited_in_segment), _straggler(used) if case.has_unexplained_work else None
    hours, working = hours_of(used, _unclaimed_wait), hours_of(used, lambda each: each.working)
    if not 100 * hours >= _WAITED.of(case.settings) * working > 0:
        return straggler and straggler._replace(locate=locate)
    odd_one = name_of(holding_up(used), used) or (straggler.evidence["odd_one_out"] if straggler else None)
    evidence = {"percent": 100 * hours / working, "odd_one_out": odd_one, "vendor": used[0].gpu.vendor}
    return Found("note", evidence, used, lambda each: Lost(working=_unclaimed_wait(each)), locate)


def _unclaimed_wait(gpu_time: GpuTime) -> float:
    """Its time at low power, less what has been put down to a hang."""
    return max(0.0, min(gpu_time.number(WAITING), gpu_time.working) - gpu_time.wasted)


def _straggler(used: list[GpuTime]) -> Found | None:
    """Waits that are shorter than a poll show only in the means: the GPU that never waits draws more than its peers."""
    if len(used) < _FEWEST_GPUS or not _are_comparable(used):
        return None
    lowest = min(map(_watts, used))
    waiting = [each for each in used if _watts(each) <= _ALIKE * lowest]
    ahead = [each for each in used if each not in waiting]
    watts = sum(map(_watts, waiting)) / len(waiting)
    odd_one = name_of(ahead, used)
    if not odd_one or min(map(_watts, ahead)) < _STRAGGLER_POWER * watts:
        return None
    if any(each.util < _BUSY_PERCENT for each in waiting):
        return None
    odd_watts = sum(map(_watts, ahead)) / len(ahead)
    hours = hours_of(waiting, lambda each: _waited(each, odd_watts))
    evidence = {"percent": 100 * hours / hours_of(used, lambda each: each.working), "odd_one_out": odd_one}
    powers = {"watts": watts, "odd_watts": odd_watts}
    return Found("warning", evidence | powers, waiting, lambda each: Lost(working=_waited(each, odd_watts)))


def _are_comparable(used: list[GpuTime]) -> bool:
    """Whether they are whole cards of one model and power limit, which worked for about as long."""
    kinds = {(each.gpu.model, each.number(POWER_LIMIT)) for each in used}
    working = [each.working for each in used]
    have_power = all(each.gpu.mode == GpuMode.FULL and _watts(each) for each in used)
    return have_power and len(kinds) == 1 and 0 < max(working) <= _ALIKE * min(working)


def _watts(gpu_time: GpuTime) -> float:
    return gpu_time.gpu.figures.mean(POWER) or 0.0


def _waited(gpu_time: GpuTime, working_watts: float) -> float:
    """Estimates the seconds from where its mean power lies between that of work and its lowest reading."""
    lowest = gpu_time.gpu.figures.gauges[POWER].min or 0.0
    waiting_watts = min(lowest, _SPINNING_POWER_SHARE * gpu_time.number(POWER_LIMIT))
    return gpu_time.working * (working_watts - _watts(gpu_time)) / (working_watts - waiting_watts)


def _waiting_on_peers_words(seen: Evidence) -> Words:
    if "odd_watts" in seen:
        return Words(
            f"{seen['odd_one_out']} drew {seen['odd_watts']:.0f} W and the others {seen['watts']:.0f} W, though they "
            "read as busy: it may be a straggler that they wait for.",
            "Even out the work, and look for what that rank alone does, such as logging or checkpoints.",
        )
    return Words(
        f"For {percent(seen['percent'])} of their working time the GPUs read as busy at low power, so they may have "
        f"been waiting for each other.{odd_one_sentence(seen)}",
        f"Look for a slow rank or a slow network, for example with {words_of(seen['vendor']).network_debugging}.",
    )


WAITING_ON_PEERS = Definition(
    "waiting_on_peers", "GPUs wait for each other", _waiting_on_peers, _waiting_on_peers_words,
    means="Several GPUs read 90% or more at under {low_power_percent} of their power limit, for {waiting_percent} of "
    "their working time. Or three or more alike cards read as busy, and one GPU or node draws 1.3 times the power of "
    "the rest: a straggler.",
    is_not="Certain: very light kernels look the same.", user_action="Look for a slow rank or a slow network.",
    loss=LossKind.UNDERUSE, at_stake="That time; for a straggler, as estimated from the power",
    thresholds=(_WAITED,), hidden_by=("mostly_idle", "taking_turns"),
)  # fmt: skip
