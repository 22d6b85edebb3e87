"""Every report, as a page and as the CLI's JSON and CSV."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, url_for
from flask import request as http_request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from slurm_gpustats.errors import InputError
from slurm_gpustats.render.forms import with_schema
from slurm_gpustats.render.html.report_page import report_parts
from slurm_gpustats.render.report import Report, report_csv
from slurm_gpustats.reports.definition import Definition
from slurm_gpustats.reports.registry import REPORTS, Request, checked_request, this_month
from slurm_gpustats.reports.scope import USUAL_ROWS
from slurm_gpustats.web.jobs import csv_file, wants_csv
from slurm_gpustats.web.links import report_link, this_page
from slurm_gpustats.web.mistakes import form_kept, in_field
from slurm_gpustats.web.parameters import FILTERS, filter_of, number, parameters
from slurm_gpustats.web.window import WINDOW

routes = Blueprint("reports", __name__)
_PARAMETERS = (*FILTERS, "by", "limit", "running")
_USUAL_FIELDS = ("user", "account", "partition")  # the form has a field for another filter only while it is in use
_HIGHEST_LIMIT, _MOST_SHOWN = 200, 500


@routes.get("/reports")
def first_report() -> ResponseReturnValue:
    return redirect(url_for(".report", name=next(iter(REPORTS))))


@routes.get("/reports/<name>")
def report(name: str) -> ResponseReturnValue:
    definition, given = _definition(name), parameters(*_PARAMETERS, "format")
    parts, is_cut, g.links = [], False, definition.links
    if definition.is_monthly and not {*WINDOW, "job"} & given.keys():
        given.setdefault("month", this_month(g.finder))
    with form_kept():
        if not definition.required or definition.required.name in given or "format" in given:
            request, result = _report(definition, given)
            if wants_csv(given):
                return csv_file(name, report_csv(result))
            is_cut = (
                "limit" in definition.options and not {"by", "limit"} & given.keys() and len(result.rows) == USUAL_ROWS
            )
            result = definition.for_portal(result)
            if len(result.rows) > _MOST_SHOWN:
                cut = f"These are the first {_MOST_SHOWN} of {len(result.rows):,} rows; the CSV has them all."
                result = result._replace(rows=result.rows[:_MOST_SHOWN], notes=[cut, *result.notes])
            parts = report_parts(result, request.chart(result))
    return render_template(
        "report.html",
        definition=definition,
        given=given,
        parts=parts,
        has_charts=True,
        tabs=[(each, report_link(each.name)) for each in REPORTS.values()],
        longer=is_cut and this_page(limit=_HIGHEST_LIMIT),
        fields=_fields(definition),
    )


@routes.get("/api/v1/reports/<name>")
def report_as_json(name: str) -> dict[str, Any]:
    _, result = _report(_definition(name), parameters(*_PARAMETERS))
    return with_schema(result.document())


def _fields(definition: Definition) -> list[str]:
    required = [definition.required.name] if definition.required else []
    picking = ["job", "search", "workdir"] if definition.is_personal else []
    return [name for name in dict.fromkeys([*_USUAL_FIELDS, *required, *picking]) if name in definition.filters.names]


def _definition(name: str) -> Definition:
    if name not in REPORTS:
        raise NotFound(f"There is no such report. Choose one of {', '.join(REPORTS)}.")
    return REPORTS[name]


def _report(definition: Definition, given: dict[str, str]) -> tuple[Request, Report]:
    if given.get("running", "1") != "1":
        raise InputError("running can only be 1; leave it out for all jobs")
    limit = number(given, "limit", USUAL_ROWS, _HIGHEST_LIMIT)
    with in_field("by"):
        request = checked_request(definition.name, given.get("by"), "running" in given, None, limit)
    if definition.is_personal and not http_request.args.get("user", "").strip():
        given.pop("user", None)  # an empty field means everyone only where that is the default
    where = filter_of(given)
    return request, request.report(g.finder, where if "user" in given else request.for_user(where, g.visitor.uid))
