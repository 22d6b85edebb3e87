"""The reports on lost GPU-hours: by group, by job, and a group leader's statement.

A report's `columns` are what -P prints, and keep their order and titles. People see `shown`, whose titles have units.
"""

from slurm_gpustats import units
from slurm_gpustats.findings.guide import cause_in_words
from slurm_gpustats.job_views.energy import energy_extent
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.reports.periods import PERIODS
from slurm_gpustats.reports.reporter import DayReport, Statement

LOST = Column("lost_gpu_hours", "Lost GPU-h", "h")
_SHARE = Column("lost_percent", "Lost %", "%")
_TREND = Column("lost_change_points", "Trend pts", "points")
_CAUSE = Column("cause", "Main cause", unknown="none")
_MEASURED = Column("measured_gpu_hours", "Measured GPU-h", "h")
_HELD = Column("gpu_hours", "Held GPU-h", "h")
_JOBS = Column("jobs", "Jobs", "")
_WITH_ENERGY = Column("energy_gpu_hours", "Energy GPU-h", "h")
_DETAILS = [Column("idle_gpu_hours", "Idle GPU-h", "h"), Column(UTIL, "Util %", "%")]
_WHAT_IS_LOST = (
    "Lost hours are those that were idle, or that a finding puts down to underuse, waiting or a suspected hang. "
    "Lost % is of the measured hours."
)
_CAUSES = "`sgpu explain CAUSE` says what to tell them"


def usage_report(by: list[str], result: DayReport) -> Report:
    names = [Column(name, name.title() if name != "qos" else "QOS", widest=22 if len(by) == 1 else 14) for name in by]
    names = [name._replace(widest=None) if name.key == "cause" else name for name in names]
    period = next((name for name in by if name in PERIODS), None)
    trend = f"Trend is its change against the {period or 'same length of time'} before."
    if "cause" in by:
        columns = [*names, LOST, _SHARE, _TREND]
        report = over_days(
            f"Lost GPU-hours by {' and '.join(by)}", columns, result, [f"{_WHAT_IS_LOST} {trend} {_CAUSES}."]
        )
        total = {key: value for key, value in (report.total or {}).items() if key != "cause"}  # it is of all causes
        return report._replace(bar=LOST.key if len(by) == 1 else None, total=total)
    columns = [*names, _JOBS, *_released_hours(), Column("unused_gpu_hours", "Unused", "h")]
    columns += [Column("unmeasured_gpu_hours", "Unmeas.", "h"), Column(UTIL, "Util", "%")]
    columns += [Column("energy_kwh", "kWh", "decimal"), Column("gpu_hours_change_percent", "Trend", "change")]
    total = result.total or {}
    currency = total.get("currency", "")
    released = {"cost": f"Cost {currency}", "idle_cost": "IdleCost", "energy_cost": "PowerCost", "co2_kg": "CO2 kg"}
    columns += [*_priced(released, total), LOST, _SHARE, _TREND, _CAUSE, _MEASURED, _WITH_ENERGY]
    shown = [*names, LOST, _SHARE, _TREND, _CAUSE, _MEASURED, *([_HELD, _JOBS] if len(by) == 1 and not period else [])]
    priced = {"cost": "Cost", "lost_cost": "Lost cost", "energy_cost": "Energy cost"}
    more = [_HELD, _JOBS, *_DETAILS, Column("energy_kwh", "Energy kWh", "decimal"), _WITH_ENERGY]
    more += _priced({key: f"{title} {currency}" for key, title in priced.items()} | {"co2_kg": "CO2 kg"}, total)
    notes = [f"{_WHAT_IS_LOST} {trend} {_CAUSES}, and `--by cause` splits the hours."]
    report = over_days(f"Lost GPU-hours by {' and '.join(by)}", columns, result, notes)
    return report._replace(shown=shown, more=more, bar=_SHARE.key if by == [period] else None)


def idle_report(result: DayReport) -> Report:
    names = [Column("id", "JobID"), Column("user", "User", widest=10)]
    columns = [*names, Column("jobs", "Runs", ""), *_released_hours(), Column("underused_gpu_hours", "Underused", "h")]
    columns += [Column(UTIL, "Util", "%"), Column("cause", "Cause"), LOST, _SHARE]
    columns.append(Column("suspected_hang_gpu_hours", "Suspected hang GPU-h", "h"))
    notes = [f"{_WHAT_IS_LOST} `sgpu JOBID` says what to change."]
    if any(row["suspected_hang_gpu_hours"] for row in result.rows):
        notes.append("possible_hang is only suspected: very light kernels can look the same.")
    shown = [*names, Column("name", "Name", widest=16), Column("jobs", "Runs", ""), LOST, _SHARE, _CAUSE, _MEASURED]
    more = [Column("account", "Account", widest=14), _HELD, *_DETAILS, columns[-1]]
    return over_days("Jobs that lost the most GPU-hours", columns, result, notes)._replace(shown=shown, more=more)


def idle_now_report(rows: list[Row], idle_for: float) -> Report:
    names, nodes = [Column("id", "JobID"), Column("user", "User", widest=10)], Column("node_list", "Nodes", widest=16)
    columns = [*names, Column("idle_gpus", "IdleGPUs", ""), Column("gpu_count", "Of", "")]
    columns += [Column("idle_for_seconds", "IdleFor", "s"), Column("idle_gpu_hours", "Idle GPU-h", "h"), nodes]
    hangs = [Column("suspected_hang_gpus", "Hung? GPUs", ""), Column("suspected_hang_seconds", "Hung? for", "s")]
    has_hangs = any(row["suspected_hang_gpus"] for row in rows)
    shown = [*names, Column("gpu_count", "GPUs", ""), Column("idle_gpus", "Idle GPUs", "")]
    shown += [Column("idle_for_seconds", "Idle for", "s"), columns[-2], *(hangs if has_hangs else []), nodes]
    note = "Hung? is for GPUs that read as busy at low power. That is a suspected hang, and not proof of one."
    title = f"Running jobs with a GPU idle or hung for {units.duration(idle_for)} or more"
    return Report(title, columns + hangs, rows, [note] if has_hangs else [], shown=shown)


def statement_report(account: str, result: Statement, pue: float) -> Report:
    members, total = usage_report(["user"], result.members), result.members.total or {}
    cost = _priced({"cost": f"Cost {total.get('currency', '')}"}, total)
    days = result.members._replace(total=None)
    largest = [Column("id", "JobID"), Column("user", "User", widest=10), Column("name", "Name", widest=16)]
    causes = [row | {"means": cause_in_words(row["cause"])} for row in result.causes]
    sections = [
        usage_report(["cause"], days._replace(rows=causes))._replace(
            title="Causes", shown=[Column("cause", "Cause"), LOST, _SHARE, Column("means", "Means", widest=60)]
        ),
        idle_report(days._replace(rows=result.jobs))._replace(
            title="Largest jobs", shown=[*largest, _HELD, LOST, _CAUSE]
        ),
    ]
    notes = [_WHAT_IS_LOST if result.members.rows else "No job of this account ran then. Is its name right?"]
    if result.days and result.days[-1]["day"] < days.last_day:
        notes.append(f"The period is not over; these figures reach to {result.days[-1]['day']}.")
    if total.get("energy_kwh") is not None:
        building = f" Its cost and CO2 include the building's share, at a PUE of {pue:g}." if pue > 1 else ""
        notes.append(f"Energy is what the GPUs drew, without the rest of the nodes or any shared card.{building}")
    more = {"account": account, "pue": pue, "jobs": result.jobs, "causes": result.causes, "days": result.days}
    return members._replace(
        title=f"GPU statement for {account}, {members.title.rpartition(', ')[2]}",
        shown=[Column("user", "Member", widest=22), _JOBS, _HELD, *cost, LOST, _SHARE, _CAUSE],
        notes=notes,
        about=members.about | more,
        headlines=_headlines(total),
        sections=[each._replace(notes=[], more=[]) for each in sections],
    )


def over_days(title: str, columns: list[Column], result: DayReport, notes: list[str]) -> Report:
    rows, first, last, total = result
    days = first if first == last else f"{first} to {last}"
    return Report(f"{title}, {days}", columns, rows, notes, {"first_day": first, "last_day": last}, total=total)


def _headlines(total: Row) -> dict[str, tuple[str, str]]:
    """Each headline's label, its figure, and what is said beside it."""
    currency = f" {total.get('currency', '')}".rstrip()
    trend = total["lost_change_points"]
    before = "" if trend is None else f", after {units.percent(total['previous_lost_percent'])} in the period before"
    headlines = {
        "Held": (f"{units.hours(total['gpu_hours'])} GPU-hours", f"in {units.plural(total['jobs'], 'job')}"),
        "Lost": (
            f"{units.hours(total['lost_gpu_hours'])} GPU-hours",
            f"{units.percent(total['lost_percent'])} of those measured{before}",
        ),
    }
    parts = {
        "Cost": ("cost", "lost_cost", currency, "for lost hours"),
        "Energy": ("energy_kwh", "idle_energy_kwh", " kWh", "while idle"),
        "Energy cost": ("energy_cost", "idle_energy_cost", currency, "while idle"),
        "CO2": ("co2_kg", "idle_co2_kg", " kg", "while idle"),
    }
    extent = energy_extent(total["energy_gpu_hours"], total["gpu_hours"])
    for label, (key, part, unit, why) in parts.items():
        if total.get(key) is not None:
            of_which = "" if total[part] is None else f"of which {units.hours(total[part])}{unit} {why}"
            remarks = filter(None, ("" if key == "cost" else extent, of_which))
            headlines[label] = (f"{units.hours(total[key])}{unit}", ", ".join(remarks))
    return headlines


def _released_hours() -> list[Column]:
    return [Column("gpu_hours", "GPU-h", "h"), Column("idle_gpu_hours", "Idle", "h")]


def _priced(titles: dict[str, str], total: Row) -> list[Column]:
    return [Column(key, title.strip(), "decimal") for key, title in titles.items() if key in total]
