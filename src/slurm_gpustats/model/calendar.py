"""Days in the site's time zone. The daily sums are kept by these."""

import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from slurm_gpustats.errors import InputError


class Day(NamedTuple):
    """A site-local day, and the part of it that lies in a window."""

    name: str
    start: float
    end: float
    window: tuple[float, float]

    @property
    def is_whole(self) -> bool:
        return self.window == (self.start, self.end)


class Calendar:
    """Converts between seconds since the epoch and days such as 2026-11-05. By default, in this machine's zone."""

    def __init__(self, timezone: str | None = None) -> None:
        self.zone = _load_zone(timezone) if timezone else None
        self.name = str(self.zone) if self.zone else None
        self._latest = ("", 0.0, 0.0)

    def day(self, moment: float) -> str:
        return self._day_around(moment)[0]

    def midnight(self, day: str) -> float:
        return datetime.fromisoformat(day).replace(tzinfo=self.zone).timestamp()

    def split(self, start: float, end: float) -> Iterator[tuple[str, float]]:
        """Each day that the interval touches, with the seconds that fall in it."""
        while start < end:
            day, _, day_end = self._day_around(start)
            yield day, min(end, day_end) - start
            start = day_end

    def days(self, start: float, end: float) -> list[Day]:
        """Each day that the interval touches, with the part of it that does."""
        days = []
        while start < end:
            name, day_start, day_end = self._day_around(start)
            days.append(Day(name, day_start, day_end, (start, min(end, day_end))))
            start = day_end
        return days

    def _day_around(self, moment: float) -> tuple[str, float, float]:
        """Returns the moment's day, with its start and end.

        The last result is kept, since most calls are for one day.
        """
        latest = self._latest
        _, day_start, day_end = latest
        if not day_start <= moment < day_end:
            date = datetime.fromtimestamp(moment // 1, self.zone).date()
            day, next_day = date.isoformat(), (date + timedelta(days=1)).isoformat()
            latest = self._latest = (day, self.midnight(day), max(self.midnight(next_day), moment + 1e-3))
        return latest


def local_zone_name() -> str:
    """A name by which other machines can load this one's zone.

    Where it has none, as with a copied /etc/localtime, it is that of a zone with the same clock in the year to come.
    """
    from zoneinfo import available_timezones

    moments = range(int(time.time()), int(time.time()) + 366 * 86400, 86400)

    def has_our_clock(name: str) -> bool:
        try:
            zone = _load_zone(name)
        except InputError:
            return False
        return all(
            datetime.fromtimestamp(at, zone).replace(tzinfo=None) == datetime.fromtimestamp(at) for at in moments
        )

    named = os.environ.get("TZ") or os.path.realpath("/etc/localtime")
    named = named.lstrip(":").rpartition("zoneinfo/")[2].removeprefix("posix/").replace("Etc/UTC", "UTC")
    if "localtime" not in named and has_our_clock(named):
        return named
    return next(filter(has_our_clock, ["UTC", *sorted(available_timezones() - {"localtime"})]), "UTC")


def _load_zone(name: str) -> tzinfo:
    if name == "UTC":  # it needs no zone files
        return UTC
    from zoneinfo import ZoneInfo, available_timezones  # 2 to 4 ms, which a command that needs no zone is spared

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
        raise InputError(f"timezone {name!r} is unknown; use a name such as Europe/Oslo") from None
