"""A job's timelines and heat map, as Plotly figures."""

import math
from itertools import groupby
from typing import Any

from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.job_views.html.segment_chart import with_lanes
from slurm_gpustats.job_views.html.wait_chart import with_band
from slurm_gpustats.job_views.segment_lanes import lanes_of
from slurm_gpustats.job_views.waits import wait_band
from slurm_gpustats.model.metrics import BANDWIDTH, MEMORY, POWER, SM_ACTIVITY, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.runs import Run
from slurm_gpustats.render.html.page import Figure, text
from slurm_gpustats.settings.site import IdleSettings
from slurm_gpustats.stats.curves import mean_curve
from slurm_gpustats.stats.timeline import MAX_BUCKETS, Row

MOST_LINES = 8
_PANELS = {UTIL: ("Utilisation, %", 1), SM_ACTIVITY: ("SM activity, %", 1), MEMORY: ("Memory, GiB", 2**30)}
_PANELS |= {POWER: ("Power, W", 1), BANDWIDTH: ("GB/s (estimate)", 10**9)}
COLORS = ("#2a78c2", "#e08a1e", "#2e8b57", "#c8372d", "#8461b8", "#8a5a44", "#d265a8", "#17a2b0")
PANEL_PIXELS = 140
LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom"}  # beside the chart, it would shift its time axis
_MOST_CELLS, _FEWEST_COLUMNS, _MOST_IN_A_MEAN = 16_000, 32, 32


class JobCharts:
    def __init__(self, run: Run, start: float) -> None:
        self._run, self._start = run, start
        self._gpus = [gpu for gpu in run.gpus if gpu.timeline]
        self._length = max(1.0, run.seen - start)
        self._points = min(MAX_BUCKETS, math.ceil(self._length))
        if self._length >= 3 * 3600:
            self._unit, self._unit_seconds = "hours", 3600
        elif self._length >= 3 * 60:
            self._unit, self._unit_seconds = "minutes", 60
        else:
            self._unit, self._unit_seconds = "seconds", 1
        self._step = self._length / self._points / self._unit_seconds
        self._x = {"x0": self._step / 2, "dx": self._step}

    def timelines(self, idle: IdleSettings) -> Figure:
        keys = [key for key in _PANELS if any(key in gpu.figures.gauges for gpu in self._gpus)]
        lines = [(text(gpu.label), [gpu]) for gpu in self._gpus]
        lines = lines if len(lines) <= MOST_LINES else [(f"mean of {len(lines)} GPUs", self._gpus)]
        data, layout = [], dict[str, Any](height=PANEL_PIXELS * len(keys) + 90, hovermode="x unified", legend=LEGEND)
        for panel, key in enumerate(keys):
            axis, top = str(panel + 1) if panel else "", 1 - panel / len(keys)
            scale = {"range": [0, 103]} if key.endswith("_percent") else {"rangemode": "tozero"}
            domain = [top - 0.88 / len(keys), top]
            layout[f"yaxis{axis}"] = {"title": {"text": _PANELS[key][0]}, "domain": domain, "fixedrange": True, **scale}
            for (name, gpus), color in zip(lines, COLORS, strict=False):
                style = {
                    "name": name,
                    "legendgroup": name,
                    "showlegend": not panel,
                    "line": {"color": color, "width": 1.5},
                }
                data.append({"mode": "lines", "y": self._curve(gpus, key), "yaxis": f"y{axis}", **self._x, **style})
        marks = self._idle_marks(idle) + self._xid_marks()
        return {"data": data, "layout": layout | {"xaxis": self._time_axis() | {"anchor": "free"}, "shapes": marks}}

    def with_segments(self, figure: Figure) -> Figure:
        """Adds the job's steps, phases and waits to its timelines."""
        band = wait_band(self._run, self._start, self._start + self._length, self._points)
        figure = with_band(figure, band, self._step)
        return with_lanes(figure, lanes_of(self._run, self._length / MAX_BUCKETS), self._unit_seconds)

    def heat_map(self, key: str) -> Figure:
        points = min(self._points, max(_FEWEST_COLUMNS, _MOST_CELLS // len(self._gpus)))
        curves = (self._curve([gpu], key, points) for gpu in self._gpus)
        rows = [[None if value is None else round(value) for value in curve] for curve in curves]
        step = self._length / points / self._unit_seconds
        trace = {"type": "heatmap", "z": rows, "y": [text(gpu.label) for gpu in self._gpus], "x0": step / 2, "dx": step}
        scale = {"title": {"text": _PANELS[key][0]}, "orientation": "h", "thickness": 10, "y": 1, "yanchor": "bottom"}
        trace |= {"colorscale": "Viridis", "colorbar": scale, "hoverongaps": False, "zmin": 0}
        trace["zmax"] = 100 if key == UTIL else max((value or 0 for row in rows for value in row), default=0)
        labels = {
            "autorange": "reversed",
            "type": "category",
            "fixedrange": True,
            "showgrid": False,
            "automargin": False,
        }
        layout = {"xaxis": self._time_axis() | {"showgrid": False}, "yaxis": labels}
        return {"data": [trace], "layout": {"height": min(900, 140 + 14 * len(rows)), **layout}}

    def _curve(self, gpus: list[Gpu], key: str, points: int | None = None) -> Row:
        known = [gpu for gpu in gpus if key in gpu.figures.gauges]
        # The mean of hundreds of GPUs is drawn from a sample of them. The heat maps have each one.
        sample = known[:: 1 + len(known) // (_MOST_IN_A_MEAN + 1)]
        curve = mean_curve(sample, key, self._start, self._start + self._length, points or self._points)
        return [None if value is None else round(value / _PANELS[key][1], 1) for value in curve]

    def _time_axis(self) -> dict[str, Any]:
        return {"title": {"text": f"{self._unit} since the start"}, "range": [0, self._length / self._unit_seconds]}

    def _idle_marks(self, idle: IdleSettings) -> list[dict[str, Any]]:
        """Returns shaded bands for the times in which the job as a whole was idle."""
        curve = self._curve([gpu for gpu in self._gpus if not gpu.shared], UTIL)
        marks, first = [], 0
        for is_idle, group in groupby(value is not None and value < idle.threshold_percent for value in curve):
            last = first + len(list(group))
            at_start, at_end = first == 0, last == self._points
            if is_idle and (at_start or at_end or (last - first) * self._step * self._unit_seconds >= idle.min_seconds):
                name = "never used" if at_start and at_end else "start-up" if at_start else "tail" if at_end else "idle"
                band = {"type": "rect", "fillcolor": "#e08a1e", "opacity": 0.15, "line": {"width": 0}, "layer": "below"}
                is_wide = last - first > self._points / 25
                marks.append(band | _mark(first * self._step, last * self._step, name, name if is_wide else ""))
            first = last
        return marks

    def _xid_marks(self) -> list[dict[str, Any]]:
        line = {"type": "line", "line": {"color": "#c8372d", "dash": "dot", "width": 2}}
        return [
            line | _mark(at, at, name, name)
            for code, count in (self._run.summary.xids or {}).items()
            for name in [words_of(count.vendor).fault_name(code)]
            for at in {(moment - self._start) / self._unit_seconds for moment in (count.first, count.last)}
        ]


def _mark(left: float, right: float, name: str, label: str) -> dict[str, Any]:
    position = "end" if left == right else "top center"
    words = {"text": label, "textposition": position, "textangle": 0, "yanchor": "bottom"}
    return {"x0": left, "x1": right, "yref": "paper", "y0": 0, "y1": 1, "name": name, "label": words}
