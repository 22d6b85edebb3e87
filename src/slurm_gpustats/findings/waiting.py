"""GPUs that wait for each other, and the straggler that they wait for."""

from collections.abc import Callable

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, LossKind, Threshold, Words
from slurm_gpustats.findings.gpu_time import GpuTime, Lost, gpu_time_of, hours_of
from slurm_gpustats.findings.loss_segments import hours_by_segment
from slurm_gpustats.findings.witnesses import (
    SPINNING_POWER_SHARE,
    by_step,
    draws_like_a_spin,
    host_shows,
    spin_of,
    witness_sentence,
    witnesses,
)
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.metrics import POWER, POWER_LIMIT, WAITING
from slurm_gpustats.model.runs import Run
from slurm_gpustats.stats.activity import BUSY_PERCENT
from slurm_gpustats.units import percent

_WAITED = Threshold("waiting_percent", 25.0, "Of the working time, busy at low power.")
_FEWEST_GPUS = 3  # of two, neither is the odd one
_STRAGGLER_POWER = 1.3
_ALIKE = 1.15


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


def _waiting_on_peers(case: Case) -> Found | None:
    """Finds GPUs that read as busy while they wait."""
    steps = [group for group in by_step(case.run, case.used) if len(group) > 1]
    used = [each for group in steps for each in group]
    if not used or not case.worked_enough:
        return None
    limits = {each.gpu.label: each.number(POWER_LIMIT) for each in used}

    def waited_in_segment(part: GpuTime) -> float:
        watts = part.gpu.figures.mean(POWER)
        is_low = watts is not None and 100 * watts < case.settings.low_power_percent * limits[part.gpu.label]
        return part.working if is_low and part.util >= BUSY_PERCENT else 0.0

    stragglers = (_straggler(case.run, group) for group in steps if case.has_unexplained_work)
    locate, straggler = hours_by_segment(waited_in_segment), next(filter(None, stragglers), None)
    hours, working = hours_of(used, _unclaimed_wait), hours_of(used, lambda each: each.working)
    if not 100 * hours >= _WAITED.of(case.settings) * working > 0:
        return straggler and straggler._replace(locate=locate)
    slow = [each for group in steps for each in holding_up(group)]
    waited = [each for each in used if _unclaimed_wait(each) and each not in slow]
    spins = [(each, spin) for each in waited for spin in [spin_of(each, case.settings)] if not spin.is_work]
    # A light program and a heavy one, side by side in a batch script, look like a GPU and the one that it waits for.
    peers = bool(slow) and (all(draws_like_a_spin(*each) for each in spins) or _ran_in_one_step(case.run, used))
    agree = witnesses(host_shows(waited), peers, [spin for _, spin in spins]) if 2 * len(spins) > len(waited) else []
    odd_one = name_of(slow, used) or (straggler.evidence["odd_one_out"] if straggler else None)
    evidence = {"percent": 100 * hours / working, "odd_one_out": odd_one, "vendor": used[0].gpu.vendor}
    evidence["witnesses"] = agree
    return Found("note", evidence, used, lambda each: Lost(working=_unclaimed_wait(each)), locate, suspected=not agree)


def _unclaimed_wait(gpu_time: GpuTime) -> float:
    """Its time at low power, less what has been put down to a hang."""
    return max(0.0, min(gpu_time.number(WAITING), gpu_time.working) - gpu_time.wasted)


def _straggler(run: Run, used: list[GpuTime]) -> Found | None:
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
    if any(each.util < BUSY_PERCENT for each in waiting):
        return None
    odd_watts = sum(map(_watts, ahead)) / len(ahead)
    hours = hours_of(waiting, lambda each: _waited(each, odd_watts))
    evidence = {"percent": 100 * hours / hours_of(used, lambda each: each.working), "odd_one_out": odd_one}
    # Programs that run side by side in a batch script differ in power too.
    agree = ["peers"] if _ran_in_one_step(run, used) else []
    evidence |= {"watts": watts, "odd_watts": odd_watts, "witnesses": agree}
    severity = "warning" if agree else "note"
    return Found(severity, evidence, waiting, lambda each: Lost(working=_waited(each, odd_watts)), suspected=not agree)


def _ran_in_one_step(run: Run, used: list[GpuTime]) -> bool:
    """Whether the GPUs of one of `by_step`'s groups did most of their work under srun."""
    labels = {each.gpu.label for each in used}
    busy = sum(gpu_time_of(gpu).busy for step in run.steps[1:] for gpu in step.gpus if gpu.label in labels)
    return 2 * busy > sum(each.busy for each in used)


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
    waiting_watts = min(lowest, SPINNING_POWER_SHARE * gpu_time.number(POWER_LIMIT))
    return gpu_time.working * (working_watts - _watts(gpu_time)) / (working_watts - waiting_watts)


def _waiting_on_peers_words(seen: Evidence) -> Words:
    if "odd_watts" in seen:
        return Words(
            f"{seen['odd_one_out']} drew {seen['odd_watts']:.0f} W and the others {seen['watts']:.0f} W, though they "
            f"read as busy: it may be a straggler that they wait for.{witness_sentence(seen)}",
            "Even out the work, and look for what that rank alone does, such as logging or checkpoints.",
        )
    slow = f" {seen['odd_one_out']} waited least, and may hold up the rest." if seen["odd_one_out"] else ""
    return Words(
        f"For {percent(seen['percent'])} of their working time the GPUs read as busy at low power, so they may have "
        f"been waiting for each other.{slow}{witness_sentence(seen)}",
        f"Look for a slow rank or a slow network, for example with {words_of(seen['vendor']).network_debugging}.",
    )


WAITING_ON_PEERS = Definition(
    "waiting_on_peers", "GPUs wait for each other", _waiting_on_peers, _waiting_on_peers_words,
    means="The GPUs of one step read 90% or more at under {low_power_percent} of their power limit, for "
    "{waiting_percent} of their working time. Or three or more alike cards read as busy, and one GPU or node draws "
    "1.3 times the power of the rest: a straggler.",
    is_not="Certain: very light kernels look the same. Without a second witness, its hours are suspected and not lost.",
    user_action="Look for a slow rank or a slow network.",
    loss=LossKind.UNDERUSE, at_stake="That time; for a straggler, as estimated from the power",
    thresholds=(_WAITED,), hidden_by=("mostly_idle", "taking_turns"),
)  # fmt: skip
