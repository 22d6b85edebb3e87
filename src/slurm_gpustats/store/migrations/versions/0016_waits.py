"""Adds the daily sums of why GPUs waited."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_LABELS = ("cluster", "account", "qos", "model", "user_name", "partition_name")


def upgrade() -> None:
    op.create_table(
        "run_waits",
        sa.Column("run_id", sa.String(16), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("reason", sa.String(64), primary_key=True),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("gpu_seconds", sa.Double, nullable=False),
        *(sa.Column(name, sa.String(190)) for name in _LABELS),
        sa.Column("uid", sa.BigInteger),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    for name, columns in {"day": ["day"], "uid": ["uid", "day"], "user": ["user_name", "day"]}.items():
        op.create_index(f"run_waits_by_{name}", "run_waits", columns)
