"""Adds Slurm's drains and the cards' serial numbers, and has the cards' past compared anew, within each job."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME

revision = "0017"
down_revision = "0016"

_NAME = sa.String(190)
_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_LAG = {"compared": sa.Integer, "behind": sa.Integer, "gap_sum": sa.Double}
_IDS = ("first_uid", "first_job", "last_uid", "last_job")


def upgrade() -> None:
    op.add_column("gpus", sa.Column("serial", _NAME))
    op.create_table(
        "drains",
        sa.Column("cluster", _NAME, primary_key=True),
        sa.Column("node", _NAME, primary_key=True),
        sa.Column("started_at", _MOMENT, primary_key=True),
        sa.Column("ended_at", _MOMENT),
        sa.Column("state", _NAME),
        sa.Column("reason", sa.Text),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_table(
        "card_lag_periods",
        *(sa.Column(name, sa.Integer, primary_key=True, autoincrement=False) for name in ("day", "days", "position")),
        *(sa.Column(name, _NAME) for name in ("cluster", "card_uuid", "node", "model", "slot", "serial")),
        sa.Column("user_days", sa.Integer),
        *(sa.Column(f"{of}_{name}", kind) for of in ("clock", "heat") for name, kind in _LAG.items()),
        *(sa.Column(f"{of}_{name}", sa.BigInteger) for of in ("clock", "heat") for name in _IDS),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.execute("DELETE FROM kept_card_periods")
    op.execute("DROP TABLE IF EXISTS card_load_periods")
