"""Quantities as people read them."""

from collections.abc import Callable

UNKNOWN = "n/a"


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.1f}%" if 0.05 <= abs(value) < 1 else f"{value:.0f}%"


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    return f"{count / 2**20:.0f} MiB" if count < 2**30 else f"{count / 2**30:.1f} GiB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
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


def energy(joules: float | None) -> str:
    if joules is None:
        return UNKNOWN
    return f"{joules / 3600:.1f} Wh" if joules < 360_000 else f"{joules / 3_600_000:,.2f} kWh"


def rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e6:.0f} MB/s" if bytes_per_second < 1e9 else f"{bytes_per_second / 1e9:,.1f} GB/s"


def quantity(value: float | None, unit: str) -> str:
    """Formats a value in a unit of the metric catalogue, such as "B" or "%"."""
    return UNKNOWN if value is None else writer_of(unit)(value)


def writer_of(unit: str) -> Callable[[float], str]:
    """Returns the function that formats values of this unit."""
    return _BY_UNIT.get(unit) or f"{{:,.0f}} {unit}".rstrip().format


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


_BY_UNIT: dict[str, Callable[[float], str]] = {
    "%": percent,
    "B": size,
    "s": duration,
    "h": hours,
    "J": energy,
    "B/s": rate,
}
