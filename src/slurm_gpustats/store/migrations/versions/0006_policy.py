"""Stores each run's idle spells, and what the policy has done."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME, MEDIUMTEXT

revision = "0006"
down_revision = "0005"

_JSON = sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb")
_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_IDS = ("uid", "job_id", "array_job_id", "array_task_id", "het_job_id", "slurm_start")


def upgrade() -> None:
    op.add_column("runs", sa.Column("spells", sa.Text))
    op.add_column("runs", sa.Column("longest_spell_seconds", sa.Double))
    op.create_table(
        "actions",
        sa.Column("action_key", sa.String(40), primary_key=True),
        sa.Column("acted_at", _MOMENT, nullable=False),
        *(sa.Column(name, sa.String(16), nullable=False) for name in ("kind", "outcome")),
        sa.Column("run_id", sa.String(16)),
        *(sa.Column(name, sa.String(190)) for name in ("rule_name", "cluster", "account", "qos")),
        *(sa.Column(name, sa.String(190)) for name in ("user_name", "partition_name")),
        *(sa.Column(name, sa.BigInteger) for name in _IDS),
        *(sa.Column(name, sa.Integer) for name in ("het_offset", "restart_count")),
        sa.Column("name", sa.Text),
        sa.Column("evidence", _JSON),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("actions_by_job", "actions", ["job_id"])
    op.create_index("actions_by_array", "actions", ["array_job_id"])
    op.create_index("actions_by_time", "actions", ["acted_at"])
