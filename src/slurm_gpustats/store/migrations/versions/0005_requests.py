"""Stores what advice needs to know of a job's request, and for how long a GPU has seemed to hang."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("interactive", sa.Boolean))
    op.add_column("runs", sa.Column("features", sa.Text))
    op.add_column("runs", sa.Column("total_cpu_seconds", sa.Double))
    op.add_column("runs", sa.Column("task_count", sa.Integer))
    op.add_column("runs", sa.Column("step_requests", sa.String(190)))
    for table in ("runs", "gpus"):
        op.add_column(table, sa.Column("low_power_busy_now_seconds", sa.Double))
