"""Quantities as people read them."""

from collections.abc import Callable

UNKNOWN = "n/a"
_MOST_NAMED = 4
SLURM_UNITS = ("", "K", "M", "G", "T", "P")
CENTURY_SECONDS = 100 * 365.25 * 86400


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.1f}%" if 0.05 <= abs(value) < 1 else f"{value:.0f}%"


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    return f"{count / 2**20:.0f} MiB" if count < 2**30 else f"{count / 2**30:.1f} GiB"


def slurm_size(count: float, unit: str | None = None) -> str:
    """Formats bytes as Slurm does: in the given one of SLURM_UNITS, or else in the largest that loses nothing."""
    power = SLURM_UNITS.index(unit) if unit is not None else 0
    while unit is None and power < 5 and count >= 1024 ** (power + 1) and count / 1024**power % 512 == 0:
        power += 1
    number = count / 1024**power
    return f"{number:.{0 if number == int(number) else 2}f}{SLURM_UNITS[power]}" if count else "0"


def slurm_bytes(text: str | None) -> int | None:
    """The bytes in Slurm's text for memory, such as 4000M. Slurm writes 0 where it does not know."""
    number, unit = (text[:-1], text[-1]) if text else ("", "")
    if unit not in SLURM_UNITS[1:] or not (number.isascii() and number.replace(".", "", 1).isdigit()):
        return None
    return round(float(number) * 2 ** (10 * SLURM_UNITS.index(unit))) or None


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds > CENTURY_SECONDS:
        return "over 100 years"
    whole = round(seconds)
    if whole < 100:
        return f"{whole} s"
    if whole < 6000:
        return f"{whole / 60:.0f} min"
    return f"{whole / 3600:.1f} h" if whole < 172800 else f"{whole / 86400:.1f} days"


def hours(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    if 0 < count < 0.005:
        return "<0.01"
    if count >= 100 or not count:
        return f"{count:,.0f}"
    return f"{count:.1f}" if count >= 1 else f"{count:.2f}"


def gpu_time_writer(whole_seconds: float) -> tuple[Callable[[float], str], str]:
    """Returns a function that formats GPU-seconds in a unit that suits this whole, and that unit's name."""
    if whole_seconds >= 1800:
        return lambda seconds: hours(seconds / 3600), "GPU-hours"
    if whole_seconds >= 180:
        return lambda seconds: f"{seconds / 60:.1f}", "GPU-minutes"
    return lambda seconds: "<1" if 0 < seconds < 1 else f"{seconds:.0f}", "GPU-seconds"


def energy(joules: float | None) -> str:
    if joules is None:
        return UNKNOWN
    return f"{joules / 3600:.1f} Wh" if joules < 360_000 else f"{joules / 3_600_000:,.2f} kWh"


def rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e6:.0f} MB/s" if bytes_per_second < 1e9 else f"{bytes_per_second / 1e9:,.1f} GB/s"


def figure(value: float) -> str:
    """Formats a number of any size: whole from 100 on, and else to three digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def work_rate(per_second: float | None, unit: str) -> str:
    """Formats the rate of a job's own work. A slow one is given by the hour."""
    if per_second is None:
        return UNKNOWN
    return f"{figure(per_second)} {unit}/s" if per_second >= 0.1 else f"{figure(3600 * per_second)} {unit}/h"


def gpu_time(gpu_hours: float) -> str:
    """Formats the GPU time that one unit of work took, which can be tiny."""
    scales = ((1.0, "hours"), (3600.0, "seconds"), (3.6e6, "ms"))
    factor, name = next((each for each in scales if gpu_hours * each[0] >= 0.1), scales[-1])
    return f"{figure(gpu_hours * factor)} GPU-{name}"


def quantity(value: float | None, unit: str) -> str:
    """Formats a value in a unit of the metric catalogue, such as "B" or "%"."""
    return UNKNOWN if value is None else writer_of(unit)(value)


def writer_of(unit: str) -> Callable[[float], str]:
    """Returns the function that formats values of this unit."""
    return _BY_UNIT.get(unit) or f"{{:,.0f}} {unit}".rstrip().format


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    """Joins them as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def some(names: list[str]) -> str:
    """Lists the first few names, and counts the rest."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


_BY_UNIT: dict[str, Callable[[float], str]] = {
    "%": percent,
    "B": size,
    "s": duration,
    "h": hours,
    "J": energy,
    "B/s": rate,
}
