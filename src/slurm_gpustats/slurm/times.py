"""Times and durations as sacct spells them, and a few spellings that it refuses but people type."""

import re
from datetime import datetime, timedelta

from slurm_gpustats.errors import InputError

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_NAMED_HOURS = {"today": 0, "midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NAMED_HOURS |= {"tomorrow": 24, "yesterday": -24}
_DATE = r"(\d\d)(\d\d)(\d\d)?|(\d\d?)[/.](\d\d?)(?:[/.](\d\d))?"
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d))?\s*([ap]m)?"
_LATEST = 32503680000  # the year 3000


def parse_time(text: str, now: float) -> float:
    """The Unix time for text like 2026-11-05T14:30, 11/05, noon or now-2hours, in the local time zone."""
    try:
        moment = _parse(text.strip().lower(), now)
    except (ValueError, OverflowError, OSError, InputError):
        moment = None
    if moment is None or not -86400 <= moment <= _LATEST:
        raise InputError(f"{text!r} is not a time; write it like 2026-11-05T14:30, 11/05, 14:30 or now-2hours")
    return moment


def parse_duration(text: str) -> float:
    """The seconds in text like 90, 30min, 2h, 1days or [D-]HH:MM:SS."""
    spelled = text.strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", spelled):
        return float(
            sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        )
    if count := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]*)", spelled):
        for name, seconds in _UNITS.items():
            if name.startswith(count[2]):
                return float(count[1]) * seconds
    raise InputError(f"{text!r} is not a duration; write it like 90s, 30min, 2h or 7days")


def _parse(text: str, now: float) -> float | None:
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    if text in _NAMED_HOURS:
        return (midnight + timedelta(hours=_NAMED_HOURS[text])).timestamp()
    if relative := re.fullmatch(r"now(?:([+-])(.+))?", text):
        return now + (parse_duration(relative[2]) if relative[2] else 0) * (-1 if relative[1] == "-" else 1)
    if epoch := re.fullmatch(r"uts(\d+)", text):
        return float(epoch[1])
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return datetime.fromisoformat(text.upper()).timestamp()
    found = re.fullmatch(rf"(?:{_DATE})(?:[- ]{_CLOCK})?", text)
    if found:
        # _DATE has two spellings, MMDDYY in groups 1 to 3 and MM/DD/YY in 4 to 6. The rest are _CLOCK's.
        month, day, year = found.group(1, 2, 3) if found[1] else found.group(4, 5, 6)
        hour, minute, second, half = found.group(7, 8, 9, 10)
        date = datetime(2000 + int(year) if year else midnight.year, int(month), int(day))
        return _at(date, hour, minute, second, half) if hour else date.timestamp()
    clock = re.fullmatch(_CLOCK, text)
    return _at(midnight, *clock.groups()) if clock else None


def _at(date: datetime, hour: str, minute: str, second: str | None, half: str | None) -> float:
    if half and not 1 <= int(hour) <= 12:
        raise ValueError(hour)
    hours = int(hour) % 12 + (12 if half == "pm" else 0) if half else int(hour)
    return date.replace(hour=hours, minute=int(minute), second=int(second or 0)).timestamp()
