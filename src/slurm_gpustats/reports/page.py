"""The parts of a page about a report."""

from slurm_gpustats.render.html import page
from slurm_gpustats.render.report import Report
from slurm_gpustats.reports.charts import over_time, report_figure


def report_parts(report: Report) -> list[page.Part]:
    """`report` has the columns that people are to see. The first part is its heading."""
    parts = [page.heading(report.title, [report.scope] if report.scope else [])]
    if report.headlines:  # a statement, which must fit one sheet
        figures, remarks = ({label: both[part] for label, both in report.headlines.items()} for part in (0, 1))
        parts.append(page.tiles(figures, remarks))
        parts.append(page.chart(over_time(report.about["days"], "day", height=230), "GPU-hours by day"))
    elif figure := report.rows and report_figure(report):
        parts.append(page.chart(figure, f"Chart of {report.title}"))
    parts.append(
        page.table(report)
        if report.rows
        else page.notes(["Nothing to report in this window. Check any names, or widen it."])
    )
    for section in (each for each in report.sections if each.rows):
        parts += [page.subheading(section.title), page.table(section.for_people())]
    return [*parts, page.notes(report.notes)]
