"""Gathers each report's rows."""

import time
from datetime import date, timedelta
from typing import Any

from slurm_gpustats.analysis.card_report import CardFigures
from slurm_gpustats.analysis.health_report import health_rows
from slurm_gpustats.analysis.story import tell_story
from slurm_gpustats.analysis.usage_report import usage_figures, usage_rows
from slurm_gpustats.core.calendar import Calendar
from slurm_gpustats.core.errors import InputError
from slurm_gpustats.core.metrics import UTIL
from slurm_gpustats.core.query import Filter, JobQuery, JobRef, LossQuery, LossRow, Source, UsageQuery
from slurm_gpustats.core.records import Gpu, Job
from slurm_gpustats.tasks.answer import judged
from slurm_gpustats.tasks.databases import NOT_SET_UP
from slurm_gpustats.tasks.query import JobFinder
from slurm_gpustats.views import reports
from slurm_gpustats.views.report_table import Report
from slurm_gpustats.views.terminal import iso_time, local_time

_FRESH_SECONDS = 300.0


class Reporter:
    def __init__(self, finder: JobFinder, where: Filter, default_days: float) -> None:
        source = finder.sources.site or finder.sources.personal()
        if source is None:
            raise InputError(NOT_SET_UP)
        self._finder, self._settings, self._where = finder, finder.settings, where
        self._source: Source = source
        self._now = time.time()
        self._end = self._now if where.end is None else where.end
        self._start = self._end - default_days * 86400 if where.start is None else where.start
        calendar = Calendar(self._settings.timezone)
        # The end is not included, so a window that ends at midnight does not take in the next day.
        self._last_day = calendar.day(max(self._start, self._end - 0.001))
        self._first_day = (
            calendar.day(self._start) if where.start is not None else _plus(self._last_day, 1 - default_days)
        )

    def usage(self, by: list[str]) -> Report:
        priced = self._settings.rates.gpu_hour_by_model and "model" not in by
        query = self._days()._replace(by=[*by, "model"] if priced else by)
        length = (date.fromisoformat(self._last_day) - date.fromisoformat(self._first_day)).days + 1
        before = query._replace(first_day=_plus(self._first_day, -length), last_day=_plus(self._first_day, -1))
        rows = usage_rows(by, self._source.usage(query), self._source.usage(before), self._settings.rates)
        return self._dated(reports.usage_report(by, rows, self._days_text()))

    def idle(self, limit: int) -> Report:
        rules = self._settings.findings
        levels = rules.low_utilization_percent / 100, rules.healthy_utilization_percent / 100
        losses = self._source.losses(LossQuery(self._days(), *levels, limit, rules.exempt_partitions, rules.exempt_qos))
        refs = [JobRef(run_id=run_id) for loss in losses for run_id in loss.worst_run_ids]
        recorded = self._source.jobs(JobQuery(Filter(refs=refs), gpus=True, timelines=True)) if refs else []
        runs = {run.run_id: self._finder.assembled(run) for run in recorded}
        rows = [self._loss_row(loss, [runs[each] for each in loss.worst_run_ids if each in runs]) for loss in losses]
        return self._dated(reports.idle_report(rows, self._days_text()))

    def idle_now(self, idle_for: float, limit: int) -> Report:
        from slurm_gpustats.analysis.findings import is_exempt

        rows: list[dict[str, Any]] = []
        for job in self._finder.listed(JobQuery(self._where._replace(running=True, start=None, end=None), gpus=True)):
            # A node that has gone silent, or a suspended job, proves nothing about now.
            fresh = {stay.node for stay in job.stays if self._now - stay.seen < _FRESH_SECONDS}
            quiet = [(_quiet_seconds(gpu), gpu) for gpu in job.gpus if gpu.node in fresh]
            quiet = [(seconds, gpu) for seconds, gpu in quiet if seconds and seconds >= idle_for]
            if quiet and job.info.state != "SUSPENDED" and not is_exempt(job, self._settings.findings):
                rows.append(
                    {"id": job.id, "run_id": job.run_id, "user": job.info.user, "account": job.info.account}
                    | {"gpu_count": job.gpu_count, "idle_gpus": len(quiet), "node_list": job.nodes}
                    | {"idle_for_seconds": max(seconds for seconds, _ in quiet)}
                    | {"idle_gpu_hours": sum(seconds * gpu.share for seconds, gpu in quiet) / 3600}
                )
        return reports.idle_now_report(sorted(rows, key=lambda row: -row["idle_gpu_hours"])[:limit], idle_for)

    def cluster(self) -> Report:
        return self._timed(reports.cluster_report(self._card_figures().cluster_rows(), self._window_text()))

    def nodes(self) -> Report:
        return self._timed(reports.nodes_report(self._card_figures().node_rows(), self._window_text()))

    def health(self) -> Report:
        return self._timed(reports.health_report(health_rows(self._source.health(self._window())), self._window_text()))

    def _card_figures(self) -> CardFigures:
        where = self._window()
        if where._replace(nodes=[], clusters=[], start=None, end=None) != Filter():
            raise InputError("this report is about cards, not jobs; narrow it with -N, -M, -S, -E or --month alone")
        faults = self._source.health(where).faults
        return CardFigures(self._source.cards(where), faults, self._start, self._end, self._now)

    def _loss_row(self, loss: LossRow, runs: list[Job]) -> dict[str, Any]:
        if len(runs) == 1:
            findings = judged(self._finder, runs[0]).findings
        else:
            findings = tell_story("", "array", runs, self._settings.findings, list).findings if runs else []
        cause = max((each for each in findings if each.gpu_hours), key=lambda each: each.gpu_hours, default=None)
        is_array = bool(runs) and runs[0].info.array_job_id is not None
        return {
            "id": runs[0].id if runs and not is_array else str(loss.job_id),
            "run_id": runs[0].run_id if runs else None,
            "job_id": loss.job_id,
            "array": is_array,
            "name": runs[0].info.name if runs else None,
            "cluster": loss.cluster,
            "user": loss.user,
            "account": loss.account,
            "jobs": loss.runs,
            **usage_figures(loss.usage),
            "underused_gpu_hours": loss.underused_seconds / 3600,
            "lost_gpu_hours": (loss.usage.idle + loss.underused_seconds) / 3600,
            "cause": cause.code if cause else None,
            "message": cause.message if cause else None,
        }

    def _days(self) -> UsageQuery:
        return UsageQuery(self._where, self._first_day, self._last_day)

    def _window(self) -> Filter:
        return self._where._replace(start=self._start, end=self._end)

    def _days_text(self) -> str:
        return self._first_day if self._first_day == self._last_day else f"{self._first_day} to {self._last_day}"

    def _window_text(self) -> str:
        return " to ".join(local_time(moment, "%Y-%m-%d %H:%M") for moment in (self._start, self._end))

    def _dated(self, report: Report) -> Report:
        return report._replace(about={"first_day": self._first_day, "last_day": self._last_day})

    def _timed(self, report: Report) -> Report:
        return report._replace(about={"start": iso_time(self._start), "end": iso_time(self._end)})


def _plus(day: str, days: float) -> str:
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()


def _quiet_seconds(gpu: Gpu) -> float:
    """Zero where it is not known. A slice or shard that never had a process has been quiet all along."""
    figures = gpu.figures
    if figures.interruption and figures.interruption.code in ("sampler_died", "gpu_lost", "hung", "crashed"):
        return 0.0
    if figures.is_doubted(UTIL):  # it may have worked since it was last seen at rest
        return 0.0
    return figures.numbers.get("quiet_seconds", figures.idle.unused if figures.idle else 0.0)
