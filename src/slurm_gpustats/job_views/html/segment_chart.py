"""Adds a job's steps and phases to its timelines: named bars above them, and a line at each boundary."""

from typing import Any

from slurm_gpustats.job_views.html.tiles import headline
from slurm_gpustats.job_views.segment_lanes import Lane
from slurm_gpustats.model.runs import Segment
from slurm_gpustats.render.html.page import Figure, text
from slurm_gpustats.render.terminal import printable

_LANE_PIXELS, _GAP_PIXELS, _MARGIN_PIXELS = 24, 10, 75
_MOST_LINES = 40
_AXIS = "y99"  # above the number of any panel
_LINE = {"color": "#5a6675", "width": 1, "dash": "dash"}


def with_lanes(figure: Figure, lanes: list[Lane], unit_seconds: float) -> Figure:
    if not lanes:
        return figure
    layout = figure["layout"]
    panels, strip = layout["height"] - _MARGIN_PIXELS, _LANE_PIXELS * len(lanes)
    whole = panels + _GAP_PIXELS + strip
    lowered = {
        name: axis | {"domain": [edge * panels / whole for edge in axis["domain"]]}
        for name, axis in layout.items()
        if name.startswith("yaxis")
    }
    titles = {"tickvals": list(range(len(lanes))), "ticktext": [lane.title for lane in lanes]}
    axis = {"domain": [1 - strip / whole, 1], "range": [len(lanes) - 0.5, -0.5], "fixedrange": True, **titles}
    more = {
        f"yaxis{_AXIS[1:]}": axis | {"showgrid": False, "zeroline": False},
        "height": whole + _MARGIN_PIXELS,
        "shapes": layout["shapes"] + _boundaries(lanes, unit_seconds),
        "uniformtext": {"mode": "hide", "minsize": 11},
    }
    return {"data": [*figure["data"], _bars(lanes, unit_seconds)], "layout": layout | lowered | more}


def _bars(lanes: list[Lane], unit_seconds: float) -> dict[str, Any]:
    placed = [(row, stretch) for row, lane in enumerate(lanes) for stretch in lane.stretches]
    return {
        "type": "bar",
        "orientation": "h",
        "yaxis": _AXIS,
        "width": 0.9,
        "showlegend": False,
        "hoverinfo": "skip",
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"color": "#1c2530"},
        "y": [row for row, _ in placed],
        "base": [each.start / unit_seconds for _, each in placed],
        "x": [(each.end - each.start) / unit_seconds for _, each in placed],
        "text": [text(each.name + ("" if each.is_unbroken else ", on and off")) for _, each in placed],
        "meta": [printable(each.name) for _, each in placed],
        "customdata": [_figures(each.segment) for _, each in placed],
        "marker": {
            "color": ["#cfdcea" if each.is_unbroken else "#eef2f6" for _, each in placed],
            "line": {"color": _LINE["color"], "width": 1},
        },
    }


def _figures(segment: Segment) -> list[str]:
    """Returns its title, and then what the job's tiles show while it is chosen."""
    title = f"Step {segment.id} ({segment.name})" if segment.id else f"Phase {segment.name}"
    had_no_gpu = segment.has_known_gpus and not segment.gpus
    return [printable(title) + ", which had no GPU" * had_no_gpu, *headline(segment.summary, segment.usage).values()]


def _boundaries(lanes: list[Lane], unit_seconds: float) -> list[dict[str, Any]]:
    seconds = {round(at) for lane in lanes for each in lane.stretches for at in (each.start, each.end)}
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": _LINE, "layer": "below", "name": "boundary"}
    moments = sorted(at / unit_seconds for at in seconds) if len(seconds) <= _MOST_LINES else []
    return [line | {"x0": at, "x1": at} for at in moments]
