"""A job's timelines as charts in the terminal."""

from slurm_gpustats import units
from slurm_gpustats.accounting.progress import rate_curve
from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.job_views.segment_lanes import Lane, lanes_of
from slurm_gpustats.job_views.waits import wait_band
from slurm_gpustats.model.metrics import MEMORY, METRICS, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run
from slurm_gpustats.render.terminal import Terminal, cut, printable
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.timeline import Row

_HEIGHT = 6
_AXIS_WIDTH = 10
_MOST_SEPARATE_GPUS = 4


def plot_lines(run: Run, terminal: Terminal) -> list[str]:
    gpus = [gpu for gpu in run.gpus if gpu.timeline]
    if not gpus or run.start is None:
        return ["", "No timeline is kept for this job."] if run.node_runs else []
    together = f", mean of {len(gpus)} GPUs" if len(gpus) > 1 else ""
    apart = [(UTIL, f", {printable(gpu.label)}", [gpu]) for gpu in gpus]
    charts = apart if len(gpus) <= _MOST_SEPARATE_GPUS else [(UTIL, together, gpus)]
    charts += [(key, together, gpus) for key in (SM_ACTIVITY, MEMORY, POWER)]
    width = chart_width(terminal)
    column_seconds = max(1.0, run.seen - run.start) / width
    lanes = lanes_of(run, column_seconds)
    rulers = [f"{lane.title:>{_AXIS_WIDTH}}  {_ruler(lane, column_seconds, width)}" for lane in lanes]
    band = wait_band(run, run.start, max(run.seen, run.start + 1), width)
    letters = "".join(WAIT_WORDS[reason].letter if reason else " " for reason in band)
    rulers = [f"{'waits':>{_AXIS_WIDTH}}  {terminal.paint(letters.rstrip(), 'yellow')}", *rulers] if band else rulers
    drawn = [_chart(run, run.start, key, which, its, terminal) for key, which, its in charts]
    for each in run.progress:
        curve = rate_curve(run, each.unit, run.start, max(run.seen, run.start + 1), width)
        per, factor = ("second", 1) if (each.per_second or 0) >= 10 else ("hour", 3600)
        title, scaled = f"Progress, {printable(each.unit)} each {per}", [rate and rate * factor for rate in curve]
        drawn.append(chart_lines(title, scaled, "", 0.0, run.seen - run.start, terminal))
    lines = [line for chart in drawn if chart for line in (*chart, *rulers)]
    if lines and not all(stretch.is_unbroken for lane in lanes for stretch in lane.stretches):
        lines.append("Dots mark what ran on and off, from its first start to its last end.")
    if lines and band:
        key = ", ".join(f"{words.letter} {words.label}" for reason, words in WAIT_WORDS.items() if reason in band)
        lines += terminal.wrap(f"Waits: {key}.")
    return lines


def _ruler(lane: Lane, column_seconds: float, width: int) -> str:
    """Draws a bar at each boundary, with the names between them."""
    line = ""
    for stretch in lane.stretches:
        first, last = (min(width - 1, round(at / column_seconds)) for at in (stretch.start, stretch.end))
        if first > len(line):
            line = (f"{line}│" if line else line).ljust(first)
        room = last - len(line) - 1
        if room >= 0:
            name = cut(printable(stretch.name), room) if room > 2 else ""
            line += "│" + name.ljust(room, "─" if stretch.is_unbroken else ".")
    return f"{line}│"


def _chart(run: Run, start: float, key: str, which: str, gpus: list[Gpu], terminal: Terminal) -> list[str]:
    metric, width = METRICS[key], chart_width(terminal)
    curve = mean_curve([gpu for gpu in gpus if key in gpu.figures.gauges], key, start, max(run.seen, start + 1), width)
    whole_card = " (the whole card's)" if any(gpu.shared for gpu in gpus) else ""
    top = 100.0 if metric.unit == "%" else 0.0
    return chart_lines(f"{metric.label}{which}{whole_card}", curve, metric.unit, top, run.seen - start, terminal)


def chart_width(terminal: Terminal) -> int:
    return terminal.width - _AXIS_WIDTH - 2


def chart_lines(title: str, curve: Row, unit: str, top: float, length: float, terminal: Terminal) -> list[str]:
    """Draws a curve that is `length` seconds long. Its scale reaches `top`, or its highest value if that is more."""
    known, width = [value for value in curve if value is not None], len(curve)
    if not known:
        return []
    top = max(top, *known) or 1.0
    lines = ["", terminal.paint(title, "bold")]
    for level in reversed(range(_HEIGHT)):
        label = units.quantity(top, unit) if level == _HEIGHT - 1 else "" if level else "0"
        lines.append(f"{label:>{_AXIS_WIDTH}} │{terminal.paint(_layer(curve, top, level, terminal), 'cyan')}")
    ticks = "start".ljust(width // 2 - 3) + units.duration(length / 2)
    return [
        *lines,
        " " * (_AXIS_WIDTH + 1) + "└" + "─" * width,
        " " * (_AXIS_WIDTH + 2) + ticks + units.duration(length).rjust(width - len(ticks)),
    ]


def _layer(curve: Row, top: float, level: int, terminal: Terminal) -> str:
    """Draws one line of a chart. `level` counts from the bottom."""
    marks = " ▁▂▃▄▅▆▇█" if terminal.unicode else " ...ooo##"
    eighths = [None if value is None else round((value / top * _HEIGHT - level) * 8) for value in curve]
    return "".join(("?" if level == 0 else " ") if part is None else marks[max(0, min(8, part))] for part in eighths)
