"""Compares the sampler's figures with the known load."""

from slurm_gpustats.gpu.nvidia.card_check.raw_answers import polled_watts
from slurm_gpustats.gpu.nvidia.cuda_load import Load
from slurm_gpustats.gpu.nvidia.recorder import Answer
from slurm_gpustats.model.diagnosis import Check, failed, passed, skipped
from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.metrics import ENERGY, MEMORY, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.units import size

REPORT_IT = "Run it again with --record FILE, and send the file and this output to the maintainers."
ENERGY_TOLERANCE = 0.1
_CONTEXT_BYTES = 1.5 * 2**30  # the most that CUDA may take for itself
_ABSENT = (ReasonCode.NOT_SUPPORTED, ReasonCode.NEEDS_DCGM, ReasonCode.SHARED_CARD)
_POLLING_TOLERANCE = 10


def check_figures(gpu: Gpu, load: Load, answers: list[Answer]) -> list[Check]:
    """Checks each of the GPU's figures against the load that was put on it."""
    figures = gpu.figures
    return [
        _utilization(figures, load),
        _memory(figures, load),
        _process(gpu, load),
        _energy(figures, load, polled_watts(answers, load.seconds)),
        _sm_activity(figures, load),
        _doubts(figures),
    ]


def verdict(name: str, holds: bool, message: str, cure: str = REPORT_IT) -> Check:
    """Returns a check that passed if `holds`, and else failed."""
    return passed(name, message) if holds else failed(name, message, cure)


def _unknown(name: str, figures: Figures, key: str) -> Check:
    """The check for an unknown figure: skipped if the card lacks it, and failed if the card should have given it."""
    reason = figures.unavailable.get(key)
    message = f"{key} is unknown: {reason.message if reason else 'there was no reading'}"
    return skipped(name, message) if reason and reason.code in _ABSENT else failed(name, message, REPORT_IT)


def _tolerance(load: Load) -> float:
    """The error allowed, in percentage points: one, plus half a second's worth for the timing of the run's edges."""
    return 1 + 100 * 0.5 / load.seconds


def _utilization(figures: Figures, load: Load) -> Check:
    gauge = figures.gauges.get(UTIL)
    if not gauge or gauge.mean is None or gauge.min is None or gauge.max is None:
        return _unknown("utilization", figures, UTIL)
    tolerance = _tolerance(load) + (
        0 if gauge.source in (ReadingSource.RING, ReadingSource.GPM) else _POLLING_TOLERANCE
    )
    # The load has both rests and steady work, so a card that is stuck near the mean does not pass.
    holds = abs(gauge.mean - load.util_percent) <= tolerance and gauge.min <= 10 and gauge.max >= 90
    message = f"we read {gauge.mean:.1f}% ({gauge.min:.0f} to {gauge.max:.0f}, by {gauge.source})"
    message += f" over {gauge.seconds:.0f} of {load.seconds:.0f} s; kernels ran {load.util_percent:.1f}% of the time"
    return verdict("utilization", holds and gauge.seconds >= 0.9 * load.seconds, message)


def _memory(figures: Figures, load: Load) -> Check:
    gauge = figures.gauges.get(MEMORY)
    if not gauge or gauge.min is None or gauge.max is None:
        return _unknown("memory", figures, MEMORY)
    rise = gauge.max - gauge.min
    message = f"we read a rise of {size(rise)}; the load took {size(load.held_bytes)} and a CUDA context"
    return verdict("memory", _fits(rise, load), message)


def _process(gpu: Gpu, load: Load) -> Check:
    for process in gpu.processes:
        if process.pid == load.pid:
            peak = process.peak_memory_bytes
            return verdict("process", peak is not None and _fits(peak, load), f"we saw the load, with {size(peak)}")
    cure = "A container's pids differ from the driver's: run it outside. " + REPORT_IT
    return failed("process", "we did not see the load's process on the GPU", cure)


def _fits(count: float, load: Load) -> bool:
    return load.held_bytes <= count <= load.held_bytes + _CONTEXT_BYTES


def _energy(figures: Figures, load: Load, watts: float | None) -> Check:
    """Compares our energy with the raw polls of power, since our own mean power may come from the energy counter."""
    joules = figures.numbers.get(ENERGY)
    if joules is None:
        return _unknown("energy", figures, ENERGY)
    if watts is None:
        return skipped("energy", "this card gives no power to hold its energy against")
    expected = watts * load.seconds
    message = f"we read {joules:.0f} J; a polled {watts:.0f} W for {load.seconds:.0f} s is {expected:.0f} J"
    return verdict("energy", abs(joules - expected) <= ENERGY_TOLERANCE * expected, message)


def _sm_activity(figures: Figures, load: Load) -> Check:
    mean = figures.mean(SM_ACTIVITY)
    if mean is None:
        return _unknown("sm_activity", figures, SM_ACTIVITY)
    message = f"we read {mean:.1f}%; the load kept {load.sm_percent:.1f}% of the SMs at work"
    return verdict("sm_activity", abs(mean - load.sm_percent) <= 2 * _tolerance(load), message)


def _doubts(figures: Figures) -> Check:
    if figures.doubts:
        cure = "Either the card misreports or the doubt is false. " + REPORT_IT
        return failed("doubts", "; ".join(f"{doubt.code}: {doubt.message}" for doubt in figures.doubts), cure)
    return passed("doubts", "the sampler doubted none of its sources")
