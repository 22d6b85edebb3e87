"""The page and its parts. All text passes through `escape` here."""

import json
from html import escape
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from slurm_gpustats.model import units
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.views.job_report import PRAISE
from slurm_gpustats.views.report_table import Column, Report, cell_text, total_cells, value_at
from slurm_gpustats.views.terminal import printable

Figure = dict[str, Any]
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"


def page(title: str, parts: list[str]) -> str:
    style, script = ((Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{text(title)}</title><style>{style}</style></head>
<body>{"".join(parts)}
<script>{get_plotlyjs()}</script>
<script>{script}</script></body></html>
"""


def text(value: str | None) -> str:
    """Escapes text for HTML. A chart's labels need it too, since Plotly reads tags in them."""
    return escape(printable(value), quote=False)


def heading(title: str, about: list[str]) -> str:
    return f"<h1>{text(title)}</h1>{notes(about)}"


def subheading(title: str) -> str:
    return f"<h2>{text(title)}</h2>"


def notes(lines: list[str]) -> str:
    return "".join(f'<p class="note">{text(line)}</p>' for line in lines)


def tiles(figures: dict[str, str]) -> str:
    """Shows headline figures, given by label, as a row of boxes."""
    return (
        '<div class="tiles">' + "".join(f"<div><b>{text(v)}</b>{text(k)}</div>" for k, v in figures.items()) + "</div>"
    )


def findings(found: list[Finding], all_well: str | None) -> str:
    """Shows the findings or, if there are none, the line `all_well`."""
    if not found:
        kind = "good" if all_well and all_well.startswith(PRAISE) else "note"
        return f'<div class="finding {kind}">{text(all_well)}</div>' if all_well else ""
    return "".join(map(_finding, found))


def script(title: str, lines: list[str]) -> str:
    """Shows lines to copy."""
    return f"{subheading(title)}<pre>" + "\n".join(map(text, lines)) + "</pre>"


def chart(figure: Figure) -> str:
    layout = {"margin": {"l": 70, "r": 20, "t": 30, "b": 45}, "font": {"family": "system-ui, sans-serif"}}
    data = json.dumps(figure | {"layout": layout | figure["layout"]}, separators=(",", ":")).replace("<", "\\u003c")
    return f'<div class="chart"><script type="application/json">{data}</script></div>'


def table(report: Report) -> str:
    head = "".join(f"<th{_align(column)}><button>{text(column.title)}</button></th>" for column in report.columns)
    rows = ("".join(_cell(value_at(row, column.key), column) for column in report.columns) for row in report.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    total = "".join(
        f"<td{_align(c)}>{text(cell)}</td>" for c, cell in zip(report.columns, total_cells(report), strict=False)
    )
    foot = total and f"<tfoot><tr>{total}</tr></tfoot>"
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody>{foot}</table></div>'


def _cell(value: Any, column: Column) -> str:
    shown = column.unknown if value is None else cell_text(value, column.unit)
    order = shown if column.unit == "text" and value is not None else value
    return f'<td{_align(column)} data-value="{escape(json.dumps(order))}">{text(shown)}</td>'


def _align(column: Column) -> str:
    return ' class="text"' if column.unit == "text" else ""


def _finding(finding: Finding) -> str:
    stake = f" ({units.hours(finding.gpu_hours)} GPU-hours)" if finding.gpu_hours >= 0.005 else ""
    sbatch = f" <code>{text(finding.sbatch)}</code>" if finding.sbatch else ""
    is_web = finding.link and finding.link.startswith(("https://", "http://"))
    link = f' <a href="{escape(finding.link or "")}">More</a>' if is_web else f" {text(finding.link or '')}"
    return (
        f'<div class="finding {finding.severity}"><p><b>{finding.code}</b>{stake}: {text(finding.message)}</p>'
        f"<p>{text(finding.fix)}{sbatch}{link}</p></div>"
    )
