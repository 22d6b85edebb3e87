"""Stores a run's steps and phases, and adds a view for each."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME, MEDIUMTEXT

revision = "0004"
down_revision = "0003"

_JSON = sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb")
_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_NUMBERS = (
    *("elapsed_seconds", "coverage", "gpu_util_percent_mean", "sm_activity_percent_mean", "memory_used_bytes_max"),
    *("allocated_gpu_seconds", "idle_gpu_seconds", "energy_joules"),
)
_SHARED = """
    s.run_id, r.cluster, r.job_id, r.user_name, r.account, s.name, s.times, s.started_at, s.ended_at, s.elapsed_seconds,
    s.gpu_count, s.coverage, s.gpu_util_percent_mean, s.sm_activity_percent_mean, s.memory_used_bytes_max,
    s.allocated_gpu_seconds / 3600 AS gpu_hours, s.idle_gpu_seconds / 3600 AS idle_gpu_hours,
    s.energy_joules / 3600000 AS energy_kwh"""
_FROM = "FROM run_segments s JOIN runs r ON r.run_id = s.run_id WHERE s.step_id"


def upgrade() -> None:
    for table, column in (("runs", "steps"), ("gpus", "steps"), ("gpus", "phases")):
        op.add_column(table, sa.Column(column, _JSON))
    op.create_table(
        "run_segments",
        sa.Column("run_id", sa.String(16), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String(190)) for name in ("step_id", "name", "state")),
        *(sa.Column(name, _MOMENT) for name in ("started_at", "ended_at")),
        *(sa.Column(name, sa.Integer) for name in ("times", "gpu_count")),
        sa.Column("overlapped", sa.Boolean),
        *(sa.Column(name, sa.Double) for name in _NUMBERS),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.execute(f"CREATE VIEW sgpu_steps AS SELECT {_SHARED}, s.step_id, s.state, s.overlapped {_FROM} IS NOT NULL")
    op.execute(f"CREATE VIEW sgpu_phases AS SELECT {_SHARED} {_FROM} IS NULL")
