"""`sgpu report cluster`: all of a cluster's cards together."""

from collections.abc import Iterator
from datetime import datetime

from slurm_gpustats import units
from slurm_gpustats.model.metrics import MEMORY, POWER, TEMPERATURE, UTIL
from slurm_gpustats.render.report import Column, Report, Row, cell_text
from slurm_gpustats.render.terminal import printable
from slurm_gpustats.reports import charts
from slurm_gpustats.reports.cards import BUSY, HELD, NOTE, card_figures, gauge_columns
from slurm_gpustats.reports.definition import OF_CARDS, Definition
from slurm_gpustats.reports.scope import Options, Scope


def _report(scope: Scope) -> Report:
    columns = [Column("cluster", "Cluster"), Column("nodes", "Nodes", ""), Column("gpus", "GPUs", "")]
    columns += [Column("held_percent", "Held", "%"), Column("coverage", "Measured", "ratio")]
    columns += [*gauge_columns(UTIL, "Util", "%"), *gauge_columns(MEMORY, "Mem", "B")]
    columns += [Column(f"{POWER}.mean", "Power", "W"), Column(f"{TEMPERATURE}.mean", "Temp", "C")]
    columns += [Column("bandwidth_util_percent", "Bandwidth", "%"), Column("energy_kwh", "kWh", "decimal"), BUSY]
    figures = card_figures(scope)
    dated = [
        row | {"hours": [hour | {"hour": scope.in_zone(hour["hour"]).isoformat()} for hour in row["hours"]]}
        for row in figures.cluster_rows()
    ]
    shown = [
        *columns[:3],
        HELD,
        BUSY,
        Column("coverage", "Measured %", "ratio"),
        Column("energy_kwh", "Energy kWh", "decimal"),
    ]
    return scope.over_window("Clusters", columns, dated, [NOTE])._replace(shown=shown, total=figures.total())


def _by_quantity(report: Report) -> Report:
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


def _with_gaps(hours: list[Row]) -> Iterator[Row]:
    """Breaks the lines where no card reported, since they would else be drawn straight across."""
    before = None
    for hour in hours:
        began = datetime.fromisoformat(hour["hour"]).timestamp()
        if before and began - before > 3600:
            yield hour | {"gpus": None}
        before = began
        yield hour


def _chart(report: Report, options: Options) -> charts.Figure:
    """Both lines are shares of the GPUs that there were in each hour."""
    data = [
        charts.line(
            f"{printable(row['cluster'])}: {name}",
            [hour["hour"][:19] for hour in hours],
            [100 * hour[key] / hour["gpus"] if hour["gpus"] and hour[key] is not None else None for hour in hours],
        )
        for row in report.rows
        for hours in [list(_with_gaps(row["hours"]))]
        for name, key in (("held", "held_gpus"), ("running a kernel", "busy_gpus"))
    ]
    return charts.lines(data, height=360, yaxis={"title": {"text": "% of all GPUs"}, "range": [0, 103]})


REPORT = Definition(
    name="cluster",
    title="Cluster",
    help="the whole cluster's cards, held or not (24 hours)",
    make=_report,
    chart=_chart,
    place=90,
    filters=OF_CARDS,
    days=1,
    for_terminal=_by_quantity,
)
