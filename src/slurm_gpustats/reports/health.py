"""`sgpu report health`: cards with errors, slowdowns or misreports, or that fall behind their neighbours."""

from statistics import median

from slurm_gpustats.accounting.health import health_of
from slurm_gpustats.accounting.summary import gravest, merge_doubts, merge_xids
from slurm_gpustats.batches import grouped
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Figures, XidCount
from slurm_gpustats.model.metrics import FAULT_COUNTS, FAULT_SLOWDOWNS
from slurm_gpustats.model.queries import GpuFault, GpuLoad
from slurm_gpustats.render.report import Column, Report, Row
from slurm_gpustats.reports import charts
from slurm_gpustats.reports.definition import Definition
from slurm_gpustats.reports.scope import Options, Scope

_SLOWER_PERCENT = 10.0
_HOTTER_DEGREES = 10.0
_LOADED_SECONDS = 600.0
_ORDER = {"failure": 0, "warning": 1, "ok": 2}
_RESET = "Reset the card when it is free."
_UPDATE = "Update the driver if it goes on."
_CURES = {
    ReasonCode.GPU_LOST: "Reset the card, or reboot the node.",
    ReasonCode.STUCK_UTILIZATION: _RESET,
    ReasonCode.HIDDEN_WORK: f"{_RESET} {_UPDATE}",
    ReasonCode.PROFILING_ZERO: _RESET,
    ReasonCode.DRIVER_CRASHED: f"{_RESET} {_UPDATE}",
    ReasonCode.DRIVER_HUNG: f"{_RESET} {_UPDATE}",
    ReasonCode.SCRAMBLED_PROCESSES: _UPDATE,
}


def health_rows(found: list[GpuFault], loads: list[GpuLoad]) -> list[Row]:
    """Returns a row for each card with a problem, failures first."""
    faults = grouped(found, lambda fault: fault.card_uuid or f"{fault.node}:{fault.slot}")
    laggards = _laggards(loads)
    cards: dict[str, GpuFault | GpuLoad] = {load.card_uuid: load for load in loads if load.card_uuid in laggards}
    cards |= {uuid: each[-1] for uuid, each in faults.items()}
    rows = [_row(card, faults.get(uuid, []), laggards.get(uuid, {})) for uuid, card in cards.items()]
    return sorted(
        (row for row in rows if row["problems"]),
        key=lambda row: (_ORDER[row["health"]], row["node"], row["uuid"] or ""),
    )


def _row(card: GpuFault | GpuLoad, faults: list[GpuFault], lag: dict[str, float]) -> Row:
    numbers, runs = {}, [fault.figures for fault in faults]
    for key in (*FAULT_COUNTS, *FAULT_SLOWDOWNS):
        if values := [each.numbers[key] for each in runs if key in each.numbers]:
            numbers[key] = max(values) if key in FAULT_SLOWDOWNS else sum(values)
    xids = merge_xids(each.xids for each in runs) or {}
    doubts = merge_doubts(runs)
    reason = gravest(reason for each in runs for reason in (each.interruption, *each.unavailable.values()))
    verdict, problems = health_of(Figures(numbers=numbers, xids=xids, interruption=reason, doubts=doubts))
    names = [words_of(count.vendor).fault_name(code) for code, count in xids.items()]
    problems += [name for name in names if name not in problems]
    if "slower_percent" in lag:
        problems.append(f"{lag['slower_percent']:.0f}% slower than its neighbours")
    if "hotter_celsius" in lag:
        problems.append(f"{lag['hotter_celsius']:.0f} C hotter than its neighbours")
    return {
        "node": card.node,
        "uuid": card.card_uuid,
        "model": card.model,
        "health": "warning" if lag and verdict != "failure" else verdict,
        "problems": problems,
        "xids": {code: count.times for code, count in xids.items()},
        **{key: numbers.get(key) for key in (*FAULT_COUNTS, *FAULT_SLOWDOWNS)},
        **{key: lag.get(key) for key in ("slower_percent", "hotter_celsius")},
        "jobs": list(dict.fromkeys([fault.job for fault in faults] + getattr(card, "jobs", []))),
        "misreports": [doubt.code for doubt in doubts],
        "slot": faults[-1].slot if faults else None,
        "cure": _cure([doubt.code for doubt in doubts] + ([reason.code] if reason else []), xids),
    }


def _cure(codes: list[ReasonCode], xids: dict[str, XidCount]) -> str | None:
    cures = [_CURES[code] for code in codes if code in _CURES]
    described = [words_of(count.vendor).fault(code) for code, count in xids.items()]
    cures += [xid.admin_action for xid in described if xid.blame in ("hardware", "driver")]
    return " ".join(dict.fromkeys(cures)) or None


def _laggards(loads: list[GpuLoad]) -> dict[str, dict[str, float]]:
    """Finds cards that run slower or hotter under heavy load than the median of the others of their model and node."""
    by_node = grouped((load for load in loads if load.seconds >= _LOADED_SECONDS), lambda load: (load.node, load.model))
    laggards: dict[str, dict[str, float]] = {}
    for group in by_node.values():
        for load in group:
            clocks = [other.sm_clock_mhz for other in group if other is not load and other.sm_clock_mhz]
            heats = [other.temperature_celsius for other in group if other is not load and other.temperature_celsius]
            if load.sm_clock_mhz and clocks:
                slower = 100 - 100 * load.sm_clock_mhz / median(clocks)
                if slower >= _SLOWER_PERCENT:
                    laggards.setdefault(load.card_uuid, {})["slower_percent"] = slower
            if load.temperature_celsius and heats:
                hotter = load.temperature_celsius - median(heats)
                if hotter >= _HOTTER_DEGREES:
                    laggards.setdefault(load.card_uuid, {})["hotter_celsius"] = hotter
    return laggards


def _report(scope: Scope) -> Report:
    rows = health_rows(scope.source.faults(scope.window), scope.source.loads(scope.window))
    columns = [Column("node", "Node"), Column("uuid", "GPU", widest=13), Column("health", "Health")]
    columns += [Column("jobs", "Jobs hit", widest=20), Column("problems", "Problems", wraps=True)]
    return scope.over_window("GPUs with errors, slowdowns or misreports", columns, rows, [])


def _for_screen(report: Report) -> Report:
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


def _chart(report: Report, options: Options) -> charts.Figure:
    names, rows = charts.first_rows(report)
    return charts.bars(names, "Jobs hit", [("jobs", [len(row["jobs"]) for row in rows], {"color": charts.ORANGE})])


REPORT = Definition(
    name="health",
    title="Health",
    help="GPUs with errors, that misreport, or that are slow or hot",
    make=_report,
    chart=_chart,
    place=95,
    for_terminal=_for_screen,
    for_portal=_for_screen,
)
