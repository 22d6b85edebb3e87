"""Marks the GPUs that misreported, keeps the work of the video engines, and stores what each GPU is credited with."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_GPUS_VIEW = """
    SELECT c.run_id, n.node, g.slot, g.uuid, g.card_uuid, g.model, g.mode, c.shared, g.fraction,
        c.gpu_util_percent_mean, c.memory_used_bytes_max, g.memory_total_bytes, c.energy_joules / 3600000 AS energy_kwh,
        g.temperature_celsius_max, g.xid_count, g.ecc_double_bit_count
    FROM gpu_credits c
    JOIN gpus g ON g.record_id = c.record_id AND g.position = c.position
    JOIN run_nodes n ON n.record_id = c.record_id"""


def upgrade() -> None:
    op.add_column("gpus", sa.Column("suspect", sa.Boolean))
    for table in ("runs", "run_days"):
        op.add_column(table, sa.Column("video_gpu_seconds", sa.Double, server_default="0"))
    gpu_credits = op.create_table(
        "gpu_credits",
        sa.Column("run_id", sa.String(16), primary_key=True),
        sa.Column("record_id", sa.String(190), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("shared", sa.Boolean),
        sa.Column("gpu_util_percent_mean", sa.Double),
        sa.Column("memory_used_bytes_max", sa.Double),
        sa.Column("energy_joules", sa.Double),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.execute(gpu_credits.insert().from_select(list(gpu_credits.c), _credits_of_stored_gpus()))
    # Replacing the view keeps the rights that a site has granted on it. SQLite has neither.
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW sgpu_gpus")
        op.execute(f"CREATE VIEW sgpu_gpus AS {_GPUS_VIEW}")
    else:
        op.execute(f"CREATE OR REPLACE VIEW sgpu_gpus AS {_GPUS_VIEW}")


def _credits_of_stored_gpus() -> sa.Select[Any]:
    """Credits the stored GPUs.

    The rules are repeated in SQL, since loading years of runs into Python would take hours.
    """
    metadata = sa.MetaData()
    gpus, nodes, runs = (
        sa.Table(name, metadata, autoload_with=op.get_bind()) for name in ("gpus", "run_nodes", "runs")
    )
    gpu = gpus.c
    is_shared = gpu.shared == sa.true()
    ran_elsewhere = nodes.c.details.not_like('%"strays":[]%') & (sa.func.coalesce(gpu.process_count, 0) == 0)
    was_suspended = (runs.c.suspended_seconds > 0) & (runs.c.source != "jobstats")
    at_rest = gpu.idle_unused_seconds + gpu.idle_startup_seconds + gpu.idle_middle_seconds + gpu.idle_tail_seconds
    removed = _lesser(runs.c.suspended_seconds, at_rest + gpu.short_gap_seconds)
    left = gpu.util_measured_seconds - removed
    util = sa.case(
        (is_shared | ran_elsewhere, sa.null()),
        (
            was_suspended & (left > 0),
            _lesser(gpu.gpu_util_percent_max, gpu.gpu_util_percent_mean * gpu.util_measured_seconds / left),
        ),
        else_=gpu.gpu_util_percent_mean,
    )
    memory = sa.case((is_shared, gpu.process_memory_bytes_max), else_=gpu.memory_used_bytes_max)
    energy = sa.case((is_shared | (gpu.mode == "mig"), sa.null()), else_=gpu.energy_joules)
    joined = gpus.join(nodes, nodes.c.record_id == gpu.record_id).join(runs, runs.c.run_id == nodes.c.run_id)
    return sa.select(nodes.c.run_id, gpu.record_id, gpu.position, gpu.shared, util, memory, energy).select_from(joined)


def _lesser(first: sa.ColumnElement[Any], second: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.case((first < second, first), else_=second)
