"""How each plain metric is read from NVML. A new metric needs one line here."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from slurm_gpustats.core.metrics import ENERGY, MEMORY, MEMORY_TOTAL, PEAK_BANDWIDTH, POWER, TEMPERATURE, UTIL
from slurm_gpustats.core.readings import BYTES_PER_MEMORY_MHZ, Fact, Point, Reading, Span, Total
from slurm_gpustats.gpu.device import NOT_SUPPORTED, GpuError, Probe, Read, first_supported
from slurm_gpustats.gpu.nvml_calls import NOTHING_NEW, call, field, memory
from slurm_gpustats.gpu.ring import Ring, Samples

_SM_CLOCK, _MEMORY_CLOCK, _VIDEO_CLOCK = 1, 2, 3
_SAMPLE = struct.Struct("QI")  # nvmlSample_t; the binding's attribute access costs five times as much
# The field, the violation policy and the reason bits. Fields 251 to 273 were renumbered between drivers: avoid them.
_SLOWDOWNS = {
    "throttle_power_percent": (74, 0, 0x4),
    "throttle_thermal_percent": (75, 1, 0x20 | 0x40),
    "throttle_sync_boost_percent": (76, 2, 0x10),
    "throttle_board_limit_percent": (77, 3, None),
    "throttle_low_utilization_percent": (78, 4, 0x1),
    "throttle_reliability_percent": (79, 5, None),
}
_HARDWARE_SLOWDOWN = 0x8 | 0x80
_TIMING_SLACK = 1.05  # our clock and the driver's are read a moment apart

Getter = Callable[[], float]


def _probe(kind: type[Point] | type[Total] | type[Fact], key: str, *getters: Getter) -> Probe:
    def way(getter: Getter) -> Read:
        return lambda now: [kind(key, getter())]

    return Probe((key,), first_supported(*map(way, getters)), "once" if kind is Fact else "tick")


def facts(handle: Any, card: Any, memory_share: float | None) -> list[Probe]:
    def bandwidth(now: float) -> list[Reading]:
        if memory_share is None:
            raise GpuError("no_permission", "the slice's share of the card's memory is not known")
        per_mhz = 1e6 * call("DeviceGetMemoryBusWidth", card) / 8 * 2 * memory_share
        peak = per_mhz * call("DeviceGetMaxClockInfo", card, _MEMORY_CLOCK)
        return [Fact(BYTES_PER_MEMORY_MHZ, per_mhz), Fact(PEAK_BANDWIDTH, peak)]

    return [
        _probe(Fact, MEMORY_TOTAL, lambda: memory(handle).total),
        _probe(Fact, "power_limit_watts", lambda: call("DeviceGetEnforcedPowerLimit", card) / 1000),
        _probe(Fact, "max_sm_clock_mhz", partial(call, "DeviceGetMaxClockInfo", card, _SM_CLOCK)),
        _probe(Fact, "application_sm_clock_mhz", partial(call, "DeviceGetApplicationsClock", card, _SM_CLOCK)),
        _probe(Fact, "application_memory_clock_mhz", partial(call, "DeviceGetApplicationsClock", card, _MEMORY_CLOCK)),
        Probe((PEAK_BANDWIDTH,), bandwidth, "once"),
    ]


def activity(handle: Any) -> list[Probe]:
    return [
        _ring_probe(handle, UTIL, 1, lambda: call("DeviceGetUtilizationRates", handle).gpu),
        _ring_probe(handle, "memory_activity_percent", 2, lambda: call("DeviceGetUtilizationRates", handle).memory),
        _probe(Point, "encoder_util_percent", lambda: call("DeviceGetEncoderUtilization", handle)[0]),
        _probe(Point, "decoder_util_percent", lambda: call("DeviceGetDecoderUtilization", handle)[0]),
    ]


def not_on_slices() -> list[Probe]:
    def refuse(now: float) -> list[Reading]:
        raise GpuError(NOT_SUPPORTED, "NVML does not report it for a MIG slice")

    return [Probe(("memory_activity_percent", "encoder_util_percent", "decoder_util_percent"), refuse, "once")]


def memory_used(handle: Any) -> Probe:
    return _probe(Point, MEMORY, lambda: memory(handle).used)


def card_state(card: Any) -> list[Probe]:
    return [
        # Energy comes before power, which then only fills in what the counter has not covered.
        _probe(Total, ENERGY, lambda: call("DeviceGetTotalEnergyConsumption", card) / 1000),
        _probe(Point, POWER, lambda: call("DeviceGetPowerUsage", card) / 1000),
        _probe(
            Point,
            TEMPERATURE,
            partial(call, "DeviceGetTemperatureV", card, 0),
            partial(call, "DeviceGetTemperature", card, 0),
        ),
        _probe(Point, "memory_temperature_celsius", partial(_memory_temperature, card)),
        _probe(Point, "sm_clock_mhz", partial(call, "DeviceGetClockInfo", card, _SM_CLOCK)),
        _probe(Point, "memory_clock_mhz", partial(call, "DeviceGetClockInfo", card, _MEMORY_CLOCK)),
        _probe(Point, "video_clock_mhz", partial(call, "DeviceGetClockInfo", card, _VIDEO_CLOCK)),
    ]


def errors_and_slowdowns(card: Any) -> list[Probe]:
    def ecc(key: str, error_type: int, field_id: int) -> Probe:
        volatile_count = partial(call, "DeviceGetTotalEccErrors", card, error_type, 0)
        return _probe(Total, key, volatile_count, partial(field, card, field_id))

    replays = partial(call, "DeviceGetPcieReplayCounter", card)
    return [
        ecc("ecc_single_bit_count", 0, 3),
        ecc("ecc_double_bit_count", 1, 4),
        _probe(Total, "pcie_replay_count", replays, partial(field, card, 94)),
        _probe(Point, "throttle_hardware_percent", *_reason_getters(card, _HARDWARE_SLOWDOWN)),
        *(_slowdown_probe(card, key, *how) for key, how in _SLOWDOWNS.items()),
    ]


def counter_rate(key: str, getter: Getter, factor: float, highest: float | None = None) -> Read:
    """The rise of a counter per second, times the factor. A counter that fell gives a value that is dropped."""
    before: tuple[float, float] | None = None

    def read(now: float) -> list[Reading]:
        nonlocal before
        value = getter()
        if value >= 2.0**63:
            return [Span(key, now, now, -1.0, "counter")]
        if before is None or now <= before[0]:
            before = (now, value)
            return []
        start, rate = before[0], (value - before[1]) * factor / (now - before[0])
        before = (now, value)
        if highest is not None and highest < rate <= highest * _TIMING_SLACK:
            rate = highest
        return [Span(key, start, now, rate, "counter")]

    return read


def _slowdown_probe(card: Any, key: str, field_id: int, policy: int, bits: int | None) -> Probe:
    percent_per_nanosecond = 100 / 1e9
    counters: list[Getter] = [
        partial(field, card, field_id),
        lambda: call("DeviceGetViolationStatus", card, policy).violationTime,
    ]
    ways = [counter_rate(key, counter, percent_per_nanosecond, highest=100) for counter in counters]
    if bits is not None:
        ways.append(_probe(Point, key, *_reason_getters(card, bits)).read)
    return Probe((key,), first_supported(*ways))


def _reason_getters(card: Any, bits: int) -> list[Getter]:
    def percent(name: str) -> float:
        reasons = call(name, card)
        return -1.0 if reasons >= 2**32 - 1 else 100.0 * bool(reasons & bits)

    return [partial(percent, f"DeviceGetCurrentClocks{word}Reasons") for word in ("Event", "Throttle")]


def _memory_temperature(card: Any) -> float:
    if not (degrees := field(card, 82)):  # cards without the sensor report success and 0
        raise GpuError(NOT_SUPPORTED, "this card has no memory temperature sensor")
    return degrees


def _ring_probe(handle: Any, key: str, sample_type: int, point: Getter) -> Probe:
    def fetch(cursor: int) -> Samples:
        try:
            return list(map(_SAMPLE.unpack_from, call("DeviceGetSamples", handle, sample_type, cursor)[1]))
        except GpuError as error:
            if error.reason.code != NOTHING_NEW:
                raise
            return []

    try:
        fetch(0)
    except GpuError as error:
        if error.permanent:
            return _probe(Point, key, point)._replace(pace="fast")
    return Probe((key,), Ring(key, fetch, point).read)
