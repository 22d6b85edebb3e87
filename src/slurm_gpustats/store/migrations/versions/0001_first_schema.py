"""The first schema. It names its columns itself, since the catalogue will move on."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

_GAUGES = """
    gpu_util_percent memory_activity_percent memory_used_bytes process_memory_bytes power_watts
    temperature_celsius memory_temperature_celsius sm_clock_mhz memory_clock_mhz video_clock_mhz
    encoder_util_percent decoder_util_percent graphics_activity_percent sm_activity_percent sm_occupancy_percent
    tensor_activity_percent fp16_activity_percent fp32_activity_percent fp64_activity_percent
    dram_activity_percent memory_bandwidth_estimate_bytes_per_second pcie_tx_bytes_per_second
    pcie_rx_bytes_per_second nvlink_tx_bytes_per_second nvlink_rx_bytes_per_second
"""
_NUMBERS = """
    memory_total_bytes memory_peak_percent memory_working_peak_bytes process_count power_limit_watts energy_joules
    max_sm_clock_mhz application_sm_clock_mhz application_memory_clock_mhz memory_bandwidth_peak_bytes_per_second
    pcie_replay_count ecc_single_bit_count ecc_double_bit_count throttle_power_percent throttle_thermal_percent
    throttle_hardware_percent throttle_reliability_percent throttle_board_limit_percent
    throttle_low_utilization_percent throttle_sync_boost_percent short_gap_count short_gap_seconds quiet_seconds
    low_power_busy_seconds longest_low_power_busy_seconds gpu_util_percent_p50 gpu_util_percent_p95
    util_measured_seconds xid_count idle_unused_seconds idle_startup_seconds idle_middle_seconds idle_tail_seconds
"""
_FIGURES = " ".join(f"{key}_mean {key}_min {key}_max" for key in _GAUGES.split()) + _NUMBERS
_USAGE = "allocated_gpu_seconds measured_gpu_seconds busy_gpu_seconds idle_gpu_seconds idle_known_gpu_seconds"
_HOST = "cpu_seconds cpu_measured_seconds host_memory_peak_bytes host_memory_limit_bytes"
_LABELS = "cluster account qos model user_name partition_name"

_Name = sa.String(190)
_RunId = sa.String(16)
_Moment = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
_LongText = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")

_HOURS = """allocated_gpu_seconds / 3600 AS gpu_hours, measured_gpu_seconds / 3600 AS measured_gpu_hours,
    CASE WHEN idle_known_gpu_seconds > 0 THEN idle_gpu_seconds / 3600 END AS idle_gpu_hours,
    CASE WHEN measured_gpu_seconds > 0 THEN (measured_gpu_seconds - busy_gpu_seconds) / 3600 END AS unused_gpu_hours,
    energy_joules / 3600000 AS energy_kwh"""
_VIEWS = {
    "sgpu_jobs": f"""
        SELECT run_id, source, cluster, job_id, array_job_id, array_task_id, name, user_name, account, partition_name,
            qos, state, started_at, ended_at, gpu_count, model, coverage, gpu_util_percent_mean,
            sm_activity_percent_mean, memory_used_bytes_max, memory_total_bytes, {_HOURS}
        FROM runs""",
    "sgpu_gpus": """
        SELECT n.run_id, n.node, g.slot, g.uuid, g.card_uuid, g.model, g.mode, g.shared, g.fraction,
            CASE WHEN g.shared THEN NULL ELSE g.gpu_util_percent_mean END AS gpu_util_percent_mean,
            CASE WHEN g.shared THEN g.process_memory_bytes_max ELSE g.memory_used_bytes_max END
                AS memory_used_bytes_max,
            g.memory_total_bytes,
            CASE WHEN g.shared OR g.mode = 'mig' THEN NULL ELSE g.energy_joules / 3600000 END AS energy_kwh,
            g.temperature_celsius_max, g.xid_count, g.ecc_double_bit_count
        FROM gpus g JOIN run_nodes n ON n.record_id = g.record_id""",
    "sgpu_daily_usage": f"""
        SELECT day, run_id, cluster, user_name, account, partition_name, qos, model, {_HOURS} FROM run_days""",
    "sgpu_card_hours": """
        SELECT h.hour, c.cluster, c.node, h.uuid, c.model, h.held_seconds / 3600 AS held_gpu_hours,
            h.util_sum / NULLIF(h.util_seconds, 0) AS gpu_util_percent_mean,
            h.memory_sum / NULLIF(h.memory_seconds, 0) AS memory_used_bytes_mean,
            h.energy_joules / NULLIF(h.power_seconds, 0) AS power_watts_mean,
            h.temperature_sum / NULLIF(h.temperature_seconds, 0) AS temperature_celsius_mean,
            CASE WHEN h.power_seconds > 0 THEN h.energy_joules / 3600000 END AS energy_kwh
        FROM card_hours h JOIN cards c ON c.uuid = h.uuid""",
}


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **options) for name in names.split()]


def _table(name: str, *groups: list[sa.Column[Any]], **indexes: str) -> sa.Table:
    columns = [column for group in groups for column in group]
    table = op.create_table(name, *columns, mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin")
    for index, indexed in indexes.items():
        op.create_index(index, name, indexed.split())
    return table


def _key(kind: Any, name: str) -> list[sa.Column[Any]]:
    return _columns(kind, name, primary_key=True, autoincrement=False)


def upgrade() -> None:
    _table(
        "runs",
        _key(_RunId, "run_id"),
        _columns(sa.String(16), "source", nullable=False),
        _columns(_Name, f"{_LABELS} state exit_code"),
        _columns(sa.BigInteger, "uid job_id array_job_id array_task_id het_job_id slurm_start slurm_end"),
        _columns(sa.Integer, "het_offset restart_count node_count gpu_count cores"),
        _columns(_Moment, "started_at ended_at seen_at window_start window_end"),
        _columns(sa.Boolean, "undated"),
        _columns(sa.Boolean, "awaits_sync", nullable=False),
        _columns(sa.Double, f"time_limit_seconds suspended_seconds coverage {_USAGE} {_HOST} {_FIGURES}"),
        _columns(_LongText, "name comment work_dir node_list nodes alloc_tres details"),
        runs_by_job="job_id",
        runs_by_array="array_job_id",
        runs_by_het_job="het_job_id",
        runs_by_uid="uid window_end",
        runs_by_user="user_name window_end",
        runs_by_end="window_end",
        runs_to_sync="awaits_sync window_end",
    )
    _table(
        "run_nodes",
        _key(_Name, "record_id"),
        _columns(_RunId, "run_id", nullable=False),
        _columns(_Name, "node", nullable=False),
        _columns(sa.BigInteger, "sequence_number", nullable=False),
        _columns(_Moment, "started_at seen_at"),
        _columns(sa.String(32), "ending"),
        _columns(sa.Integer, "cores"),
        _columns(sa.Double, _HOST),
        _columns(_LongText, "details"),
        run_nodes_by_run="run_id",
        run_nodes_by_node="node seen_at",
    )
    _table(
        "gpus",
        _key(_Name, "record_id") + _key(sa.Integer, "position"),
        _columns(_Name, "slot uuid card_uuid model"),
        _columns(sa.String(16), "mode"),
        _columns(sa.Integer, "shards"),
        _columns(sa.Boolean, "shared"),
        _columns(_Moment, "seen_at"),
        _columns(sa.Double, f"fraction {_FIGURES}"),
        _columns(_LongText, "details"),
        gpus_by_time="seen_at",
    )
    _table(
        "timelines",
        _key(_Name, "record_id") + _key(sa.Integer, "position"),
        _columns(sa.LargeBinary, "buckets", nullable=False),
    )
    _table(
        "run_days",
        _key(_RunId, "run_id") + _key(sa.Integer, "position"),
        _columns(sa.Date, "day", nullable=False),
        _columns(sa.Boolean, "first_day first_model", nullable=False),
        _columns(sa.Double, f"{_USAGE} energy_joules"),
        _columns(sa.BigInteger, "story uid"),
        _columns(_Name, _LABELS),
        run_days_by_day="day",
    )
    _table(
        "cards",
        _key(_Name, "uuid"),
        _columns(_Name, "node cluster model mode driver"),
        _columns(sa.Integer, "minor"),
        _columns(_LongText, "slices"),
        _columns(_Moment, "seen read_at"),
        _columns(sa.Double, "memory_bytes held util_percent memory_used_bytes power_watts temperature_celsius"),
    )
    _table(
        "card_hours",
        _key(_Moment, "hour") + _key(_Name, "uuid"),
        _columns(sa.Double, "held_seconds util_seconds util_sum memory_seconds memory_sum dram_seconds dram_sum"),
        _columns(sa.Double, "power_seconds energy_joules temperature_seconds temperature_sum"),
    )
    marks = _table("marks", _key(_Name, "name"), _columns(_Moment, "moment"))
    op.bulk_insert(marks, [{"name": "installed", "moment": datetime.now(UTC).replace(tzinfo=None)}])
    locks = _table("write_locks", _key(sa.Integer, "slot"), _columns(sa.BigInteger, "turns", nullable=False))
    op.bulk_insert(locks, [{"slot": slot, "turns": 0} for slot in range(1024)])
    for name, select in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {select}")
