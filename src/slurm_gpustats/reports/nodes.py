"""`sgpu report nodes`: each node's cards, whether jobs hold them or not."""

from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.metrics import MEMORY, UTIL
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.reports import charts
from slurm_gpustats.reports.cards import BUSY, HELD, NOTE, card_figures, gauge_columns
from slurm_gpustats.reports.definition import OF_CARDS, Definition
from slurm_gpustats.reports.scope import Options, Scope


def _report(scope: Scope) -> Report:
    columns = [
        Column("node", "Node"),
        Column("mode", "Mode"),
        Column("gpus", "GPUs", ""),
        Column("mig_instances", "MIG", ""),
    ]
    columns += [Column("held_percent", "Held", "%"), Column("memory_allocated_percent", "MemAlloc", "%")]
    columns += [Column(f"{UTIL}.mean", "Util", "%"), Column(f"{UTIL}.current", "Now", "%")]
    columns += [Column(f"{MEMORY}.mean", "Memory", "B"), Column("driver", "Driver"), Column("xids", "Xids", widest=14)]
    shown = [*columns[:4], HELD, BUSY, Column(f"{UTIL}.current", "Busy now %", "%"), *columns[-3:]]
    notes = ["Held % and Busy %, in which a kernel ran, are both of all the GPUs' time."]
    figures = card_figures(scope)
    rows = figures.node_rows()
    if len({row["cluster"] for row in rows}) > 1:
        shown.insert(1, Column("cluster", "Cluster"))
    report = scope.over_window("Nodes", [*columns, BUSY], rows, [*notes, NOTE])
    return report._replace(shown=shown, total=figures.total(), hints=["--verbose shows each GPU."])


def _for_portal(report: Report) -> Report:
    """A page has room to say what each Xid means."""
    report = report.for_people()
    columns = [Column("xids", "Xids", wraps=True) if each.key == "xids" else each for each in report.columns]
    return report._replace(
        columns=columns,
        rows=[row | {"xids": _in_words(row["xids"])} for row in report.rows],
        total=report.total and {key: value for key, value in report.total.items() if key != "xids"},
    )


def _in_words(xids: dict[str, int]) -> str:
    words = words_of("nvidia")  # the sums keep no vendor, and Xids are NVIDIA's
    return "; ".join(
        f"{words.fault_name(code)}: {words.fault(code).event}" + (f" ({times:,} times)" if times > 1 else "")
        for code, times in xids.items()
    )


def _by_card(nodes: Report) -> Report:
    """Turns the nodes report into one with a row for each card, for --verbose."""
    rows = [{"node": node["node"], **card} for node in nodes.rows for card in node["cards"]]
    columns = [Column("node", "Node"), Column("minor", "Minor", ""), *gauge_columns(UTIL, "Util", "%")]
    columns += [*gauge_columns(MEMORY, "Mem", "B"), Column("xids", "Xids")]
    return Report(nodes.title, columns, rows, [NOTE], scope=nodes.scope)


def _chart(report: Report, options: Options) -> charts.Figure:
    names, rows = charts.first_rows(report, measured="busy_percent", columns=1 + (report.columns[1].key == "cluster"))
    held = charts.series("held", rows, "held_percent", charts.GREY)
    busy = charts.series("running a kernel", rows, "busy_percent")
    return charts.bars(names, "% of the GPUs' time", [held, busy], is_stacked=False)


REPORT = Definition(
    name="nodes",
    title="Nodes",
    help="each node's cards, held or not (24 hours)",
    make=_report,
    chart=_chart,
    place=80,
    filters=OF_CARDS,
    days=1,
    in_detail=_by_card,
    for_portal=_for_portal,
)
