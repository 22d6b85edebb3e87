"""What --units, --noconvert, -T and SLURM_TIME_FORMAT do to the fields of a list."""

import re
import time
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

from slurm_gpustats.job_views.fields.table import Field, dates, rounded
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.render.terminal import local_time, printable
from slurm_gpustats.units import slurm_bytes, slurm_size

_TRES_MEMORY = re.compile(r"((?:^|,)(?:mem|gres/gpumem)=)([^,]+)")


class Window(NamedTuple):
    """The time to which -T cuts each run."""

    start: float
    end: float

    def cuts(self, run: ListedRun) -> bool:
        start, end = dates(run)
        return start is not None and (start < self.start or (end or run.seen) > self.end)

    def start_of(self, run: ListedRun) -> float | None:
        start = dates(run)[0]
        return start and max(start, self.start)

    def end_of(self, run: ListedRun) -> float | None:
        start, end = dates(run)
        return (start or end) and min(end or self.end, self.end)

    def elapsed(self, run: ListedRun) -> float | None:
        start, end, suspended = self.start_of(run), self.end_of(run), run.info.suspended_seconds or 0
        if start is None or end is None or (suspended and self.cuts(run)):  # when it was suspended is not known
            return None
        return max(0.0, end - start - suspended)

    def gpu_hours(self, run: ListedRun) -> float | None:
        elapsed = self.elapsed(run)
        if not self.cuts(run):
            return None if run.start is None else run.usage.gpu_hours
        if elapsed is None or not run.elapsed or run.info.resizes:
            return None
        return run.usage.gpu_hours * elapsed / run.elapsed


class FieldOptions(NamedTuple):
    units: str | None = None
    """One of K, M, G, T and P."""
    convert: bool = True
    window: Window | None = None
    time_format: str = ""

    def adapted(self, field: Field) -> Field:
        """The field as these options show it."""
        field = self.truncated(field)
        if field.unit == "time":
            return field._replace(show=self._time)
        writers: dict[str, Callable[[Any], str]] = {"B": self._size, "memory": self._size, "tres": self._tres}
        if (write := writers.get(field.unit)) and self.units:  # it was asked for, so programs get it too
            values = field.values
            return field._replace(unit="text", values=lambda runs: [v if v is None else write(v) for v in values(runs)])
        if field.unit == "tres" and self.convert:
            return field._replace(show=self._tres)
        if field.unit in ("B", "memory") and not self.convert:
            unit = "M" if field.key == "req_mem_bytes" else ""
            return field._replace(show=lambda count: slurm_size(round(count), unit))
        return field

    def truncated(self, field: Field) -> Field:
        """Returns the field cut to the window. Sums over a run that is cut are unknown, so that none counts twice."""
        window, whole = self.window, field.values
        if window is None:
            return field
        exact: dict[str, Callable[[ListedRun], Any]] = {
            "start": window.start_of,
            "end": window.end_of,
            "elapsed_seconds": window.elapsed,
            "elapsed_whole_seconds": lambda run: rounded(window.elapsed(run), 0),
            "gpu_hours": window.gpu_hours,
        }
        if field.key in exact:
            return field._replace(values=lambda runs: list(map(exact[field.key], runs)))
        if field.is_sum:
            return field._replace(
                values=lambda runs: [None if window.cuts(run) else v for run, v in zip(runs, whole(runs), strict=True)]
            )
        return field

    def _size(self, count: float) -> str:
        return slurm_size(count, self.units)

    def _tres(self, text: str) -> str:
        def converted(found: re.Match[str]) -> str:
            count = slurm_bytes(found[2])
            return found[1] + self._size(count) if count else found[0]

        return printable(_TRES_MEMORY.sub(converted, text))

    def _time(self, moment: float) -> str:
        pattern = _relative_pattern(moment) if self.time_format == "relative" else self.time_format
        return (
            printable(local_time(moment, pattern)) if "%" in pattern and pattern.isprintable() else local_time(moment)
        )


def _relative_pattern(moment: float) -> str:
    """Slurm's "relative" format says less about a day the nearer it is."""
    day, today = date.fromtimestamp(moment), date.fromtimestamp(time.time())
    if day.year != today.year:
        return "%-d %b %Y"
    return {0: "%H:%M:%S", 1: "Ystday %H:%M"}.get((today - day).days, "%-d %b %H:%M")
