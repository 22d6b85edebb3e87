"""Holds the questions that the policy puts to a job's nodes before a cancel, and their answers.

With those, a stored action no longer needs to say whether a node's clock was fast.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME, MEDIUMTEXT

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "questions",
        *(sa.Column(name, sa.String(190), primary_key=True) for name in ("cluster", "node")),
        sa.Column("job_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("asker", sa.String(32), primary_key=True),
        sa.Column("nonce", sa.String(32)),
        sa.Column("asked_at", sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb"), nullable=False),
        sa.Column("answer", sa.Text().with_variant(MEDIUMTEXT(), "mysql", "mariadb")),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    actions = sa.table("actions", sa.column("evidence", sa.Text))
    flag = ',"has_fast_clock":true'
    has_flag = actions.c.evidence.contains(flag, autoescape=True)
    op.execute(actions.update().where(has_flag).values(evidence=sa.func.replace(actions.c.evidence, flag, "")))
