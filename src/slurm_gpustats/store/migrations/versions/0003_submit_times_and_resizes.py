"""Stores how Slurm identifies a run, what it asked for and how it shrank, and keeps the ids of merged runs."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import MEDIUMTEXT

revision = "0003"
down_revision = "0002"

_NAME = sa.String(190)
_AFTER_ALL_ENDS = datetime(2999, 1, 1)  # not the present, since a clock may be wrong
_COLUMNS = {
    "submit": sa.BigInteger,
    "eligible": sa.BigInteger,
    "elapsed_when_suspended": sa.BigInteger,
    "req_tres": sa.Text,
    "req_mem": _NAME,
    "max_rss_bytes": sa.Double,
    "reservation": _NAME,
    "resizes": sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb"),
}


def upgrade() -> None:
    for name, kind in _COLUMNS.items():
        op.add_column("runs", sa.Column(name, kind))  # type: ignore[arg-type]
    op.create_table(
        "former_run_ids",
        sa.Column("former_id", sa.String(16), primary_key=True),
        sa.Column("run_id", sa.String(16), nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("former_run_ids_by_run", "former_run_ids", ["run_id"])
    _ask_sync_to_recheck()


def _ask_sync_to_recheck() -> None:
    """Marks each cluster's stored runs as unchecked. Sync then holds them against Slurm once more, newest first."""
    runs = sa.table("runs", sa.column("cluster"))
    marks = sa.table("marks", sa.column("name"), sa.column("moment", sa.DateTime))
    clusters = op.get_bind().scalars(sa.select(runs.c.cluster).distinct().where(runs.c.cluster.is_not(None))).all()
    for cluster in clusters:
        op.execute(marks.insert().values(name=f"unchecked before {cluster}"[:190], moment=_AFTER_ALL_ENDS))
