"""Stores the options for resources with which a job was submitted, and the memory of steps that ran side by side."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("runs", sa.Column("submit_options", sa.Text))
    op.add_column("runs", sa.Column("rss_at_once_bytes", sa.Double))
