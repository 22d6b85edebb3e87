"""The fields of a list, for --format and --sort. Those of the metrics follow from the catalogue."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from slurm_gpustats.accounting.efficiency import cores_use, memory_use, time_use
from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.accounting.usage import usage_figures
from slurm_gpustats.errors import InputError, suggestion
from slurm_gpustats.model.figures import Gauge, Idle
from slurm_gpustats.model.metrics import CATALOGUE, UTIL, Metric
from slurm_gpustats.model.runs import ListedRun
from slurm_gpustats.render.terminal import iso_time, local_time, printable
from slurm_gpustats.units import UNKNOWN, quantity, slurm_bytes, slurm_size, writer_of

DEFAULT_FORMAT = "JobID,JobName,User,State,Elapsed,GPUs,GPUUtil,MemMax,Idle"
EFFICIENCY_FORMAT = "CPUEff,MemEff,TimeEff"
BRIEF_FORMAT = "JobID,State,ExitCode"
LONG_FORMAT = (
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES,"
    "GPUs,Model,GPUUtil,MemMax,MemPeakPct,Power,Energy,Idle,GPUHours,Coverage,Health,CPUEff,MemEff,TimeEff"
)
_ALIASES = {"name": "JobName", "nodes": "NodeList", "util": "GPUUtil", "id": "JobID", "ncpus": "AllocCPUS"}
_ALIASES |= {"j": "JobID", "jo": "JobID", "job": "JobID", "s": "Start", "st": "Start", "sta": "Start"}
_ALIASES |= {"allocnodes": "NNodes"}
# How the names of sacct's other fields begin. The nearest of ours would be about something else, such as the GPU.
_SACCTS_OWN = r"ave|max|min|req|tresusage|consumed|cputime|(system|user)cpu|planned|reserved|priority|ntasks|timelimitr"
# Columns keep their places, so the metrics that came after Submit and its like follow those.
_METRICS_BEFORE_SUBMIT = 50

Listed = TypeVar("Listed", bound=ListedRun)
Values = Callable[[Sequence[ListedRun]], list[Any]]


class Field(NamedTuple):
    """A column of a list. `values` takes many runs at once, for speed."""

    title: str
    key: str
    unit: str
    """A catalogue unit, or text, time, clock, tres, or memory, which is bytes that Slurm counted."""
    values: Values
    width: int | None = None
    left: bool = False
    show: Callable[[Any], str] | None = None
    """Formats a value for people, in place of the unit's usual way."""

    def texts(self, runs: Sequence[ListedRun]) -> list[str]:
        """Returns the cells for people."""
        show = self.show or _TEXTS.get(self.unit) or writer_of(self.unit)
        return [UNKNOWN if value is None else show(value) for value in self.values(runs)]

    def raw(self, runs: Sequence[ListedRun]) -> list[Any]:
        """Returns the values for programs, unformatted except for times."""
        return list(map(iso_time, self.values(runs))) if self.unit == "time" else self.values(runs)


def clock(seconds: float) -> str:
    """Formats a duration as sacct does: [D-]HH:MM:SS."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}-" if days else "") + f"{hour:02}:{minute:02}:{second:02}"


_TEXTS: dict[str, Callable[[Any], str]] = {
    "text": lambda value: printable(str(value)),
    "time": local_time,
    "clock": clock,
    "memory": slurm_size,
    "tres": printable,
    "ratio": lambda share: quantity(100 * share, "%"),
}


FINDING = Field("Finding", "finding", "text", lambda runs: [run.finding for run in runs], left=True)


def shown_state(run: ListedRun) -> str | None:
    return run.info.state or ("RUNNING" if run.end is None else None)


def dates(run: ListedRun) -> tuple[float | None, float | None]:
    """Returns the start and end to show. A run from a log without dates has neither."""
    return (None, None) if run.info.undated else (run.start, run.end)


def _each(value: Callable[[ListedRun], Any]) -> Values:
    return lambda runs: list(map(value, runs))


def _info(title: str, name: str, unit: str = "text", width: int | None = None) -> Field:
    return Field(title, name, unit, _each(attrgetter(f"info.{name}")), width)


def _hours(title: str, key: str) -> Field:
    return Field(title, key, "h", _each(lambda run: None if run.start is None else usage_figures(run.usage)[key]))


def _gauge(key: str, part: str) -> Values:
    position = Gauge._fields.index(part)
    return lambda runs: [gauge[position] if (gauge := run.summary.gauges.get(key)) else None for run in runs]


def _number(key: str) -> Values:
    return lambda runs: [run.summary.numbers.get(key) for run in runs]


def _idle(phase: str) -> Values:
    return _each(lambda run: run.summary.idle and getattr(run.summary.idle, phase))


def _xids(run: ListedRun) -> str | None:
    return None if run.summary.xids is None else ",".join(run.summary.xids) or "none"


@cache
def all_fields() -> list[Field]:
    """Returns every field.

    A prefix names the first that it fits, as in sacct, and CSV has them in this order. So new ones go last.
    """
    fields = [
        Field("JobID", "id", "text", _each(attrgetter("id")), left=True),
        _info("JobIDRaw", "job_id"),
        _info("JobName", "name", width=10),
        _info("User", "user", width=8),
        _info("UID", "uid"),
        _info("Account", "account", width=10),
        _info("Partition", "partition", width=10),
        _info("QOS", "qos", width=10),
        _info("Cluster", "cluster", width=10),
        Field("Start", "start", "time", _each(lambda run: dates(run)[0])),
        Field("End", "end", "time", _each(lambda run: dates(run)[1])),
        Field("Elapsed", "elapsed_seconds", "clock", _each(attrgetter("elapsed"))),
        Field("State", "state", "text", _each(shown_state), width=9),
        _info("ExitCode", "exit_code"),
        _info("Timelimit", "time_limit_seconds", "clock"),
        _info("Suspended", "suspended_seconds", "clock"),
        _info("Restarts", "restart_count"),
        Field("NodeList", "node_list", "text", _each(attrgetter("nodes")), width=15),
        _info("NNodes", "node_count"),
        _info("AllocTRES", "alloc_tres", "tres", width=20),
        _info("Comment", "comment", width=14),
        _info("WorkDir", "work_dir", width=20),
        Field("RunID", "run_id", "text", _each(attrgetter("run_id"))),
        Field("Source", "source", "text", _each(attrgetter("source"))),
        Field("GPUs", "gpu_count", "", _each(attrgetter("gpu_count"))),
        Field("Model", "model", "text", _each(attrgetter("model"))),
        Field("Coverage", "coverage", "ratio", _each(attrgetter("summary.coverage"))),
        Field(
            "Idle",
            "idle_percent",
            "%",
            _each(lambda run: 100 * run.usage.idle / run.usage.idle_known if run.usage.idle_known else None),
        ),
        *(Field(f"Idle{p.title()}", f"idle_seconds.{p}", "clock", _idle(p)) for p in ("total", *Idle._fields)),
        _hours("GPUHours", "gpu_hours"),
        *(_hours(f"{kind}Hours", f"{kind.lower()}_gpu_hours") for kind in ("Measured", "Idle", "Unused")),
        Field("Health", "health", "text", _each(lambda run: health_of(run.summary).verdict)),
        Field("Xids", "xids", "text", _each(_xids)),
        Field("AllocCPUS", "cores", "", _each(attrgetter("host.cores"))),
        Field("TotalCPU", "cpu_seconds", "clock", _each(attrgetter("host.cpu_seconds"))),
        Field("HostMemPeak", "host_memory_peak_bytes", "B", _each(attrgetter("host.memory_peak_bytes"))),
        Field("HostMemLimit", "host_memory_limit_bytes", "B", _each(attrgetter("host.memory_limit_bytes"))),
    ]
    fields += _metric_fields(CATALOGUE[:_METRICS_BEFORE_SUBMIT])
    fields += [
        _info("Submit", "submit", "time"),
        _info("Eligible", "eligible", "time"),
        Field("ElapsedRaw", "elapsed_whole_seconds", "text", _each(_whole_elapsed)),
        _info("ReqTRES", "req_tres", "tres", width=20),
        Field("ReqMem", "req_mem_bytes", "memory", _each(lambda run: slurm_bytes(run.info.req_mem))),
        _info("MaxRSS", "max_rss_bytes", "memory"),
        _info("Reservation", "reservation", width=20),
    ]
    efficiencies = [
        Field("CPUEff", "cpu_efficiency_percent", "%", _each(lambda run: cores_use(run).percent)),
        Field("MemEff", "memory_efficiency_percent", "%", _each(lambda run: memory_use(run).percent)),
        Field("TimeEff", "time_efficiency_percent", "%", _each(lambda run: time_use(run).percent)),
    ]
    return [*fields, *_metric_fields(CATALOGUE[_METRICS_BEFORE_SUBMIT:]), *efficiencies, FINDING]


def _whole_elapsed(run: ListedRun) -> int | None:
    return None if run.elapsed is None else round(run.elapsed)


def _metric_fields(metrics: Sequence[Metric]) -> list[Field]:
    fields = []
    for metric in metrics:
        if metric.kind != "gauge":
            fields.append(Field(metric.title, metric.key, metric.unit, _number(metric.key)))
            continue
        for part in ("mean", "min", "max", *(("p50", "p95") if metric.key == UTIL else ())):
            title = metric.title + ("" if part == "mean" else part.title())
            fields.append(Field(title, f"{metric.key}.{part}", metric.unit, _gauge(metric.key, part)))
    return fields


def find_field(name: str) -> Field:
    wanted, fields = _ALIASES.get(name.lower(), name).lower(), all_fields()
    exact = (field for field in fields if wanted in (field.title.lower(), field.key, field.key.removesuffix(".mean")))
    field = next(exact, None) or next((field for field in fields if field.title.lower().startswith(wanted)), None)
    if field is None or not name:
        hint = suggestion(name, [field.title for field in fields]) or ";"
        if re.match(_SACCTS_OWN, wanted):
            hint = " of sgpu's, though sacct may have it;"
        raise InputError(f"{name!r} is not a field{hint} --helpformat lists them")
    return field


def parse_format(text: str) -> list[Field]:
    """Parses --format: Name, Name%12 and Name%-12. A leading + adds to the default fields."""
    fields = []
    for item in filter(None, re.split(r"[,\s]+", f"{DEFAULT_FORMAT},{text[1:]}" if text.startswith("+") else text)):
        name, has_width, width = item.lstrip("+").partition("%")
        if has_width and not re.fullmatch(r"-?[1-9][0-9]{0,3}", width):
            raise InputError(f"{item!r} has no usable width; write it like JobName%30 or JobName%-30")
        # Finding makes a long list many times slower, so it must be named.
        named = [each for each in all_fields() if each is not FINDING] if name.lower() == "all" else [find_field(name)]
        fields += [field._replace(width=abs(int(width)), left=width[0] == "-") if width else field for field in named]
    if not fields:
        raise InputError("--format names no field; --helpformat lists them")
    return fields


def keys_behind(fields: list[Field], order: str) -> set[str]:
    """The keys that these fields, and this order, read. A gauge's is its metric's."""
    return {field.key.partition(".")[0] for field in (*fields, *(field for field, _ in _sort_keys(order)))}


def sort_jobs(runs: list[Listed], order: str, adapt: Callable[[Field], Field] = lambda field: field) -> list[Listed]:
    """Sorts by a --sort list such as User,-GPUUtil. Unknown values come last in either direction."""
    return [runs[position] for position in sorted_positions(sort_values(runs, order, adapt), order)]


def sort_values(
    runs: Sequence[ListedRun], order: str, adapt: Callable[[Field], Field] = lambda field: field
) -> list[tuple[Any, ...]]:
    """Each run's values of the order's fields."""
    fields = [field for field, _ in _sort_keys(order)]
    return list(zip(*(map(id_order, runs) if it.key == "id" else adapt(it).values(runs) for it in fields), strict=True))


def sorted_positions(values: list[tuple[Any, ...]], order: str) -> list[int]:
    positions = list(range(len(values)))
    for at, (_, descending) in reversed(list(enumerate(_sort_keys(order)))):
        column = [each[at] for each in values]
        known = sorted(
            (each for each in positions if column[each] is not None), key=column.__getitem__, reverse=descending
        )
        positions = known + [each for each in positions if column[each] is None]
    return positions


def _sort_keys(order: str) -> list[tuple[Field, bool]]:
    return [(find_field(name.lstrip("+-")), name.startswith("-")) for name in map(str.strip, order.split(","))]


def id_order(run: ListedRun) -> tuple[int, int, float]:
    """A sort key by job id, then array task, then start. Runs without a job id come last."""
    info = run.info
    return info.array_job_id or info.job_id or 2**62, info.array_task_id or 0, run.start or run.seen
