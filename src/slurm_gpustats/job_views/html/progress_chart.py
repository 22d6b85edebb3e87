"""A job's rate of work over time, as a Plotly figure on the same time axis as its GPUs."""

from slurm_gpustats.accounting.progress import rate_curve
from slurm_gpustats.job_views.html.job_charts import COLORS, PANEL_PIXELS, JobCharts
from slurm_gpustats.render.html.page import Figure, text


class ProgressChart(JobCharts):
    def figure(self, unit: str) -> Figure:
        curve = rate_curve(self._run, unit, self._start, self._start + self._length, self._points)
        values = [value and float(f"{value:.4g}") for value in curve]
        line = {"y": values, "name": text(f"{unit}/s"), "mode": "lines", "line": {"color": COLORS[0], "width": 1.5}}
        axis = {"title": {"text": line["name"]}, "fixedrange": True, "rangemode": "tozero"}
        layout = {"height": PANEL_PIXELS + 90, "hovermode": "x unified", "xaxis": self._time_axis(), "yaxis": axis}
        return {"data": [line | self._x], "layout": layout}
