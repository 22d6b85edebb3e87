"""Where a report's rows lead: to a page whose total is the row's figure."""

from collections import Counter
from typing import Any

from flask import g, url_for

from slurm_gpustats.model.filters import Filter
from slurm_gpustats.render.report import Report, Row
from slurm_gpustats.reports.losses import LOST
from slurm_gpustats.reports.periods import PERIODS, span_of
from slurm_gpustats.reports.registry import Request
from slurm_gpustats.web.links import jobs_link, report_link
from slurm_gpustats.web.parameters import EVERYONE, FILTERS, is_plain_value
from slurm_gpustats.web.window import WINDOW

_WORST_FIRST = f"-{LOST.key}"
_OF_HEALTH = ("gpu", "node", "jobs", "some_jobs")
_MOST_LINKED_JOBS = 200  # servers refuse a much longer address


class RowLinks:
    """The links of one report. A row that no filter can pick out, such as a model's, leads nowhere."""

    def __init__(self, request: Request, where: Filter, report: Report) -> None:
        self._target = request.definition.leads_to
        self._is_health = request.definition.name == "health"
        self._by = request.options.by or ["user"]  # a statement's rows are its members
        # Sums are of whole days, even if the page was asked for from some moment of the first.
        self._kept: dict[str, Any] = {
            name: report.about[name] for name in ("first_day", "last_day") if name in report.about
        }
        self._kept["user"] = g.given.get("user") or ",".join(where.users) or EVERYONE
        # A filter matches a name in any letter case, and would add up the rows of all its spellings.
        spellings = {(name, str(row.get(name))) for row in report.rows for name in self._by}
        self._spellings = Counter((name, value.lower()) for name, value in spellings)

    def decides(self, key: str, row: Row) -> bool:
        """Whether this cell's link is for `address` to give. Ids and causes lead to the same pages everywhere."""
        if self._is_health and key in _OF_HEALTH:
            return True
        return key in (*FILTERS, *PERIODS, LOST.key) and ("id" not in row or key in (LOST.key, "user"))

    def address(self, key: str, row: Row) -> str | None:
        """Returns where a cell leads, if anywhere."""
        if self._is_health and key in _OF_HEALTH:
            return self._of_health(key, row)
        if "id" in row:
            return self._of_job(key, row)
        narrowed = self._narrowed(row) if self._target and key in self._by else None
        if narrowed is None or self._target is None:
            return None
        if self._target == "users" and narrowed["user"] != EVERYONE:
            return jobs_link(**narrowed, sort=_WORST_FIRST)
        return report_link(self._target, **narrowed)

    @staticmethod
    def _of_health(key: str, row: Row) -> str | None:
        """Only names and ids lead on. No other page has a cost or a count of failures as its total."""
        cluster = g.given.get("cluster") and (row.get("cluster") or g.given["cluster"])
        if key == "gpu" and "anchor" in row:
            return f"#{row['anchor']}"
        if key in ("gpu", "node"):
            return report_link("nodes", nodes=row["node"], cluster=cluster) if is_plain_value(row["node"]) else None
        jobs = row["jobs"]
        if len(jobs) == 1:
            return url_for("jobs.job", job_id=jobs[0], cluster=cluster)
        if not 0 < len(jobs) <= _MOST_LINKED_JOBS:
            return None
        # A node is judged by all jobs, so the page's other filters could hide some of these.
        dropped: dict[str, Any] = {name: None for name in FILTERS if name not in WINDOW}
        return jobs_link(**dropped | {"user": EVERYONE, "cluster": cluster, "job": ",".join(jobs)})

    def _of_job(self, key: str, row: Row) -> str | None:
        """A job's own page has all its hours, so those that it lost in these days lead to its runs in the list."""
        if not is_plain_value(row["user"]):
            return None
        kept = self._kept | {"user": row["user"], "sort": _WORST_FIRST}
        if key == "user":
            return jobs_link(**kept)
        own = {name: row[name] for name in ("cluster", "account") if is_plain_value(row[name])}
        return jobs_link(**kept | own, job=row["job_id"]) if self._is_listed(row) else None

    @staticmethod
    def _is_listed(row: Row) -> bool:
        """Whether the job has an id and is not pruned, and the page is not of only some of its tasks or runs."""
        return bool(row["job_id"] and row["run_id"]) and not set(g.given.get("job", "")) & set("_+r")

    def _narrowed(self, row: Row) -> dict[str, Any] | None:
        narrowed = dict(self._kept)
        for name in self._by:
            value = row.get(name)
            if name in PERIODS:
                first, last = span_of(row[name], name)
                narrowed |= {
                    "first_day": max(first, narrowed["first_day"]),
                    "last_day": min(last, narrowed["last_day"]),
                }
            elif name in FILTERS and is_plain_value(value) and self._spellings[name, row[name].lower()] == 1:
                narrowed[name] = value
            else:
                return None
        return narrowed
