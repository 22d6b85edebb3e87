"""The list of jobs, a job, and two runs side by side: as pages, and as the CLI's JSON and CSV."""

import time
from typing import Any

from flask import Blueprint, Response, g, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from slurm_gpustats.errors import InputError
from slurm_gpustats.job_views.compare.rows import differences
from slurm_gpustats.job_views.compare.sides import sides
from slurm_gpustats.job_views.compare.table import comparison_for_screen
from slurm_gpustats.job_views.fields.job_json import jobs_json
from slurm_gpustats.job_views.fields.table import parse_format
from slurm_gpustats.job_views.html.job_page import results_parts
from slurm_gpustats.job_views.html.job_table import job_table
from slurm_gpustats.job_views.listing import list_csv
from slurm_gpustats.job_views.results import results_json
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queries import ROW_ORDERS
from slurm_gpustats.query.adviser import Adviser
from slurm_gpustats.query.filter_words import wildcard_hint
from slurm_gpustats.query.job_pages import JobPage, job_page
from slurm_gpustats.query.job_results import JobResults, results_for
from slurm_gpustats.query.step_results import asking_for_steps
from slurm_gpustats.render.forms import with_schema
from slurm_gpustats.render.html import page
from slurm_gpustats.slurm.ids import looks_like_jobs, parse_job_refs, parse_step_refs
from slurm_gpustats.web.links import this_page
from slurm_gpustats.web.list_total import listed_days, with_total
from slurm_gpustats.web.mistakes import form_kept
from slurm_gpustats.web.parameters import EVERYONE, FILTERS, clusters, filter_of, number, parameters
from slurm_gpustats.web.window import last_days, pin_window

routes = Blueprint("jobs", __name__)
_PAGE_ROWS, _MOST_ROWS, _MOST_PAGES = 25, 1000, 1000
_DEFAULT_DAYS = 7
_CSV_FIELDS = "JobID,JobName,User,Account,Partition,State,Start,Elapsed,GPUs,GPUHours,GPUUtil,MemMax,Idle,Finding,RunID"
_CSV_FIELDS += ",LostHours"
_LIST_PARAMETERS = (*FILTERS, "sort", "page", "limit")


@routes.get("/jobs")
def job_list() -> ResponseReturnValue:
    given = parameters(*_LIST_PARAMETERS, "format")
    if looks_like_jobs(given.get("search", "")) and "," not in given["search"]:
        return redirect(url_for(".job", job_id=given["search"], cluster=given.get("cluster")))
    with form_kept():
        pin_window(given, _DEFAULT_DAYS)
        return _list_page(given)
    return render_template("jobs.html", given=given)


def _list_page(given: dict[str, str]) -> ResponseReturnValue:
    where = _list_filter(given)
    found = _listed(where, given, _PAGE_ROWS, with_findings=True)
    if wants_csv(given):
        return csv_file("jobs", list_csv(found.runs, parse_format(_CSV_FIELDS)))
    order, page_number = given.get("sort", "-end"), number(given, "page", 1, _MOST_PAGES)

    def sort(key: str) -> tuple[str | None, str | None]:
        direction = {f"-{key}": "descending", key: "ascending"}.get(order)
        address = this_page(sort=key if direction == "descending" else f"-{key}")
        return address if key in ROW_ORDERS else None, direction

    return render_template(
        "jobs.html",
        given={"user": g.visitor.name} | given,
        table=with_total(job_table(found.runs, with_curves=True), found.runs, where),
        sort=sort,
        earlier=page_number > 1 and this_page(page=page_number - 1),
        later=found.has_more and this_page(page=page_number + 1),
        csv=this_page(format="csv", page=given.get("page")),
        whole_csv=found.has_more and this_page(format="csv", limit=_MOST_ROWS),
        first=page_number > 1 and this_page(),
        wider=this_page(user=EVERYONE, **last_days(90)),
    )


@routes.get("/api/v1/jobs")
def job_list_json() -> dict[str, Any]:
    given = parameters(*_LIST_PARAMETERS)
    found = _listed(_list_filter(given), given, 100, with_findings=False)
    return with_schema({"jobs": jobs_json(found.runs), "has_more": found.has_more})


@routes.get("/jobs/<job_id>")
def job(job_id: str) -> str:
    results = _results(job_id)
    if any(ref.step for ref in parse_step_refs([job_id])):
        results = asking_for_steps(results, parse_step_refs([job_id]))
    parts = results_parts(results, g.finder.settings)
    info = next((each.run.info for each in results.runs), None)
    return render_template("job.html", job_id=job_id, info=info, parts=parts, has_charts=True)


@routes.get("/api/v1/jobs/<job_id>")
def job_as_json(job_id: str) -> dict[str, Any]:
    return with_schema(results_json(_results(job_id)))


@routes.get("/compare")
def compare() -> str:
    given, parts = parameters("a", "b", "name", "user", "cluster"), []
    if ("a" in given and "b" in given) or "name" in given:
        user = given.get("user", str(g.visitor.uid))
        first, second = sides(g.finder, given.get("a"), given.get("b"), clusters(given), given.get("name"), user)
        table = comparison_for_screen(first, second, differences(first, second), [], verbose=False)
        runs = [run for side in (first, second) if side.kind != "array" for run in side.runs]
        parts = [page.subheading(table.title), page.table(table), page.notes(table.notes)]
        parts += [page.table(job_table(runs))] if runs else []
    return render_template("compare.html", given=given, parts=parts)


def wants_csv(given: dict[str, str]) -> bool:
    if given.get("format", "csv") != "csv":
        raise InputError("format can only be csv; JSON is under /api/v1")
    return "format" in given


def csv_file(name: str, text: str) -> Response:
    return Response(text, mimetype="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}.csv"'})


def _list_filter(given: dict[str, str]) -> Filter:
    """By default, the visitor's own jobs of the last week."""
    where = filter_of(given)
    if hint := wildcard_hint(where):
        g.finder.warn(hint)
    if "user" not in given:
        where = where._replace(users=[str(g.visitor.uid)])
    if where.start is None:
        where = where._replace(start=(where.end or time.time()) - _DEFAULT_DAYS * 86400)
    return where


def _listed(where: Filter, given: dict[str, str], rows: int, with_findings: bool) -> JobPage:
    size, page_number = number(given, "limit", rows, _MOST_ROWS), number(given, "page", 1, _MOST_PAGES)
    return job_page(g.finder, where, given.get("sort", "-end"), size, page_number, with_findings, listed_days(where))


def _results(job_id: str) -> JobResults:
    given = parameters("cluster")
    refs = parse_job_refs([job_id[:100]])
    if len(refs) != 1 or len(job_id) > 100:
        raise InputError("name one job, like 7, 7_3 or 7.1")
    return Adviser(g.finder).with_advice(results_for(g.finder, refs, clusters(given)).all_found())
