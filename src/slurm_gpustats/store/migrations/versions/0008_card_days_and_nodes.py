"""Keeps a summary of the cards for each day, indexes faults and waits, and stores what nodes say of themselves."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import DATETIME

revision = "0008"
down_revision = "0007"

_NAME = sa.String(190)
_MOMENT = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
_SUMS = """held_seconds util_seconds util_sum memory_seconds memory_sum dram_seconds dram_sum power_seconds
    energy_joules temperature_seconds temperature_sum"""
_GAUGES = ("gpu_util_percent", "memory_used_bytes", "power_watts", "temperature_celsius")
_TROUBLED = """suspect OR (card_uuid IS NOT NULL AND (
    xid_count > 0 OR ecc_single_bit_count > 0 OR ecc_double_bit_count > 0 OR pcie_replay_count > 0
    OR throttle_thermal_percent >= 1 OR throttle_hardware_percent >= 1))"""


def _table(name: str, key_type: Any, key: str, *groups: tuple[Any, str]) -> None:
    keys = [sa.Column(column, key_type, primary_key=True, autoincrement=False) for column in key.split()]
    others = [sa.Column(column, kind) for kind, columns in groups for column in columns.split()]
    op.create_table(name, *keys, *others, mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin")


def upgrade() -> None:
    op.add_column("gpus", sa.Column("troubled_at", _MOMENT))
    op.execute(f"UPDATE gpus SET troubled_at = seen_at WHERE {_TROUBLED}")
    op.create_index("gpus_by_trouble", "gpus", ["troubled_at"])
    op.create_index("runs_by_start", "runs", ["slurm_start", "eligible"])
    op.add_column("marks", sa.Column("number", sa.BigInteger))
    op.add_column("cards", sa.Column("gone_at", _MOMENT))
    op.create_index("cards_by_node", "cards", ["node"])
    extremes = " ".join(f"{key}_{extreme}" for extreme in ("min", "max") for key in _GAUGES)
    _table("kept_card_days", sa.Integer, "day")
    _table(
        "card_days",
        sa.Integer,
        "day position",
        (sa.String(4), "scope"),
        (_NAME, "cluster name"),
        (sa.Double, f"{_SUMS} {extremes} first_hour"),
    )
    _table(
        "card_load_days",
        sa.Integer,
        "day position",
        (_NAME, "cluster card_uuid node model"),
        (sa.Double, "seconds clock_sum clock_seconds heat_sum heat_seconds"),
        (sa.BigInteger, "first_job last_job"),
    )
    _table(
        "nodes",
        _NAME,
        "cluster node",
        (_NAME, "release_name"),
        (sa.Integer, "backlog set_aside"),
        (sa.Double, "clock_offset_seconds"),
        (_MOMENT, "contact_at inventory_at earlier_inventory_at retired_at"),
    )
