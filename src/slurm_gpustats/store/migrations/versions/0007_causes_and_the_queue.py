"""Stores the cause of each lost hour, what memory each run would fit, and the queue."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME, MEDIUMTEXT

revision = "0007"
down_revision = "0006"

_CAUSES = (
    *("never_used", "unused_gpus", "spare_gpus", "slow_start", "idle_tail", "mostly_idle", "stalls"),
    *("low_utilization", "cpu_bound", "taking_turns", "imbalance", "busy_but_shallow", "waiting_on_peers"),
    *("possible_hang", "other"),
)
_NAME = sa.String(190)
_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_TABLE_OPTIONS = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
# Until its run is judged, or for good if that has been pruned, a day has its idle time, and underuse by the defaults.
_WORKING, _WORK = "(measured_gpu_seconds - idle_gpu_seconds)", "(busy_gpu_seconds + video_gpu_seconds)"
_UNDERUSED = f"CASE WHEN {_WORK} < 0.35 * {_WORKING} THEN {_WORKING} - {_WORK} / 0.7 END"
_LOST = f"idle_gpu_seconds + COALESCE({_UNDERUSED}, 0)"


def upgrade() -> None:
    for name in ("lost_gpu_seconds", "lost_bound", "idle_energy_joules", *(f"lost_{cause}" for cause in _CAUSES)):
        op.add_column("run_days", sa.Column(name, sa.Double))
    for name in ("size", "fit_gib"):
        op.add_column("run_days", sa.Column(name, sa.Integer))
    op.execute(
        f"UPDATE run_days SET lost_gpu_seconds = {_LOST}, lost_bound = CASE WHEN {_LOST} > 0 THEN 1e18 ELSE 0 END, "
        f"lost_other = NULLIF(idle_gpu_seconds, 0), lost_low_utilization = {_UNDERUSED}"
    )
    op.create_index("run_days_by_uid", "run_days", ["uid", "day"])
    op.create_index("run_days_by_user", "run_days", ["user_name", "day"])
    op.create_index("run_days_by_job", "run_days", ["story"])
    op.create_index("run_days_by_loss", "run_days", ["lost_gpu_seconds"])
    op.create_table(
        "waits",
        sa.Column("cluster", _NAME, primary_key=True),
        *(sa.Column(name, sa.BigInteger, primary_key=True, autoincrement=False) for name in ("job_id", "submit")),
        *(sa.Column(name, sa.BigInteger) for name in ("eligible", "gave_up")),
        *(sa.Column(name, _NAME) for name in ("partition_name", "gpu_type")),
        *(sa.Column(name, sa.Integer) for name in ("gpus", "size")),
        **_TABLE_OPTIONS,  # type: ignore[arg-type]
    )
    op.create_index("waits_by_end", "waits", ["gave_up"])
    op.create_table(
        "demand_days",
        sa.Column("cluster", _NAME, primary_key=True),
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("sums", sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb")),
        **_TABLE_OPTIONS,  # type: ignore[arg-type]
    )
    op.add_column("cards", sa.Column("first_seen", _MOMENT))
    cards = sa.table("cards", sa.column("uuid"), sa.column("first_seen"))
    for uuid, hour in op.get_bind().execute(sa.text("SELECT uuid, MIN(hour) FROM card_hours GROUP BY uuid")).all():
        op.get_bind().execute(cards.update().where(cards.c.uuid == uuid).values(first_seen=hour))
    if op.get_bind().scalar(sa.text("SELECT COUNT(*) FROM runs")):
        marks = sa.table("marks", sa.column("name"), sa.column("moment", sa.DateTime))
        op.execute(marks.insert().values(name="unjudged before", moment=datetime(3001, 1, 1)))
