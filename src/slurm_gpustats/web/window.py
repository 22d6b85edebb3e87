"""The one window of all pages: days in the site's zone, of which the first and the last both count.

`first_day` and `last_day` give it. `start`, `end` and `month` mean what they do in the commands.
"""

import time
from datetime import date, timedelta

from flask import g

from slurm_gpustats.model.filters import Filter
from slurm_gpustats.query.defaults import in_month
from slurm_gpustats.reports.periods import days_after
from slurm_gpustats.slurm.times import parse_time
from slurm_gpustats.web.mistakes import FieldError, in_field

STARTS, ENDS = ("first_day", "start", "month"), ("last_day", "end", "month")
WINDOW = tuple(dict.fromkeys((*STARTS, *ENDS)))
_FIRST_YEAR, _LAST_YEAR = 1971, 2999


def today() -> str:
    """Returns the day that it is at the site."""
    return str(g.finder.calendar.day(time.time()))


def last_days(count: int, last_day: str | None = None) -> dict[str, str]:
    """Returns the parameters for so many days, up to and including today or `last_day`."""
    last_day = last_day or today()
    return {"first_day": days_after(last_day, 1 - count), "last_day": last_day}


def presets(day: date) -> dict[str, tuple[date, date]]:
    """Returns the first and last day of each window that a page offers on this day. A week starts on Monday."""
    monday, first, one = day - timedelta(day.weekday()), day.replace(day=1), timedelta(1)
    return {
        "Today": (day, day),
        "This week": (monday, day),
        "Last week": (monday - 7 * one, monday - one),
        "This month": (first, (first + 31 * one).replace(day=1) - one),
        "Last month": ((first - one).replace(day=1), first - one),
        **{f"{count} days": (day - (count - 1) * one, day) for count in (7, 30, 90, 365)},
    }


def pin_window(given: dict[str, str], days: int) -> None:
    """Writes a page's default window into its parameters, so that its form shows it and its links pass it on."""
    if given.keys().isdisjoint(STARTS):
        end = window_of(given).end
        window = last_days(days, None if end is None else _day_before(end))
        given.update(window if end is None else {"first_day": window["first_day"]})


def window_of(given: dict[str, str]) -> Filter:
    """Returns a filter that has the window's start and end, each None where it is not given."""
    calendar = g.finder.calendar
    if "month" in given:
        with in_field("first_day"):
            has_more = len(given.keys() & set(WINDOW)) > 1
            return in_month(Filter(start=0 if has_more else None), given["month"], calendar)
    start, end = _moment(given, "first_day", "start", 0), _moment(given, "last_day", "end", 1)
    if start is not None and start == end and ":" not in given.get("end", ":") and is_whole_days(Filter(start=start)):
        end = calendar.midnight(days_after(calendar.day(start), 1))  # one day, named twice
    if start is not None and end is not None and (start >= end if "last_day" in given else start > end):
        raise FieldError("last_day", "the last day is before the first; swap them")
    return Filter(start=start, end=end)


def days_of(where: Filter) -> dict[str, str]:
    """Returns the first and the last day that a window touches, or nothing if it has no start."""
    if where.start is None:
        return {}
    first = g.finder.calendar.day(where.start)
    return {"first_day": first, "last_day": max(first, today() if where.end is None else _day_before(where.end))}


def is_whole_days(where: Filter) -> bool:
    """Whether a window starts at a midnight, and ends at one or not at all."""
    calendar = g.finder.calendar
    ends = (moment for moment in (where.start, where.end) if moment is not None)
    return where.start is not None and all(moment == calendar.midnight(calendar.day(moment)) for moment in ends)


def _day_before(end: float) -> str:
    return str(g.finder.calendar.day(end - 0.001))


def _moment(given: dict[str, str], day_name: str, time_name: str, days_later: int) -> float | None:
    if day_name not in given:
        with in_field(day_name):
            return parse_time(given[time_name], time.time(), g.finder.calendar.zone) if time_name in given else None
    if time_name in given:
        raise FieldError(day_name, f"give {day_name} or {time_name}, not both")
    try:
        day = date.fromisoformat(given[day_name])
    except ValueError:
        day = date.min
    if not _FIRST_YEAR <= day.year <= _LAST_YEAR:
        raise FieldError(day_name, f"{given[day_name]!r} is not a day; write it like 2026-11-05")
    return float(g.finder.calendar.midnight(days_after(day.isoformat(), days_later)))
