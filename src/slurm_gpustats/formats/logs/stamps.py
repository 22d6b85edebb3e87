"""Timestamps, as the tools write them and as spreadsheets rewrite them."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np
from dateutil import parser

from slurm_gpustats.errors import InputError
from slurm_gpustats.formats.logs.rows import Floats, run_starts
from slurm_gpustats.formats.logs.shapes import Cells, by_shape, digit_places, letters_of, text_of, whole_numbers

_STAMP = re.compile(
    r"(?:(?P<date>.*?\d)(?:[T_-]|,?\s+))??(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|[a-z]{3,4}|[+-]\d\d(?::?\d\d)?)?(?: (?P<year>\d{4}))?",
    re.IGNORECASE,
)
# In a shape: the seconds of a clock time, or a Unix time from its tens of seconds on.
_SECONDS = re.compile(rb"(?:[^:]*0:00:| *0{8}(?=00(?:(?:000)*|[.,]0+) *$))(00[.,]?0{0,9})(?!:)")
_FILE_NAME_STAMP = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)[T_ -]?(\d\d)[-.]?(\d\d)[-.]?(\d\d)")
_NUMBER = re.compile(r"\d{5}[.,]\d+|\d{10}(?:[.,]\d+)?|\d{13}|\d{16}|\d{19}")
_EARLIEST, _LATEST = 1e6, 1e10  # January 1970, and the year 2286
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d\d|\d{4})")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class JunkError(ValueError):
    """The cell is no time."""


class StampReader:
    """Reads one log's timestamps in order, and learns from them whether the day or the month comes first."""

    def __init__(self, date_order: str | None, looks_european: bool) -> None:
        self._day_first = None if date_order is None else date_order == "dmy"
        self._guess = looks_european
        self._hour_start = lru_cache(maxsize=64)(self._uncached_hour_start)
        self._last, self._wraps, self._wrap = 0.0, 0, 86400
        self.dated = True
        self.resolution = 60.0
        """The finest unit that any timestamp has shown."""
        self.guessed: str | None = None
        """A date whose order of day and month could not be told."""

    def read(self, cells: Cells) -> Floats:
        """Returns Unix times or, for times without a date, seconds from an arbitrary origin. Junk gives NaN."""
        times = np.empty(len(cells))
        for shape, positions in by_shape(cells):
            times[positions] = self._read_alike(cells[positions], shape)
        if len(undated := np.flatnonzero(times < _EARLIEST)):
            times[undated] = self._counted_on(times[undated])
        return times

    def _read_alike(self, rests: Cells, shape: bytes) -> Floats:
        """Takes the seconds out of each cell. The rest is the same for a minute, and is read once."""
        found = _SECONDS.match(shape)
        places = digit_places(shape, *found.span(1)) if found else []
        seconds = whole_numbers(rests, places) / 10 ** max(0, len(places) - 2)
        letters_of(rests)[:, places] = ord("0")
        first = run_starts(rests)
        minutes = [self._read_or_nan(text_of(rest)) for rest in rests[first].tolist()]
        times: Floats = np.repeat(minutes, np.diff(first, append=len(rests))) + seconds
        return times

    def _read_or_nan(self, cell: str) -> float:
        try:
            return self._read_one(cell.strip(" \t'[]"))
        except JunkError:
            return math.nan

    def _read_one(self, text: str) -> float:
        if parts := _FILE_NAME_STAMP.fullmatch(text):
            text = "{}-{}-{} {}:{}:{}".format(*parts.groups())
        found = _STAMP.fullmatch(text)
        if not found:
            return self._from_number(text)
        date, hour, minute, second, fraction, half, zone, year = found.groups()
        part = float(fraction.replace(",", ".")) if fraction else 0.0
        if fraction:
            self.resolution = min(self.resolution, 10.0 ** (1 - len(fraction)))
        elif second:
            self.resolution = min(self.resolution, 1.0)
        if not date and fraction and not second:  # a spreadsheet shows a time with milliseconds as mm:ss.0
            self._wrap = 3600
            return int(hour) * 60 + int(minute) + part
        hours = int(hour)
        if half:
            hours = hours % 12 + (12 if half.lower() == "pm" else 0)
        within_hour = int(minute) * 60 + int(second or 0) + part
        if hours > 23 or within_hour >= 3601:
            raise JunkError(text)
        if not date:
            return hours * 3600 + within_hour
        return _believable(self._hour_start(f"{date} {year}" if year else date, hours, zone, bool(half)) + within_hour)

    def _counted_on(self, seconds: Floats) -> Floats:
        """Makes times that wrap around, each hour or each day, count on."""
        wraps = self._wraps + np.cumsum(np.diff(seconds, prepend=self._last) < -self._wrap / 2)
        self.dated, self._last, self._wraps = False, float(seconds[-1]), int(wraps[-1])
        return seconds + wraps * self._wrap

    def _from_number(self, text: str) -> float:
        """Reads a spreadsheet's count of days, or Unix time in seconds or a thousandth, millionth or billionth."""
        if not _NUMBER.fullmatch(text):
            raise JunkError(text)
        number = float(text.replace(",", "."))
        self.resolution = min(self.resolution, 1.0 if len(text) == 10 else 0.001)
        if number < 1e5:
            return _believable(round((_SPREADSHEET_EPOCH + timedelta(days=number)).timestamp(), 3))
        return _believable(number / 10 ** (len(text) - 10) if number >= 1e10 else number)

    def _uncached_hour_start(self, date: str, hour: int, zone: str | None, has_am_pm: bool) -> float:
        if re.fullmatch(r"\d{5}", date):
            date = str((_SPREADSHEET_EPOCH + timedelta(days=int(date))).date())
        if len(re.findall(r"\d+|[A-Za-z]{3,}", date)) not in (3, 4) and not re.fullmatch(r"\d{8}", date):
            raise JunkError(date)
        year_last = _YEAR_LAST.fullmatch(date)
        try:
            day = parser.parse(
                date, dayfirst=bool(year_last and self._is_day_first(year_last, has_am_pm)), ignoretz=True
            )
            return day.replace(hour=hour, tzinfo=_zone(zone)).timestamp()
        except (ValueError, ArithmeticError):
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


def _believable(moment: float) -> float:
    if not _EARLIEST <= moment < _LATEST:
        raise JunkError(moment)
    return moment


def _zone(text: str | None) -> tzinfo | None:
    """None is local time. That also stands for names such as CST, which mean several zones."""
    if not text or text[0] not in "+-":
        return UTC if text and text.lower() in ("z", "utc", "gmt") else None
    digits = text[1:].replace(":", "")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if text[0] == "-" else offset)
