"""The columns, titles and notes of the reports on cards and on actions."""

from datetime import UTC, datetime, tzinfo

from slurm_gpustats import units
from slurm_gpustats.job_views.actions import action_row, actions_by, actions_table
from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.metrics import MEMORY, POWER, TEMPERATURE, UTIL
from slurm_gpustats.render.report import Column, Report, cell_text
from slurm_gpustats.reports.reporter import WindowReport

_HELD, _BUSY = Column("held_percent", "Held %", "%"), Column("busy_percent", "Busy %", "%")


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
    columns += [Column("bandwidth_util_percent", "Bandwidth", "%"), Column("energy_kwh", "kWh", "decimal"), _BUSY]
    dated = [
        row | {"hours": [hour | {"hour": _in_zone(hour["hour"], result).isoformat()} for hour in row["hours"]]}
        for row in result.rows
    ]
    shown = [
        *columns[:3],
        _HELD,
        _BUSY,
        Column("coverage", "Measured %", "ratio"),
        Column("energy_kwh", "Energy kWh", "decimal"),
    ]
    return over_window("Clusters", columns, result._replace(rows=dated), _card_notes())._replace(shown=shown)


def cluster_blocks(report: Report) -> Report:
    """Lays the cluster report out for a screen, with a row for each quantity."""
    figures = {
        UTIL: ("Utilisation while measured", "%"),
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
            f"of whose time jobs held {units.percent(row['held_percent'])}, "
            f"kernels ran in {units.percent(row['busy_percent'])} "
            f"and we measured {cell_text(row['coverage'], 'ratio')}; "
            f"{cell_text(row['energy_kwh'], 'decimal')} kWh; "
            f"memory bandwidth use {units.percent(row['bandwidth_util_percent'])}."
        )
    names = {"cluster": "Cluster", "figure": "Figure", "min": "Min", "mean": "Mean", "max": "Max", "current": "Now"}
    return Report(
        report.title, [Column(*name) for name in names.items()], rows, notes + report.notes, scope=report.scope
    )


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
    shown = [*columns[:4], _HELD, _BUSY, Column(f"{UTIL}.current", "Busy now %", "%"), *columns[-3:]]
    notes = ["Held % and Busy %, in which a kernel ran, are both of all the GPUs' time. --verbose shows each GPU."]
    return over_window("Nodes", [*columns, _BUSY], result, notes + _card_notes())._replace(shown=shown)


def cards_report(nodes: Report) -> Report:
    """Turns the nodes report into one with a row for each card, for --verbose."""
    rows = [{"node": node["node"], **card} for node in nodes.rows for card in node["cards"]]
    columns = [Column("node", "Node"), Column("minor", "Minor", ""), *_gauge_columns(UTIL, "Util", "%")]
    columns += [*_gauge_columns(MEMORY, "Mem", "B"), Column("xids", "Xids")]
    return Report(nodes.title, columns, rows, _card_notes(), scope=nodes.scope)


def health_report(result: WindowReport) -> Report:
    columns = [Column("node", "Node"), Column("uuid", "GPU", widest=13), Column("health", "Health")]
    columns += [Column("jobs", "Jobs hit", widest=20), Column("problems", "Problems", wraps=True)]
    return over_window("GPUs with errors, slowdowns or misreports", columns, result, [])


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


def actions_report(actions: list[Action], start: float, end: float, by: list[str], zone: tzinfo | None) -> Report:
    rows, title = list(map(action_row, actions)), "Actions on idle jobs"
    notes = ["`--by user` shows who snoozes how much."] if any(row["snoozed_hours"] for row in rows) else []
    table = actions_by(title, by, rows) if by else actions_table(title, rows, notes)
    return over_window(title, table.columns, WindowReport(table.rows, start, end, zone=zone), table.notes)


def _in_zone(moment: float, result: WindowReport) -> datetime:
    return datetime.fromtimestamp(moment // 1, UTC).astimezone(result.zone)


def over_window(title: str, columns: list[Column], result: WindowReport, notes: list[str]) -> Report:
    start, end = (_in_zone(at, result) for at in (result.start, result.end))
    title, about = f"{title}, {start:%F %R} to {end:%F %R}", {"start": start.isoformat(), "end": end.isoformat()}
    return Report(title, columns, result.rows, notes, about, total=result.total)
