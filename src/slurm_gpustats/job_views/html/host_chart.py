"""A job's cores and main memory over time, as a Plotly figure on the same time axis as its GPUs."""

from typing import Any

from slurm_gpustats.job_views.html.job_charts import COLORS, LEGEND, MOST_LINES, PANEL_PIXELS, JobCharts
from slurm_gpustats.render.html.page import Figure, text
from slurm_gpustats.stats.curves import host_curve
from slurm_gpustats.stats.host_timeline import HOST_CORES, HOST_MEMORY

_PANELS = ((HOST_CORES, "Cores in use", 1, "", [0.56, 1]), (HOST_MEMORY, "Host, GiB", 2**30, "2", [0.06, 0.5]))


class HostChart(JobCharts):
    def figure(self) -> Figure:
        node_runs = [node_run for node_run in self._run.node_runs if node_run.host_timeline]
        lines = [(text(node_run.node), [node_run]) for node_run in node_runs]
        lines = lines if len(lines) <= MOST_LINES else [(f"mean of {len(lines)} nodes", node_runs)]
        data, layout = (
            [],
            dict[str, Any](height=2 * PANEL_PIXELS + 90, hovermode="x unified", showlegend=True, legend=LEGEND),
        )
        for key, title, divisor, axis, domain in _PANELS:
            scale = {"domain": domain, "fixedrange": True, "rangemode": "tozero"}
            layout[f"yaxis{axis}"] = {"title": {"text": title}, **scale}
            for (name, its), color in zip(lines, COLORS, strict=False):
                curve = host_curve(its, key, self._start, self._start + self._length, self._points)
                values = [None if value is None else round(value / divisor, 2) for value in curve]
                legend = {"name": name, "legendgroup": name, "showlegend": not axis}
                style = {"mode": "lines", "line": {"color": color, "width": 1.5}}
                data.append({"y": values, "yaxis": f"y{axis}", **self._x, **legend, **style})
        return {"data": data, "layout": layout | {"xaxis": self._time_axis() | {"anchor": "free"}}}
