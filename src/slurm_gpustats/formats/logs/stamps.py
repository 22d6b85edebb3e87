"""Timestamps, as the tools write them and as spreadsheets rewrite them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from slurm_gpustats.errors import InputError
from slurm_gpustats.formats.logs.cells import JunkError

_STAMP = re.compile(
    r"(?:(?P<date>.*?\d)(?:T|,?\s+))??(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d\d|\d{4})")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class StampReader:
    """Reads one log's timestamps in order, and learns from them whether the day or the month comes first."""

    def __init__(self, date_order: str | None, looks_european: bool) -> None:
        self._day_first = None if date_order is None else date_order == "dmy"
        self._guess = looks_european
        self._hour_start = lru_cache(maxsize=64)(self._uncached_hour_start)
        self._last = self._wrapped_seconds = 0.0
        self.dated = True
        self.resolution = 60.0
        """The finest unit that any timestamp has shown."""
        self.guessed: str | None = None
        """A date whose order of day and month could not be told."""

    def read(self, cell: str) -> float:
        """Returns Unix time or, for a time without a date, seconds from an arbitrary origin. Raises JunkError."""
        text = cell.strip().strip("'")
        found = _STAMP.fullmatch(text)
        if not found:
            return self._from_number(text)
        date, hour, minute, second, fraction, half, zone = found.groups()
        part = float(fraction.replace(",", ".")) if fraction else 0.0
        if fraction:
            self.resolution = min(self.resolution, 10.0 ** (1 - len(fraction)))
        elif second:
            self.resolution = min(self.resolution, 1.0)
        if not date and fraction and not second:  # a spreadsheet shows a time with milliseconds as mm:ss.0
            return self._undated(int(hour) * 60 + int(minute) + part, 3600)
        hours = int(hour)
        if half:
            hours = hours % 12 + (12 if half.lower() == "pm" else 0)
        within_hour = int(minute) * 60 + int(second or 0) + part
        if hours > 23 or within_hour >= 3601:
            raise JunkError(cell)
        if not date:
            return self._undated(hours * 3600 + within_hour, 86400)
        return self._hour_start(date, hours, zone, bool(half)) + within_hour

    def _undated(self, seconds: float, wrap: float) -> float:
        """Makes a time that wraps around, each hour or each day, count on."""
        self.dated = False
        if seconds < self._last - wrap / 2:
            self._wrapped_seconds += wrap
        self._last = seconds
        return self._wrapped_seconds + seconds

    def _from_number(self, text: str) -> float:
        """Reads a spreadsheet's count of days, or Unix time in seconds or milliseconds."""
        if not re.fullmatch(r"\d{5}[.,]\d+|\d{10}(?:[.,]\d+)?|\d{13}", text):
            raise JunkError(text)
        number = float(text.replace(",", "."))
        self.resolution = min(self.resolution, 1.0 if len(text) == 10 else 0.001)
        if number < 1e5:
            return round((_SPREADSHEET_EPOCH + timedelta(days=number)).timestamp(), 3)
        return number / 1000 if number >= 1e10 else number

    def _uncached_hour_start(self, date: str, hour: int, zone: str | None, has_am_pm: bool) -> float:
        if len(re.findall(r"\d+|[A-Za-z]{3,}", date)) not in (3, 4) and not re.fullmatch(r"\d{8}", date):
            raise JunkError(date)
        year_last = _YEAR_LAST.fullmatch(date)
        try:
            day = parser.parse(
                date, dayfirst=bool(year_last and self._is_day_first(year_last, has_am_pm)), ignoretz=True
            )
            return day.replace(hour=hour, tzinfo=_zone(zone)).timestamp()
        except (ValueError, OverflowError):
            raise JunkError(date) from None

    def _is_day_first(self, date: re.Match[str], has_am_pm: bool) -> bool:
        first, mark, second = int(date[1]), date[2], int(date[3])
        if self._day_first is not None:
            return self._day_first
        certain: bool | None = None
        if first > 12 or mark == ".":
            certain = True
        elif second > 12:
            certain = False
        if self.guessed and date[0] != self.guessed:
            raise InputError(
                f"{self.guessed} may have the day or the month first; settle it with --date-order dmy or mdy"
            )
        if certain is None:
            self.guessed, self._guess = date[0], self._guess and not has_am_pm
            return self._guess
        self._day_first = certain
        return certain


def _zone(text: str | None) -> tzinfo | None:
    if not text or text[0] not in "+-":
        return UTC if text else None
    digits = text[1:].replace(":", "")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if text[0] == "-" else offset)
