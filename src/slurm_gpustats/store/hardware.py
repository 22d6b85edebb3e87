"""Queries about the cards themselves: inventory, hourly sums, faults and behaviour under load."""

import json
import time
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.model.cards import Card, CardHour, CardSums
from slurm_gpustats.model.criteria import AnyCase
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.filters import Filter, Viewer
from slurm_gpustats.model.queries import CardReport, GpuFault, GpuLoad, HealthReport
from slurm_gpustats.store import rows
from slurm_gpustats.store.figure_columns import troubles_of
from slurm_gpustats.store.filters import Condition, as_sql, run_conditions
from slurm_gpustats.store.schema import card_hours, cards, gpus, run_nodes, runs

_COUNTS = ("ecc_single_bit_count", "ecc_double_bit_count", "pcie_replay_count")
_SLOWDOWNS = ("throttle_thermal_percent", "throttle_hardware_percent")
_NOTABLE_SLOWDOWN_PERCENT = 1.0
_HEAVY_LOAD_PERCENT = 70.0
_SHORT_WINDOW_SECONDS = 2 * 86400.0  # in a longer one, how its first and last hour are cut hardly matters


def card_report(connection: sa.Connection, where: Filter) -> CardReport:
    """Returns the cards of the filter's nodes and clusters, and their hourly sums if it has a start."""
    chosen: list[Condition] = [cards.c.node.in_(where.nodes)] if where.nodes else []
    if where.clusters:
        chosen.append(as_sql(AnyCase("cluster", where.clusters), cards))
    select = sa.select(*(cards.c[name] for name in Card._fields)).where(*chosen).order_by(cards.c.uuid)
    found = [Card(*row) for row in connection.execute(select)]
    found = [
        card._replace(mode=GpuMode(card.mode), slices=[tuple(each) for each in json.loads(str(card.slices))])
        for card in found
    ]
    if where.start is None:
        return CardReport(found, [])
    hours = card_hours.c
    sums = sa.select(hours.uuid, hours.hour, *(hours[name] for name in CardSums._fields))
    sums = sums.where(hours.hour > where.start - 3600, hours.uuid.in_(sa.select(cards.c.uuid).where(*chosen)))
    if where.end is not None:
        sums = sums.where(hours.hour < where.end)
    rows_in_order = connection.execute(sums.order_by(hours.hour, hours.uuid))
    card_sums = [CardHour(uuid, hour, CardSums(*values)) for uuid, hour, *values in rows_in_order]
    now = time.time()
    window = (where.start, min(now, where.end or now))
    for hour in {moment // 3600 * 3600 for moment in window if moment % 3600 and moment < now}:
        held = _held_seconds(connection, hour, window) if window[1] - window[0] <= _SHORT_WINDOW_SECONDS else {}
        by_time = (min(hour + 3600, window[1]) - max(hour, window[0])) / (min(hour + 3600, now) - hour)
        card_sums = [_within(each, by_time, held.get(each.uuid)) if each.hour == hour else each for each in card_sums]
    return CardReport(found, card_sums)


def _held_seconds(
    connection: sa.Connection, hour: float, window: tuple[float, float]
) -> dict[str, tuple[float, float]]:
    """By the jobs' own times: how long each card was held in this hour, and how much of that lies in the window."""
    select = sa.select(gpus.c.card_uuid, gpus.c.fraction, run_nodes.c.started_at, run_nodes.c.seen_at)
    select = select.join_from(gpus, run_nodes, gpus.c.record_id == run_nodes.c.record_id)
    held: dict[str, tuple[float, float]] = {}
    for uuid, fraction, start, end in connection.execute(
        select.where(gpus.c.seen_at > hour, run_nodes.c.started_at < hour + 3600)
    ):
        start, end, (in_all, inside) = max(start, hour), min(end, hour + 3600), held.get(uuid, (0.0, 0.0))
        overlap = max(0.0, min(end, window[1]) - max(start, window[0]))
        held[uuid] = in_all + fraction * (end - start), inside + fraction * overlap
    return held


def _within(hour: CardHour, by_time: float, held: tuple[float, float] | None) -> CardHour:
    """Cuts an hour's sums to the window: what jobs held by their own times, and the rest evenly."""
    sums = hour.sums
    by_jobs = held[1] / held[0] if held and held[0] else by_time
    of_jobs = min(1.0, sums.held_seconds / sums.util_seconds) if sums.util_seconds else 1.0
    cut = CardSums().plus(sums, of_jobs * by_jobs + (1 - of_jobs) * by_time)
    return hour._replace(sums=cut._replace(held_seconds=sums.held_seconds * by_jobs, util_sum=sums.util_sum * by_jobs))


def health_report(connection: sa.Connection, where: Filter, viewer: Viewer | None) -> HealthReport:
    """Returns the faults in the filter's runs, and each card's clock and temperature under heavy load."""
    joined = runs.join(run_nodes, run_nodes.c.run_id == runs.c.run_id)
    joined = joined.join(gpus, gpus.c.record_id == run_nodes.c.record_id)
    conditions = run_conditions(where._replace(nodes=[]), viewer)
    if where.start is not None:
        conditions.append(gpus.c.seen_at >= where.start)
    if where.nodes:
        conditions.append(run_nodes.c.node.in_(where.nodes))
    card = (gpus.c.card_uuid, run_nodes.c.node, gpus.c.model)
    base = sa.select(*card).select_from(joined).where(*conditions)
    return HealthReport(_faults(connection, base), _loads(connection, base.group_by(*card).order_by(*card)))


def _faults(connection: sa.Connection, base: sa.Select[Any]) -> list[GpuFault]:
    keys = (*_COUNTS, *_SLOWDOWNS)
    troubled: list[Condition] = [gpus.c[key] > 0 for key in ("xid_count", *_COUNTS)]
    troubled += [gpus.c[key] >= _NOTABLE_SLOWDOWN_PERCENT for key in _SLOWDOWNS]
    select = base.add_columns(gpus.c.slot, gpus.c.details, *(gpus.c[key] for key in keys), *rows.RUN_HEAD)
    select = select.where((sa.or_(*troubled) & gpus.c.card_uuid.is_not(None)) | (gpus.c.suspect == sa.true()))
    faults = []
    for uuid, node, model, slot, details, *rest in connection.execute(select.order_by(runs.c.window_end, gpus.c.uuid)):
        numbers = {key: value for key, value in zip(keys, rest, strict=False) if value is not None}
        job = rows.run_head(rest[len(keys) :]).id
        faults.append(
            GpuFault(uuid, node, model, slot, job, troubles_of(json.loads(details))._replace(numbers=numbers))
        )
    return faults


def _loads(connection: sa.Connection, base: sa.Select[Any]) -> list[GpuLoad]:
    seconds = gpus.c.util_measured_seconds

    def mean(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
        return sa.func.sum(column * seconds) / sa.func.sum(sa.case((column.is_not(None), seconds)))

    select = base.add_columns(
        sa.func.sum(seconds), mean(gpus.c.sm_clock_mhz_mean), mean(gpus.c.temperature_celsius_mean)
    )
    select = select.add_columns(sa.func.min(runs.c.job_id), sa.func.max(runs.c.job_id))
    select = select.where(gpus.c.card_uuid.is_not(None))
    heavy = select.where(gpus.c.gpu_util_percent_mean >= _HEAVY_LOAD_PERCENT, gpus.c.mode == GpuMode.FULL)
    return [
        GpuLoad._make((*figures, [str(job_id) for job_id in dict.fromkeys((first, last)) if job_id is not None]))
        for *figures, first, last in connection.execute(heavy)
    ]
