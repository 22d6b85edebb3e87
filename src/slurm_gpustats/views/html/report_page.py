"""The parts of a page about a report."""

from slurm_gpustats.views.html import page
from slurm_gpustats.views.html.report_charts import over_time, report_figure
from slurm_gpustats.views.report_table import Report


def report_parts(report: Report) -> list[str]:
    """`report` has the columns that people are to see."""
    parts = [page.heading(report.title, [report.scope] if report.scope else [])]
    if report.headlines:  # a statement, which must fit one sheet
        parts.append(
            page.tiles({f"{label}: {more}".rstrip(": "): figure for label, (figure, more) in report.headlines.items()})
        )
        parts.append(page.chart(over_time(report.about["days"], "day", height=220)))
    elif figure := report.rows and report_figure(report):
        parts.append(page.chart(figure))
    parts.append(page.table(report) if report.rows else page.notes(["Nothing to report."]))
    parts += [page.subheading(each.title) + page.table(each.for_people()) for each in report.sections if each.rows]
    return [*parts, page.notes(report.notes)]
