"""What each tool calls its columns."""

import re
from typing import NamedTuple

from slurm_gpustats.formats.dcgmi import PROFILING_FIELDS
from slurm_gpustats.model.metrics import (
    DRAM_ACTIVITY,
    ENERGY,
    MEMORY,
    MEMORY_TOTAL,
    POWER,
    SM_ACTIVITY,
    TEMPERATURE,
    UTIL,
)

TIME, DATE, INDEX, UUID, BUS, MODEL = "time", "date", "index", "uuid", "bus", "model"
LABELS = (TIME, DATE, INDEX, UUID, BUS, MODEL)
FREE, RESERVED = "memory_free", "memory_reserved"
MIB = 2.0**20


class Column(NamedTuple):
    key: str
    """A metric's key, or one of LABELS, FREE and RESERVED."""
    factor: float = 1.0
    """The multiplier from the tool's usual unit to the metric's."""
    rank: int = 0
    """Of several columns for one metric, the one with the lowest rank that has a value is used."""
    whole: bool = False
    """The tool prints whole numbers, so 1.410 is a spreadsheet's 1410."""


def _megahertz(*names: str) -> dict[str, Column]:
    key = {"sm": "sm", "mem": "memory", "memory": "memory", "video": "video"}
    return {
        f"clocks.{p}{name}": Column(f"{key[name]}_clock_mhz", whole=True) for name in names for p in ("", "current.")
    }


def _reasons(**keys: str) -> dict[str, Column]:
    return {
        f"clocks_{word}_reasons.{reason}": Column(f"throttle_{cause}_percent", 100)
        for word in ("throttle", "event")
        for reason, cause in keys.items()
    }


QUERY_COLUMNS = {
    "timestamp": Column(TIME),
    "index": Column(INDEX),
    "uuid": Column(UUID),
    "gpu_uuid": Column(UUID),
    "pci.bus_id": Column(BUS),
    "gpu_bus_id": Column(BUS),
    "name": Column(MODEL),
    "gpu_name": Column(MODEL),
    "utilization.gpu": Column(UTIL),
    "utilization.memory": Column("memory_activity_percent"),
    "utilization.encoder": Column("encoder_util_percent"),
    "utilization.decoder": Column("decoder_util_percent"),
    "memory.used": Column(MEMORY, MIB, whole=True),
    "memory.total": Column(MEMORY_TOTAL, MIB, whole=True),
    "memory.free": Column(FREE, MIB, whole=True),
    "memory.reserved": Column(RESERVED, MIB, whole=True),
    "power.draw": Column(POWER),
    "power.draw.average": Column(POWER, rank=1),
    "power.draw.instant": Column(POWER, rank=2),
    "enforced.power.limit": Column("power_limit_watts"),
    "power.limit": Column("power_limit_watts", rank=1),
    "temperature.gpu": Column(TEMPERATURE),
    "temperature.memory": Column("memory_temperature_celsius"),
    **_megahertz("sm", "mem", "memory", "video"),
    "clocks.max.sm": Column("max_sm_clock_mhz", whole=True),
    "clocks.applications.graphics": Column("application_sm_clock_mhz", whole=True),
    "clocks.applications.memory": Column("application_memory_clock_mhz", whole=True),
    "ecc.errors.corrected.volatile.total": Column("ecc_single_bit_count", whole=True),
    "ecc.errors.uncorrected.volatile.total": Column("ecc_double_bit_count", whole=True),
    **_reasons(sw_power_cap="power", sw_thermal_slowdown="thermal", hw_slowdown="hardware", sync_boost="sync_boost"),
}

# nvidia-smi dmon's "sm" is plain utilisation, not SM activity.
DMON_COLUMNS = {
    "date": Column(DATE),
    "time": Column(TIME),
    "gpu": Column(INDEX),
    "sm": Column(UTIL),
    "pwr": Column(POWER),
    "gtemp": Column(TEMPERATURE),
    "temp": Column(TEMPERATURE),
    "mtemp": Column("memory_temperature_celsius"),
    "mem": Column("memory_activity_percent"),
    "fb": Column(MEMORY, MIB),
    "pviol": Column("throttle_power_percent"),
    "enc": Column("encoder_util_percent"),
    "dec": Column("decoder_util_percent"),
    "mclk": Column("memory_clock_mhz"),
    "pclk": Column("sm_clock_mhz"),
    "tviol": Column("throttle_thermal_percent", 100),
    **{f"{way}pci": Column(f"pcie_{way}_bytes_per_second", MIB) for way in ("rx", "tx")},
    "sbecc": Column("ecc_single_bit_count"),
    "dbecc": Column("ecc_double_bit_count"),
    "pci": Column("pcie_replay_count"),
    "gract": Column("graphics_activity_percent"),
    "smutil": Column(SM_ACTIVITY),
    "smocc": Column("sm_occupancy_percent"),
    "mmaact": Column("tensor_activity_percent"),
    "dram": Column(DRAM_ACTIVITY),
    **{f"fp{bits}": Column(f"fp{bits}_activity_percent") for bits in (16, 32, 64)},
}

DCGM_COLUMNS = {
    **{name.lower(): Column(key, 100) for _, name, key in PROFILING_FIELDS},
    "entity": Column(INDEX),
    "gputl": Column(UTIL),
    "mcutl": Column("memory_activity_percent"),
    "fbusd": Column(MEMORY, MIB),
    "fbttl": Column(MEMORY_TOTAL, MIB),
    "fbfre": Column(FREE, MIB),
    "power": Column(POWER),
    "eplmt": Column("power_limit_watts"),
    "totec": Column(ENERGY, 0.001),
    "tmptr": Column(TEMPERATURE),
    "mmtmp": Column("memory_temperature_celsius"),
    "smclk": Column("sm_clock_mhz"),
    "mmclk": Column("memory_clock_mhz"),
    "viclk": Column("video_clock_mhz"),
    "ecutl": Column("encoder_util_percent"),
    "dcutl": Column("decoder_util_percent"),
    **{f"pci{way}": Column(f"pcie_{way}_bytes_per_second") for way in ("rx", "tx")},
    **{f"nvl{way}": Column(f"nvlink_{way}_bytes_per_second") for way in ("rx", "tx")},
}

_BY_PLAIN_NAME = {re.sub(r"[^a-z0-9]", "", name): column for name, column in QUERY_COLUMNS.items()}
_UNIT = re.compile(r"\s*[\[(]([^\])]*)[\])]\s*$")


def query_column(title: str) -> Column | None:
    """The column for a title like `memory.used [MiB]`, in any case and with any punctuation. None if unknown."""
    unit = _UNIT.search(title)
    column = _BY_PLAIN_NAME.get(re.sub(r"[^a-z0-9]", "", _UNIT.sub("", title).lower()))
    if column and unit and (factor := UNIT_FACTORS.get(unit[1].strip().lower())):
        return column._replace(factor=factor, whole=column.whole and factor == column.factor)
    return column


UNIT_FACTORS = {"%": 1.0, "w": 1.0, "mw": 1e-3, "kw": 1e3, "mhz": 1.0, "ghz": 1e3, "c": 1.0, "°c": 1.0}
UNIT_FACTORS |= {"b": 1.0, "kib": 1024.0, "mib": MIB, "mb": MIB, "gib": 1024 * MIB, "gb": 1024 * MIB}
