"""Keeps a trace of each pruned run, and makes one from the daily sums of those that are gone already."""

from datetime import UTC, date, datetime, time, timedelta

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME

revision = "0010"
down_revision = "0009"

_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_AT_ONCE = 5000


def upgrade() -> None:
    pruned = op.create_table(
        "pruned_runs",
        sa.Column("run_id", sa.String(16), primary_key=True),
        sa.Column("cluster", sa.String(190)),
        sa.Column("job_id", sa.BigInteger),
        sa.Column("restart_count", sa.Integer),
        *(sa.Column(name, _MOMENT) for name in ("started_at", "ended_at")),
        sa.Column("timed_by", sa.String(8)),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("pruned_runs_by_job", "pruned_runs", ["job_id"])
    days = sa.table("run_days", *map(sa.column, ("run_id", "cluster", "story")), sa.column("day", sa.Date)).c
    runs, run = sa.table("runs", sa.column("run_id")), (days.run_id, days.cluster, days.story)
    gone = sa.select(*run, sa.func.min(days.day), sa.func.max(days.day)).group_by(*run)
    found = op.get_bind().execute(gone.where(~sa.exists().where(runs.c.run_id == days.run_id))).all()
    for at in range(0, len(found), _AT_ONCE):
        rows = [
            {"run_id": run_id, "cluster": cluster, "job_id": job_id, "timed_by": "days"}
            | {"started_at": _moment(first, -15), "ended_at": _moment(last, 24 + 13)}  # its days may be of any zone
            for run_id, cluster, job_id, first, last in found[at : at + _AT_ONCE]
        ]
        op.bulk_insert(pruned, rows)
    if found:
        marks = sa.table("marks", sa.column("name"), sa.column("moment", sa.DateTime))
        latest = _moment(max(row[-1] for row in found), 24 + 13)
        for name in ("pruned before", *{f"doubles unchecked {row.cluster}"[:190] for row in found if row.cluster}):
            op.execute(marks.insert().values(name=name, moment=latest))


def _moment(day: date, hours: int) -> datetime:
    return min(datetime.combine(day, time()) + timedelta(hours=hours), datetime.now(UTC).replace(tzinfo=None))
