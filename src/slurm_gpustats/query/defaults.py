"""What a query means when it leaves something out, or names it in short."""

import os
import re
import time

from slurm_gpustats.errors import InputError
from slurm_gpustats.model.calendar import Calendar
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.job_info import RUNNING_STATES
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.slurm.cluster import local_cluster
from slurm_gpustats.slurm.times import parse_time


def clusters_meant(settings: Settings, given: list[str] | None = None) -> list[str]:
    """Returns the clusters to query: as in sacct, the local one unless others are named. An empty list means all."""
    if given and {"all", "-1"} & set(map(str.lower, given)):
        return []
    local = settings.cluster or local_cluster()
    if not given:
        return [local] if local else []
    return [local if local and name.lower() == local.lower() else name for name in given]


def with_defaults(where: Filter, all_users: bool) -> Filter:
    """Applies sacct's defaults to a filter.

    It means your own jobs, unless you are root or name users, jobs or nodes. It starts at midnight, unless it names
    jobs. If it has only states such as RUNNING, it means the jobs in them now, or at the start that was given.
    """
    where = where._replace(queued=where.end is not None and not where.states)
    if all_users:
        where = where._replace(users=[])
    elif not (where.users or where.refs or where.nodes or os.geteuid() == 0):
        where = where._replace(users=[str(os.geteuid())])
    if where.states and set(where.states) <= RUNNING_STATES and where.end is None:
        return where._replace(running=True) if where.start is None else where._replace(end=where.start + 1)
    if where.start is not None and where.start == where.end:  # sacct makes a moment one second long
        return where._replace(end=where.start + 1)
    if where.start is None and not where.refs:
        # sacct refuses an end before today's midnight. We list that day instead.
        day = time.time() if where.end is None else min(time.time(), where.end - 1)
        return where._replace(start=parse_time("midnight", day))
    return where


def in_month(where: Filter, month: str, calendar: Calendar) -> Filter:
    """The filter, limited to a month such as 2026-11 in the site's time zone."""
    found = re.fullmatch(r"(19[7-9]\d|2\d\d\d)-(0?[1-9]|1[0-2])", month)
    if not found or where.start is not None or where.end is not None:
        raise InputError("write --month like 2026-11, and without -S or -E")
    year, number = int(found[1]), int(found[2])
    first, after = f"{year}-{number:02}-01", f"{year + number // 12}-{number % 12 + 1:02}-01"
    return where._replace(start=calendar.midnight(first), end=calendar.midnight(after))
