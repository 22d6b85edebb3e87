"""Adds a band under a job's timelines, which shows why its GPUs waited."""

from itertools import groupby
from typing import Any

from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.render.html.page import Figure

_BAND_PIXELS, _MARGIN_PIXELS = 26, 75
_AXIS = "y98"  # above the number of any panel
_PALE = ("#f5c98a", "#f0a9a0", "#d9b8e8", "#9cc7ee", "#a9dcb8", "#e8df8e", "#9adfe0", "#f2b5d4", "#c3c0e8", "#dde2e8")
_COLORS = dict(zip(WAIT_WORDS, _PALE, strict=True))


def with_band(figure: Figure, band: list[str | None], step: float) -> Figure:
    """Draws each stretch of one reason as a named bar. `step` is the length of a point of `band` on the time axis."""
    if not band:
        return figure
    layout = figure["layout"]
    share = _BAND_PIXELS / (layout["height"] - _MARGIN_PIXELS + _BAND_PIXELS)
    raised = {
        name: axis | {"domain": [min(1.0, share + edge * (1 - share)) for edge in axis["domain"]]}
        for name, axis in layout.items()
        if name.startswith("yaxis")
    }
    axis = {"domain": [0, share], "range": [-0.5, 0.5], "tickvals": [0], "ticktext": ["waits"], "fixedrange": True}
    more = {
        f"yaxis{_AXIS[1:]}": axis | {"showgrid": False, "zeroline": False},
        "height": layout["height"] + _BAND_PIXELS,
        "barmode": "overlay",
        "uniformtext": {"mode": "hide", "minsize": 11},
    }
    bars: dict[str, dict[str, Any]] = {}
    first = 0
    for reason, points in groupby(band):
        length = len(list(points))
        if reason:
            trace = bars.setdefault(reason, _trace(reason))
            for key, value in (("base", first * step), ("x", length * step), ("y", 0)):
                trace[key].append(value)
        first += length
    return {"data": [*figure["data"], *bars.values()], "layout": layout | raised | more}


def _trace(reason: str) -> dict[str, Any]:
    label = WAIT_WORDS[reason].label
    words = {"name": label, "text": label, "textposition": "inside", "insidetextanchor": "middle", "textangle": 0}
    style = {"marker": {"color": _COLORS[reason]}, "textfont": {"color": "#1c2530"}, "hoverinfo": "skip", "width": 0.9}
    return {"type": "bar", "orientation": "h", "yaxis": _AXIS, "base": [], "x": [], "y": [], **words, **style}
