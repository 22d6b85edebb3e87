"""Days, weeks and months, for reports over time. A week goes by its Monday."""

from datetime import date, timedelta
from functools import lru_cache

from slurm_gpustats.errors import InputError

PERIODS = ("day", "week", "month")


def only_period(by: list[str]) -> str | None:
    """Returns the period among these groupings, if any. It refuses more than one."""
    periods = [name for name in by if name in PERIODS]
    if len(periods) > 1:
        raise InputError("--by takes only one of day, week and month")
    return periods[0] if periods else None


def days_after(day: str, days: float) -> str:
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()


def days_between(first: str, last: str) -> list[str]:
    """Returns the days from the first to the last, both included."""
    return [days_after(first, days) for days in range((date.fromisoformat(last) - date.fromisoformat(first)).days + 1)]


@lru_cache(maxsize=4096)
def period_of(day: str, period: str) -> str:
    if period == "week":
        return days_after(day, -date.fromisoformat(day).weekday())
    return day[:7] if period == "month" else day


def span_of(name: str, period: str) -> tuple[str, str]:
    """Returns the first and the last day of a day, week or month."""
    if period == "month":
        return f"{name}-01", days_after(f"{days_after(f'{name}-01', 31)[:7]}-01", -1)
    return name, days_after(name, 6 if period == "week" else 0)


def period_before(name: str, period: str) -> str:
    return period_of(days_after(f"{name}-01" if period == "month" else name, -1), period)
