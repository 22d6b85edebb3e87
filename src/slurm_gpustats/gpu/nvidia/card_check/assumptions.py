"""Tests what we assume of drivers, from their raw answers."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import pynvml

from slurm_gpustats.gpu.nvidia.card_check.figures import ENERGY_TOLERANCE, REPORT_IT, verdict
from slurm_gpustats.gpu.nvidia.card_check.raw_answers import RawAnswers, polled_watts
from slurm_gpustats.gpu.nvidia.card_check.raw_reader import VIOLATION_FIELDS
from slurm_gpustats.model.diagnosis import CallCost, Check, passed, skipped, warned

_PROMISED_RING_SECONDS = 10.0
_SLOW_CALL_SECONDS = 0.1
_SLOW_GPM_SECONDS = 0.05  # GPM calls take turns, so those of eight cards add up
_GPM_SAMPLES = ("GpmSampleGet", "GpmMigSampleGet")
_NO_RING = "this GPU gave no ring of utilisation samples"
_SLICE_ANSWERS = {
    pynvml.NVML_SUCCESS: "success",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "NOT_SUPPORTED",
    pynvml.NVML_ERROR_INVALID_ARGUMENT: "INVALID_ARGUMENT",
    pynvml.NVML_ERROR_NO_PERMISSION: "NO_PERMISSION",
}


def call_costs(durations: dict[str, list[float]]) -> list[CallCost]:
    costs = [CallCost(f"nvml{name}", len(each), median(each), max(each)) for name, each in durations.items()]
    return sorted(costs, key=lambda cost: -cost.median_seconds)


def check_energy_counter(raw: RawAnswers, seconds: float) -> Check:
    counts = [each for each in raw.of_card("DeviceGetTotalEnergyConsumption") if 0 <= each[0] <= seconds]
    polled = polled_watts(raw.answers, seconds)
    if len(counts) < 2 or polled is None:
        return skipped("energy_count", "this card does not give both an energy counter and its power")
    counted = _rate(counts) / 1000
    message = f"the energy counter rose at {counted:.0f} W, and polled power was {polled:.0f} W"
    return verdict("energy_count", abs(counted - polled) <= ENERGY_TOLERANCE * polled, message)


def check_ring_span(raw: RawAnswers) -> Check:
    """Checks that the driver's ring of samples reaches back as far as the sampler counts on."""
    stamps = max((stamps for _, stamps in raw.ring_stamps()), key=len, default=[])
    if len(stamps) < 2:
        return skipped("ring_span", _NO_RING)
    spacing = median(later - earlier for earlier, later in pairwise(stamps)) / 1e6
    span = (stamps[-1] - stamps[0]) / 1e6 + spacing
    message = f"the ring holds {len(stamps)} samples, {spacing * 1000:.0f} ms apart: {span:.1f} s"
    cure = f"We count on {_PROMISED_RING_SECONDS:.0f} s. Keep sampler.interval_seconds under {span / 2:.1f}."
    return verdict("ring_span", span >= _PROMISED_RING_SECONDS, message, cure)


def check_ring_clock(raw: RawAnswers, clocks: dict[str, float]) -> Check:
    """Checks that the ring's timestamps are microseconds.

    `clocks` has the final reading of each clock that they might follow, by name.
    """
    newest: list[tuple[float, float]] = []
    for at, stamps in raw.ring_stamps():
        if not newest or stamps[-1] != newest[-1][1]:
            newest.append((at, stamps[-1]))
    if len(newest) < 3:
        return skipped("ring_clock", _NO_RING)
    # The first fetch can end in an old sample, from before the card went quiet.
    pace = _rate(newest[1:]) / 1e6
    origin = next(
        (name for name, now in clocks.items() if abs(now - newest[-1][1] / 1e6) < 120), "of an unknown origin"
    )
    message = f"the ring's timestamps are {origin}; taken as microseconds, they advance {pace:.2f} s a second"
    return verdict("ring_clock", 0.9 <= pace <= 1.1, message)


def check_call_costs(costs: list[CallCost]) -> Check:
    # A driver can be so slow that no call is made often.
    slowest = max([cost for cost in costs if cost.is_repeated] or costs, key=lambda cost: cost.median_seconds)
    message = f"the slowest call that we repeat is {slowest.function}, at {slowest.median_seconds * 1000:.1f} ms"
    cure = "Slow calls can hold up the job's own: raise sampler.interval_seconds. " + REPORT_IT
    return verdict("call_cost", slowest.median_seconds <= _SLOW_CALL_SECONDS, message, cure)


def check_gpm(raw: RawAnswers, costs: list[CallCost], is_root: bool) -> Iterator[Check]:
    codes = raw.codes(*_GPM_SAMPLES, "GpmMetricsGet")
    works = pynvml.NVML_SUCCESS in raw.codes("GpmMetricsGet")
    why_not = f"GPM gave no metrics (NVML codes {sorted(codes)})" if codes else "this card or driver has no GPM"
    if works:
        seconds = sum(
            cost.median_seconds
            for cost in costs
            if cost.function.removeprefix("nvml") in (*_GPM_SAMPLES, "GpmMetricsGet")
        )
        yield verdict("gpm_cost", seconds <= _SLOW_GPM_SECONDS, f"a GPM reading takes {seconds * 1000:.1f} ms")
    else:
        yield skipped("gpm_cost", why_not)
    if pynvml.NVML_ERROR_NO_PERMISSION in codes | raw.codes("GpmQueryDeviceSupport"):
        cure = "`sgpu run` will lack SM activity for such users. The hooks run as root."
        yield verdict("gpm_rights", False, "the driver refused GPM for want of rights", cure)
    elif works and not is_root:
        yield passed("gpm_rights", "GPM works without root")
    else:
        yield skipped("gpm_rights", "this ran as root; run it as a user to find out" if works else why_not)


def check_violation_unit(raw: RawAnswers) -> Check:
    """Checks that the counters of time slowed count nanoseconds.

    A counter of microseconds cannot rise by more than a million a second, nor one of nanoseconds by more than a
    billion.
    """
    name, power = "throttle_unit", pynvml.NVML_FI_DEV_PERF_POLICY_POWER
    rates = {field: _rate(counts) for field in VIOLATION_FIELDS if len(counts := raw.field(field)) > 1}
    if not rates:
        return skipped(name, "this card has no violation counters")
    field = power if rates.get(power) else max(rates, key=rates.__getitem__)
    rose = f"the violation counter in field {field} rose by {rates[field]:,.0f} a second"
    if rates[field] > 1.1e6:
        fits = rates[field] <= 1.1e9
        return verdict(name, fits, f"{rose}, which {'fits only' if fits else 'is too fast for'} nanoseconds")
    reasons = [bits for _, bits in raw.of_card("DeviceGetCurrentClocksThrottleReasons")]
    capped = sum(bool(bits & pynvml.nvmlClocksThrottleReasonSwPowerCap) for bits in reasons) / max(1, len(reasons))
    if field == power and rates[field] and capped > 0.1:
        return verdict(name, False, f"{rose} with the power cap on {capped:.0%} of the time: too slow for nanoseconds")
    return skipped(name, "the card was not slowed for long enough to show the violation counters' unit")


def check_pcie_width(received: list[int]) -> Check:
    """Finds out whether the PCIe byte counter wraps at 32 bits. Either width passes, provided that it counts."""
    if len(received) < 2:
        return skipped("pcie_width", "this card or driver has no PCIe byte counters")
    if max(received) >= 2**32:
        return passed("pcie_width", "the PCIe byte counter is wider than 32 bits")
    if any(later < earlier for earlier, later in pairwise(received)):
        return passed("pcie_width", "the PCIe byte counter wraps at 32 bits")
    message = f"the PCIe byte counter rose by only {received[-1] - received[0]:,} over 4 GiB of copies"
    return warned("pcie_width", message, f"None is needed, since we do not use this counter. {REPORT_IT}")


def check_slice_errors(codes: dict[str, int]) -> Check:
    """Checks that whole-card calls on a MIG slice give only the return codes that we expect."""
    if not codes:
        return skipped("mig_errors", "this GPU is not a MIG slice")
    said = ", ".join(f"{name} {_SLICE_ANSWERS.get(code, f'error {code}')}" for name, code in codes.items())
    return verdict("mig_errors", set(codes.values()) <= _SLICE_ANSWERS.keys(), f"asked of the slice: {said}")


def check_setup(name: str, where: str, applies: bool, figures: list[Check]) -> Check:
    """Sums up the checks of the figures for a special setup, such as a vGPU or MPS, if the load ran in it."""
    if not applies:
        return skipped(name, f"the load did not run {where}")
    wrong = [check.name for check in figures if check.status == "failed"]
    return verdict(
        name, not wrong, f"{where}, these fail: {', '.join(wrong)}" if wrong else f"our figures hold {where}"
    )


def _rate(counts: list[tuple[float, float]]) -> float:
    """A counter's rise per second, from its (time, value) readings."""
    (start, first), (end, last) = counts[0], counts[-1]
    return (last - first) / (end - start)
