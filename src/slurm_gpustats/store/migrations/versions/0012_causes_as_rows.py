"""Moves the lost time of each finding from a column of `run_days` to rows of `run_losses`."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_CAUSES = """never_used unused_gpus spare_gpus slow_start idle_tail mostly_idle stalls low_utilization cpu_bound
    taking_turns imbalance busy_but_shallow waiting_on_peers possible_hang"""
_LABELS = ("cluster", "account", "qos", "model", "user_name", "partition_name")


def upgrade() -> None:
    op.create_table(
        "run_losses",
        sa.Column("run_id", sa.String(16), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cause", sa.String(64), primary_key=True),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("gpu_seconds", sa.Double, nullable=False),
        *(sa.Column(name, sa.String(190)) for name in _LABELS),
        sa.Column("uid", sa.BigInteger),
        *(sa.Column(name, sa.Integer) for name in ("size", "fit_gib")),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    # The columns are gone if this migration was cut off after it had dropped them.
    if any(column["name"] == "lost_stalls" for column in sa.inspect(op.get_bind()).get_columns("run_days")):
        _copy_to_rows()
        _drop_columns([f"lost_{cause}" for cause in _CAUSES.split()])
    for name, columns in {"day": ["day"], "uid": ["uid", "day"], "user": ["user_name", "day"]}.items():
        op.create_index(f"run_losses_by_{name}", "run_losses", columns)


def _copy_to_rows() -> None:
    """Takes one pass, which keeps the rows of a day together as they are in `run_days`."""
    same = ", ".join(("run_id", "position", "day", *_LABELS, "uid", "size", "fit_gib"))
    causes = " UNION ALL ".join(f"SELECT '{cause}' AS cause" for cause in _CAUSES.split())
    seconds = " ".join(f"WHEN '{cause}' THEN lost_{cause}" for cause in _CAUSES.split())
    op.execute(
        f"INSERT INTO run_losses ({same}, cause, gpu_seconds) SELECT {same}, cause, CASE cause {seconds} END "
        f"FROM run_days CROSS JOIN ({causes}) AS causes WHERE CASE cause {seconds} END > 0"
    )


def _drop_columns(names: list[str]) -> None:
    if op.get_bind().dialect.name != "sqlite":
        op.execute("ALTER TABLE run_days " + ", ".join(f"DROP COLUMN {name}" for name in names))
        return
    # SQLite before 3.35, as in RHEL 9, cannot drop a column. Renaming a copy would upset the table's view.
    bind = op.get_bind()
    kept = [column["name"] for column in sa.inspect(bind).get_columns("run_days") if column["name"] not in names]
    table = sa.Table("run_days", sa.MetaData(), autoload_with=bind, include_columns=kept)
    op.execute(f"CREATE TABLE run_days_copy AS SELECT {', '.join(kept)} FROM run_days")
    table.drop(bind)
    table.create(bind)
    op.execute("INSERT INTO run_days SELECT * FROM run_days_copy")
    op.drop_table("run_days_copy")
