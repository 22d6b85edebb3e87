"""What a report is asked to cover, and the data that its caller may see."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import UsageQuery
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.reports.periods import days_after, days_between, only_period, span_of
from slurm_gpustats.store.locations import NOT_SET_UP

USUAL_ROWS, MOST_ROWS = 20, 10_000
_MOST_DAYS = 4000
_EARLIEST_DAY = "1970-01-01"


class Options(NamedTuple):
    by: list[str] = []
    running: bool = False
    idle_for: str | None = None
    limit: int = USUAL_ROWS
    skip: int = 0
    """So many of the first rows are passed over, for a later page. It goes with `limit`."""


class Scope:
    """One filter's window, as moments and as whole days in the site's zone.

    If the filter has no start, the window is `days` long. But it reaches back to the first day of jobs that are named
    by id or, with `is_personal`, picked in any way. `source` answers within the caller's privacy limits.
    """

    def __init__(
        self, finder: JobFinder, where: Filter, days: int, options: Options | None = None, is_personal: bool = False
    ) -> None:
        source = finder.sources.site or finder.sources.personal()
        if source is None:
            raise InputError(NOT_SET_UP)
        self.finder, self.source, self.settings, self.calendar = finder, source, finder.settings, finder.calendar
        self.where, self.options, self.now = where, options or Options(), time.time()
        self.end = self.now if where.end is None else where.end
        self.start = self.end - days * 86400 if where.start is None else where.start
        # The end is not included, so a window that ends at midnight does not take in the next day.
        self.last_day = self.calendar.day(max(self.start, self.end - 0.001))
        self.first_day = days_after(self.last_day, 1 - days) if where.start is None else self.calendar.day(self.start)
        self.picks_jobs = bool(where.refs or where.names or where.name_part or where.work_dirs)
        if where.start is None and (self.picks_jobs if is_personal else where.refs):
            days_held = source.usage(UsageQuery(where, _EARLIEST_DAY, self.last_day, ["day"], held_only=True))
            self.first_day = min((str(row.group[0]) for row in days_held), default=self.first_day)
            self.start = self.calendar.midnight(self.first_day)
        self.window = where._replace(start=self.start, end=self.end)

    def usage_query(self, without_exempt: bool = False) -> UsageQuery:
        """Returns the query for the daily sums of the window's days."""
        query, rules = UsageQuery(self.where, self.first_day, self.last_day), self.settings.findings
        if without_exempt:
            return query._replace(exempt_partitions=rules.exempt_partitions, exempt_qos=rules.exempt_qos)
        return query

    def span_of_days(self) -> tuple[float, float]:
        """Returns the first day's midnight, and the end of the last day or else now."""
        after = self.calendar.midnight(days_after(self.last_day, 1))
        return self.calendar.midnight(self.first_day), min(self.now, after)

    def passed_days(self) -> list[str]:
        """Returns the window's days up to today. It refuses more than a report can list."""
        days = days_between(self.first_day, min(self.last_day, self.calendar.day(self.now)))
        if len(days) > _MOST_DAYS:
            raise InputError(f"a report over time covers at most {_MOST_DAYS:,} days; start later with -S")
        return days

    def in_zone(self, moment: float) -> datetime:
        """Returns the moment to the second, in the site's zone."""
        return datetime.fromtimestamp(moment // 1, UTC).astimezone(self.calendar.zone)

    def over_days(self, title: str, columns: list[Column], rows: list[Row], notes: list[str]) -> Report:
        """Returns a report whose title and JSON say that it sums up the window's whole days."""
        about = {"first_day": self.first_day, "last_day": self.last_day}
        return Report(f"{title}, {self._days_in_words()}", columns, rows, notes, about)

    def _days_in_words(self) -> str:
        days = self.first_day if self.first_day == self.last_day else f"{self.first_day} to {self.last_day}"
        return f"{days} (so far)" if self.end > self.now else days

    def with_parts_marked(self, report: Report) -> Report:
        """Says of each week or month how much of it the window has had, unless that is all of it."""
        period = only_period(self.options.by)
        if period not in ("week", "month"):
            return report
        parts = {name: self._part(*span_of(name, period)) for name in {row[period] for row in report.rows}}
        shown = list(report.shown or report.columns)
        marked, notes = [f"{name} ({part})" for name, part in sorted(parts.items()) if part], report.notes
        if marked and len(self.options.by) == 1:
            shown.insert(1, Column("part", "Part", unknown=""))
        elif marked:  # a terminal has no room for the column
            notes = [f"Only a part is counted of {' and '.join(marked)}.", *notes]
        rows = [row | {"part": parts[row[period]]} for row in report.rows]
        return report._replace(rows=rows, shown=shown, notes=notes)

    def _part(self, first: str, last: str) -> str | None:
        today, length = self.calendar.day(self.now), len(days_between(first, last))
        had = len(days_between(max(first, self.first_day), min(last, self.last_day, today)))
        if had < length:
            return f"{had} of {length} days"
        return "not over" if last == today else None

    def over_window(
        self,
        title: str,
        columns: list[Column],
        rows: list[Row],
        notes: list[str],
        span: tuple[float, float] | None = None,
    ) -> Report:
        """Returns a report whose title and JSON give the window's start and end, or those of `span`."""
        start, end = map(self.in_zone, span or (self.start, self.end))
        about = {"start": start.isoformat(), "end": end.isoformat()}
        is_days = start < end and f"{start:%T}" == f"{end:%T}" == "00:00:00" and end.timestamp() == self.end
        when = self._days_in_words() if is_days else f"{start:%F %R} to {end:%F %R}"
        return Report(f"{title}, {when}", columns, rows, notes, about)
