"""Marks the GPUs that misreported, and keeps the work of the video engines."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("gpus", sa.Column("suspect", sa.Boolean))
    for table in ("runs", "run_days"):
        op.add_column(table, sa.Column("video_gpu_seconds", sa.Double, server_default="0"))
