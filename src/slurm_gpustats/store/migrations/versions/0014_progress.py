"""Stores the work that a job counted on each node."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import MEDIUMTEXT

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("run_nodes", sa.Column("progress", sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb")))
