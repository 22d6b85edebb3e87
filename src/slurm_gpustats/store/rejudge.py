"""Gives stored runs the causes of their lost hours, after an upgrade or a change of the thresholds."""

from collections.abc import Callable

import sqlalchemy as sa

from slurm_gpustats.batches import batches
from slurm_gpustats.model.runs import STILL_RUNNING
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.store import upkeep
from slurm_gpustats.store.schema import runs
from slurm_gpustats.store.writer import Writer

_MARK = "unjudged before"
_RUNS_AT_ONCE = 100  # each batch holds up the deliveries of its jobs


def rejudge(
    connection: sa.Connection,
    settings: Settings,
    everything: bool = False,
    progress: Callable[[int], None] | None = None,
) -> int:
    """Judges the runs that a migration left, newest first, and returns their number. It resumes if it was cut off."""
    if everything:
        upkeep.write_mark(connection, _MARK, STILL_RUNNING + 1)
    writer, done = Writer(connection, settings), 0
    while moment := upkeep.read_mark(connection, _MARK):
        before = sa.select(runs.c.window_end).where(runs.c.window_end < moment).order_by(runs.c.window_end.desc())
        with connection.begin():
            earliest = min(connection.scalars(before.limit(10 * _RUNS_AT_ONCE)), default=moment)
            within = (runs.c.window_end >= earliest, runs.c.window_end < moment)
            found = connection.execute(sa.select(runs.c.run_id, runs.c.job_id).where(*within)).all()
        for batch in batches(found, _RUNS_AT_ONCE):
            writer.renew_days({run_id: job_id for run_id, job_id in batch})  # noqa: C416
        if found:
            upkeep.write_mark(connection, _MARK, earliest)
        else:
            upkeep.remove_mark(connection, _MARK)
        done += len(found)
        if progress and found:
            progress(done)
    return done
