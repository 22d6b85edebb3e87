"""The home page, and the cluster as it is now."""

import time
from collections import Counter
from contextlib import suppress

from flask import Blueprint, g, render_template

from slurm_gpustats import units
from slurm_gpustats.batches import grouped
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.job_views.actions import alarms, policy_notes
from slurm_gpustats.job_views.html.job_table import job_table
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.privacy import PrivateError
from slurm_gpustats.query.job_results import running_results, with_actions
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.render.terminal import local_time
from slurm_gpustats.reports.cards import card_states
from slurm_gpustats.reports.demand import demand_report
from slurm_gpustats.reports.idle import worst_jobs
from slurm_gpustats.reports.losses import loss_report, window_total
from slurm_gpustats.reports.scope import Options, Scope
from slurm_gpustats.web.parameters import clusters, parameters

routes = Blueprint("overviews", __name__)
_SPANS = {1: "Today", 7: "Last 7 days", 30: "Last 30 days"}
_MOST_RUNNING, _MOST_ACCOUNTS = 25, 10
_QUEUE_SECONDS = 1
_QUEUE_COLUMNS = [Column("partition", "Partition"), Column("gpus", "All GPUs", "")]
_QUEUE_COLUMNS += [Column("waited_for_gpus", "GPUs waited for", "decimal")]


@routes.get("/")
def home() -> str:
    finder, visitor, where = g.finder, g.visitor, Filter(clusters=clusters(parameters("cluster")))
    running = running_results(finder, visitor.uid, where.clusters, _MOST_RUNNING + 1)
    runs = with_actions(finder, [each.run for each in running.runs])
    own = where._replace(users=[str(visitor.uid)])
    totals = {label: window_total(Scope(finder, own, days)) for days, label in _SPANS.items()}
    worst = next(iter(worst_jobs(Scope(finder, own, max(_SPANS)), 1)), None)
    accounts = None
    if visitor.rights is None or visitor.rights.accounts:
        led = where._replace(accounts=visitor.rights.accounts if visitor.rights else [])
        accounts = loss_report(Scope(finder, led, 7, Options(["account"]))).for_people()
    return render_template(
        "home.html",
        running=job_table(runs[:_MOST_RUNNING], with_curves=True),
        has_more=len(runs) > _MOST_RUNNING,
        warnings=[(f"Job {run.id}", note) for run in runs for note in (*alarms(run), *policy_notes(run))],
        figures={label: f"{units.hours(total['gpu_hours'])} GPU-hours" for label, total in totals.items()},
        remarks={
            label: f"{units.hours(total['lost_gpu_hours'])} lost, or {units.percent(total['lost_percent'])}"
            for label, total in totals.items()
            if total["lost_gpu_hours"] is not None
        },
        worst=worst,
        guide=worst and DEFINITIONS.get(worst["cause"]),
        accounts=accounts and accounts._replace(rows=accounts.rows[:_MOST_ACCOUNTS]),
        updated=local_time(time.time(), "%T"),
    )


@routes.get("/cluster")
def cluster() -> str:
    where, now = Filter(clusters=clusters(parameters("cluster"))), time.time()
    cards = card_states(Scope(g.finder, where, 1))
    queue = None
    with suppress(PrivateError):
        rows = demand_report(
            Scope(g.finder, where._replace(start=now - _QUEUE_SECONDS), 1, Options(["partition"]))
        ).rows
        queue = Report("the queue", _QUEUE_COLUMNS, [row for row in rows if row["waited_for_gpus"]])
    return render_template(
        "cluster.html",
        nodes=grouped(cards, lambda card: card["node"]),
        counts=Counter(card["state"] for card in cards),
        queue=queue,
        updated=local_time(now, "%T"),
    )
