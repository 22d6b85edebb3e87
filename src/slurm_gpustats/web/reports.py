"""Every report, as a page and as the CLI's JSON and CSV."""

import time
from typing import Any

from flask import Blueprint, g, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.enums import ReportKind
from slurm_gpustats.render.report import Report, report_csv
from slurm_gpustats.reports.card_reports import health_for_screen
from slurm_gpustats.reports.named_reports import GROUPINGS_OF, ReportRequest, named_report
from slurm_gpustats.reports.page import report_parts
from slurm_gpustats.web.jobs import csv_file, wants_csv
from slurm_gpustats.web.parameters import FILTERS, filter_of, number, parameters, this_page

routes = Blueprint("reports", __name__)
TITLES = {
    ReportKind.accounts: "Accounts",
    ReportKind.users: "Users",
    ReportKind.idle: "Jobs",
    ReportKind.demand: "Demand",
    ReportKind.models: "Models",
    ReportKind.statement: "Statement",
    ReportKind.actions: "Actions",
    ReportKind.nodes: "Nodes",
    ReportKind.cluster: "Cluster",
    ReportKind.health: "Health",
}
WINDOW = ("start", "end", "month", "cluster")
_PARAMETERS = (*FILTERS, "by", "limit", "running")
_OF_JOBS = ("user", "account", "partition")
_FIELDS = {
    ReportKind.demand: ("partition",),
    ReportKind.models: ("partition",),
    ReportKind.nodes: (),
    ReportKind.cluster: (),
}
_JOBS, _MOST_JOBS, _MOST_SHOWN = 20, 200, 500


@routes.get("/reports")
def first_report() -> ResponseReturnValue:
    return redirect(url_for(".report", name=ReportKind.accounts))


@routes.get("/reports/<name>")
def report(name: str) -> ResponseReturnValue:
    kind, given = _kind(name), parameters(*_PARAMETERS, "format")
    parts, is_cut = [], False
    if kind == ReportKind.statement and not {"start", "end"} & given.keys():
        given.setdefault("month", g.finder.calendar.day(time.time())[:7])
    if kind != ReportKind.statement or "account" in given or "format" in given:
        result = _report(kind, given)
        if wants_csv(given):
            return csv_file(name, report_csv(result))
        is_cut = kind == ReportKind.idle and not {"by", "limit"} & given.keys() and len(result.rows) == _JOBS
        result = health_for_screen(result) if kind == ReportKind.health else result.for_people()
        if len(result.rows) > _MOST_SHOWN:
            cut = f"These are the first {_MOST_SHOWN} of {len(result.rows):,} rows; the CSV has them all."
            result = result._replace(rows=result.rows[:_MOST_SHOWN], notes=[cut, *result.notes])
        parts = report_parts(result)
    return render_template(
        "report.html",
        kind=kind,
        given=given,
        parts=parts,
        has_charts=True,
        others={each: (title, _address(each, given)) for each, title in TITLES.items()},
        longer=is_cut and this_page(given, limit=_MOST_JOBS),
        fields=_FIELDS.get(kind, _OF_JOBS),
        groupings=GROUPINGS_OF.get(kind, ()),
        windows={days: this_page(given, ["end", "month"], start=f"now-{days}days") for days in (1, 7, 30, 90, 365)},
        csv=this_page(given, format="csv"),
    )


@routes.get("/api/v1/reports/<name>")
def report_as_json(name: str) -> dict[str, Any]:
    result = _report(_kind(name), parameters(*_PARAMETERS))
    return {"schema": 1, **result.about, "rows": result.rows}


def _address(kind: ReportKind, given: dict[str, str]) -> str:
    """That of another report, with the window and those of the filters that it takes."""
    kept = {key: value for key, value in given.items() if key in (*WINDOW, *_FIELDS.get(kind, _OF_JOBS))}
    return url_for(".report", name=kind, **kept)  # type: ignore[arg-type]


def _kind(name: str) -> ReportKind:
    if name not in ReportKind.__members__:
        raise NotFound(f"There is no such report. Choose one of {', '.join(ReportKind)}.")
    return ReportKind(name)


def _report(kind: ReportKind, given: dict[str, str]) -> Report:
    if given.get("running", "1") != "1":
        raise InputError("running can only be 1; leave it out for all jobs")
    asked = ReportRequest(kind, given.get("by"), "running" in given, None, number(given, "limit", _JOBS, _MOST_JOBS))
    return named_report(g.finder, filter_of(given, g.finder.calendar.zone), asked.checked())[0]
