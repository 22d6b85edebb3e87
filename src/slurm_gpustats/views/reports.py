"""The columns, titles and notes of each report."""

from slurm_gpustats.model import units
from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.metrics import MEMORY, POWER, TEMPERATURE, UTIL
from slurm_gpustats.query.reporter import DayReport, WindowReport
from slurm_gpustats.views.actions import action_row, actions_by, actions_table
from slurm_gpustats.views.report_table import Column, Report, Row, cell_text
from slurm_gpustats.views.terminal import iso_time, local_time

_UNMEASURED = "Unmeas. is time that was not seen, or on a shared card; it is in no other figure."


def usage_report(by: list[str], result: DayReport) -> Report:
    columns = [Column(name, name.title() if name != "qos" else "QOS", widest=22) for name in by]
    columns += [Column("jobs", "Jobs", ""), Column("gpu_hours", "GPU-h", "h"), Column("idle_gpu_hours", "Idle", "h")]
    columns += [Column("unused_gpu_hours", "Unused", "h"), Column("unmeasured_gpu_hours", "Unmeas.", "h")]
    columns += [Column(UTIL, "Util", "%"), Column("energy_kwh", "kWh", "decimal")]
    columns += [Column("gpu_hours_change_percent", "Trend", "change")]
    rows = result.rows
    currency = rows[0].get("currency", "") if rows else ""
    priced = {"cost": f"Cost {currency}", "idle_cost": "IdleCost", "energy_cost": "PowerCost", "co2_kg": "CO2 kg"}
    columns += [Column(key, title.strip(), "decimal") for key, title in priced.items() if rows and key in rows[0]]
    notes = [
        "Idle is time with no work at all. Unused is all time without a kernel, idle included; about 30% is normal. "
        f"{_UNMEASURED} Trend is GPU-hours against as many days before."
    ]
    return _over_days(f"GPU-hours by {' and '.join(by)}", columns, result, notes)


def idle_report(result: DayReport) -> Report:
    columns = [Column("id", "JobID"), Column("user", "User", widest=10), Column("jobs", "Runs", "")]
    columns += [Column("gpu_hours", "GPU-h", "h"), Column("idle_gpu_hours", "Idle", "h")]
    columns += [Column("underused_gpu_hours", "Underused", "h"), Column(UTIL, "Util", "%"), Column("cause", "Cause")]
    columns.append(Column("suspected_hang_gpu_hours", "Hung?", "h"))
    notes = [
        "Ranked by the sum of idle, underused and hung GPU-hours in these days. A hang is only suspected, from GPUs "
        "that read as busy at low power. `sgpu JOBID` says what to change."
    ]
    return _over_days("Idle and underused allocations", columns, result, notes)


def idle_now_report(rows: list[Row], idle_for: float) -> Report:
    columns = [Column("id", "JobID"), Column("user", "User", widest=10), Column("idle_gpus", "IdleGPUs", "")]
    columns += [Column("gpu_count", "Of", ""), Column("idle_for_seconds", "IdleFor", "s")]
    columns += [Column("idle_gpu_hours", "Idle GPU-h", "h"), Column("node_list", "Nodes", widest=16)]
    columns += [Column("suspected_hang_gpus", "Hung?", ""), Column("suspected_hang_seconds", "HungFor", "s")]
    note = "Hung? counts GPUs that read as busy at low power. That is a suspected hang, and not proof of one."
    notes = [note] if any(row["suspected_hang_gpus"] for row in rows) else []
    return Report(f"Running jobs with a GPU idle or hung for {units.duration(idle_for)} or more", columns, rows, notes)


def _gauge_columns(key: str, title: str, unit: str) -> list[Column]:
    parts = {"min": "Min", "mean": "Mean", "max": "Max", "current": "Now"}
    return [Column(f"{key}.{part}", f"{title}{name}", unit) for part, name in parts.items()]


def _card_notes() -> list[str]:
    return [
        "Means are for one GPU, over the time that was measured; min and max are of the hourly means. Cards that no "
        "job holds are measured only where `sgpu admin inventory` runs."
    ]


def cluster_report(result: WindowReport) -> Report:
    columns = [Column("cluster", "Cluster"), Column("nodes", "Nodes", ""), Column("gpus", "GPUs", "")]
    columns += [Column("held_percent", "Held", "%"), Column("coverage", "Measured", "ratio")]
    columns += [*_gauge_columns(UTIL, "Util", "%"), *_gauge_columns(MEMORY, "Mem", "B")]
    columns += [Column(f"{POWER}.mean", "Power", "W"), Column(f"{TEMPERATURE}.mean", "Temp", "C")]
    columns += [Column("bandwidth_util_percent", "Bandwidth", "%"), Column("energy_kwh", "kWh", "decimal")]
    dated = [row | {"hours": [hour | {"hour": iso_time(hour["hour"])} for hour in row["hours"]]} for row in result.rows]
    return _over_window("Clusters", columns, result._replace(rows=dated), _card_notes())


def cluster_blocks(report: Report) -> Report:
    """Lays the cluster report out for a screen, with a row for each quantity."""
    figures = {
        UTIL: ("Utilisation", "%"),
        MEMORY: ("Memory used", "B"),
        POWER: ("Power", "W"),
        TEMPERATURE: ("Temperature", "C"),
    }
    rows, notes = [], []
    for row in report.rows:
        for key, (label, unit) in figures.items():
            rows.append(
                {"cluster": row["cluster"], "figure": label} | {k: cell_text(v, unit) for k, v in row[key].items()}
            )
        notes.append(
            f"{row['cluster']}: {units.plural(row['gpus'], 'GPU')} on {units.plural(row['nodes'], 'node')}, "
            f"held by jobs {units.percent(row['held_percent'])} of the time "
            f"and measured {cell_text(row['coverage'], 'ratio')}; "
            f"{cell_text(row['energy_kwh'], 'decimal')} kWh; "
            f"memory bandwidth use {units.percent(row['bandwidth_util_percent'])}."
        )
    names = {"cluster": "Cluster", "figure": "Figure", "min": "Min", "mean": "Mean", "max": "Max", "current": "Now"}
    return Report(report.title, [Column(*name) for name in names.items()], rows, notes + report.notes)


def nodes_report(result: WindowReport) -> Report:
    columns = [
        Column("node", "Node"),
        Column("mode", "Mode"),
        Column("gpus", "GPUs", ""),
        Column("mig_instances", "MIG", ""),
    ]
    columns += [Column("held_percent", "Held", "%"), Column("memory_allocated_percent", "MemAlloc", "%")]
    columns += [Column(f"{UTIL}.mean", "Util", "%"), Column(f"{UTIL}.current", "Now", "%")]
    columns += [Column(f"{MEMORY}.mean", "Memory", "B"), Column("driver", "Driver"), Column("xids", "Xids", widest=14)]
    return _over_window("Nodes", columns, result, [*_card_notes(), "--verbose shows each GPU."])


def cards_report(nodes: Report) -> Report:
    """Turns the nodes report into one with a row for each card, for --verbose."""
    rows = [{"node": node["node"], **card} for node in nodes.rows for card in node["cards"]]
    columns = [Column("node", "Node"), Column("minor", "Minor", ""), *_gauge_columns(UTIL, "Util", "%")]
    columns += [*_gauge_columns(MEMORY, "Mem", "B"), Column("xids", "Xids")]
    return Report(nodes.title, columns, rows, _card_notes())


def health_report(result: WindowReport) -> Report:
    columns = [Column("node", "Node"), Column("uuid", "GPU", widest=13), Column("health", "Health")]
    columns += [Column("jobs", "Jobs hit", widest=20), Column("problems", "Problems", wraps=True)]
    return _over_window("GPUs with errors, slowdowns or misreports", columns, result, [])


def health_for_screen(report: Report) -> Report:
    """Lays the health report out for a screen.

    It names each GPU as job reports do, and gives its whole UUID, which nvidia-smi takes.
    """
    rows = []
    for row in report.rows:
        details = filter(None, ("; ".join(row["problems"]) + ".", row["cure"], row["uuid"]))
        label = f"{row['node']}:{row['slot']}" if row["slot"] else row["node"]
        rows.append(row | {"gpu": label, "details": " ".join(details)})
    columns = [Column("gpu", "GPU"), Column("health", "Health"), Column("jobs", "Job ids", widest=15)]
    return report._replace(columns=[*columns, Column("details", "Problems", wraps=True)], rows=rows)


def actions_report(actions: list[Action], start: float, end: float, by: list[str]) -> Report:
    rows, title = list(map(action_row, actions)), "Actions on idle jobs"
    notes = ["`--by user` shows who snoozes how much."] if any(row["snoozed_hours"] for row in rows) else []
    table = actions_by(title, by, rows) if by else actions_table(title, rows, notes)
    return _over_window(title, table.columns, WindowReport(table.rows, start, end), table.notes)


def _over_days(title: str, columns: list[Column], result: DayReport, notes: list[str]) -> Report:
    rows, first, last = result
    days = first if first == last else f"{first} to {last}"
    return Report(f"{title}, {days}", columns, rows, notes, {"first_day": first, "last_day": last})


def _over_window(title: str, columns: list[Column], result: WindowReport, notes: list[str]) -> Report:
    rows, start, end = result
    window = " to ".join(local_time(moment, "%Y-%m-%d %H:%M") for moment in (start, end))
    return Report(f"{title}, {window}", columns, rows, notes, {"start": iso_time(start), "end": iso_time(end)})
