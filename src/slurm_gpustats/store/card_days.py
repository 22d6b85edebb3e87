"""Each past UTC day's summary of the cards, which sync keeps so that a year of their hours is quick to report.

Each whole block of 32 days is also kept as one. Its rows have a negative number in place of a day.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from slurm_gpustats.model.card_summary import CardReport, Summary, card_report
from slurm_gpustats.model.cards import Card, CardHour, CardSums
from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.store.filters import Condition
from slurm_gpustats.store.schema import (
    EXTREME_COLUMNS,
    LOAD_COLUMNS,
    card_days,
    card_hours,
    card_load_days,
    cards,
    gpus,
    kept_card_days,
    run_nodes,
    runs,
)
from slurm_gpustats.store.writer import lock

DAY = 86400
Span = tuple[float, float]
GPUS_OF_RUNS = runs.join(run_nodes, run_nodes.c.run_id == runs.c.run_id).join(
    gpus, gpus.c.record_id == run_nodes.c.record_id
)
_Kept = tuple[CardReport, sa.Select[Any]] | None
_BLOCK_DAYS = 32
_LOCK = "card days"
_OPEN_SECONDS = 1800.0  # by then, nodes have reported the day's last hour
_HEAVY_LOAD_PERCENT = 70.0
_LOWS, _HIGHS = EXTREME_COLUMNS[: len(EXTREME_COLUMNS) // 2], EXTREME_COLUMNS[len(EXTREME_COLUMNS) // 2 :]


def keep_card_days(connection: sa.Connection, seconds: float) -> None:
    """Summarises the past days that are not kept yet, newest first, for about this long."""
    deadline, last = time.monotonic() + seconds, int((time.time() - _OPEN_SECONDS) // DAY) - 1
    with connection.begin():
        first = connection.scalar(sa.select(sa.func.min(card_hours.c.hour)))
        kept = set(connection.scalars(sa.select(kept_card_days.c.day)))
    for day in range(last, int(first // DAY) - 1, -1) if first else ():
        if day not in kept and time.monotonic() < deadline:
            _keep(connection, day, _rows_of_day)
    for block in {_block_of(day) for day in range(int(first // DAY), last + 1)} - kept if first else ():
        _keep(connection, block, _rows_of_block)


def prune_card_days(connection: sa.Connection, before: float) -> None:
    """Within a transaction: drops the days and blocks that began before this time."""
    day = int(before // DAY)
    for table in (kept_card_days, card_days, card_load_days):
        connection.execute(table.delete().where(table.c.day.between(_block_of(day), day)))


def forget_card_days(connection: sa.Connection, hours: Iterable[float]) -> None:
    """Within a transaction that changes these hours: makes reports work out their days anew."""
    if days := {int(hour // DAY) for hour in hours} - {int(time.time() // DAY)}:
        lock(connection, _LOCK)
        connection.execute(kept_card_days.delete().where(kept_card_days.c.day.in_({*days, *map(_block_of, days)})))


def split_window(connection: sa.Connection, window: Span) -> tuple[list[int], list[Span]]:
    """The kept blocks and days that lie whole in the window, and the spans of it that are left, in order."""
    (start, end), kept = window, set(connection.scalars(sa.select(kept_card_days.c.day)))
    days = {day for day in kept if start <= day * DAY <= end - DAY and day >= 0}
    blocks = {block for block in kept if block < 0 and days.issuperset(_days_of(block))}
    edges = [start, *(edge for day in sorted(days) for edge in (day * DAY, (day + 1) * DAY)), end]
    spans = [span for span in zip(edges[::2], edges[1::2], strict=True) if span[0] < span[1]]
    return [*blocks, *(day for day in days if _block_of(day) not in blocks)], spans


def hours_in(connection: sa.Connection, span: Span, *chosen: Condition) -> Iterator[CardHour]:
    """The hours that overlap the span, of the cards that meet the conditions."""
    hours = card_hours.c
    select = sa.select(hours.uuid, hours.hour, *(hours[name] for name in CardSums._fields))
    select = select.where(hours.hour > span[0] - 3600, hours.hour < span[1])
    if chosen:
        select = select.where(hours.uuid.in_(sa.select(cards.c.uuid).where(*chosen)))
    return (CardHour(row[0], row[1], CardSums._make(row[2:])) for row in connection.execute(select).all())


def kept_report(connection: sa.Connection, days: Sequence[int], known: list[Card]) -> CardReport:
    """The summary of these kept days, for whole clusters."""
    row, clusters = card_days.c, {card.cluster for card in known}
    select = sa.select(row.cluster, row.name, *(sa.func.sum(row[name]) for name in CardSums._fields))
    select = select.add_columns(*(sa.func.min(row[name]) for name in _LOWS))
    select = select.add_columns(*(sa.func.max(row[name]) for name in _HIGHS), sa.func.min(row.first_hour))
    select = select.where(row.day.in_(days)).group_by(row.name, row.cluster)
    of_cards, of_nodes, of_hours = (
        [
            (cluster, name, _summary(values))
            for cluster, name, *values in connection.execute(select.where(row.scope == scope))
            if cluster in clusters
        ]
        for scope in ("card", "node", "hour")
    )
    return CardReport(known, of_cards, of_nodes, [(cluster, float(hour), its.sums) for cluster, hour, its in of_hours])


def kept_loads(days: Sequence[int], *conditions: Condition) -> sa.Select[Any]:
    """The same as `heavy_loads`, for these kept days."""
    kept = card_load_days.c
    card = (kept.cluster, kept.card_uuid, kept.node, kept.model)
    select = sa.select(*card, *(sa.func.sum(kept[name]) for name in LOAD_COLUMNS[:-2]))
    select = select.add_columns(sa.func.min(kept.first_job), sa.func.max(kept.last_job))
    return select.where(kept.day.in_(days), *conditions).group_by(*card)


def heavy_loads(*conditions: Condition) -> sa.Select[Any]:
    """The LOAD_COLUMNS of each card, after its cluster, UUID, node and model, over the runs that loaded it heavily."""
    gpu, seconds = gpus.c, gpus.c.util_measured_seconds
    sums = [
        sa.func.sum(amount)
        for mean in (gpu.sm_clock_mhz_mean, gpu.temperature_celsius_mean)
        for amount in (mean * seconds, sa.case((mean.is_not(None), seconds)))
    ]
    card = (runs.c.cluster, gpu.card_uuid, run_nodes.c.node, gpu.model)
    select = sa.select(*card, sa.func.sum(seconds), *sums, sa.func.min(runs.c.job_id), sa.func.max(runs.c.job_id))
    is_heavy = (gpu.card_uuid.is_not(None), gpu.gpu_util_percent_mean >= _HEAVY_LOAD_PERCENT, gpu.mode == GpuMode.FULL)
    return select.select_from(GPUS_OF_RUNS).where(*is_heavy, *conditions).group_by(*card)


def _block_of(day: int) -> int:
    return -1 - day // _BLOCK_DAYS


def _days_of(block: int) -> range:
    return range((-1 - block) * _BLOCK_DAYS, -block * _BLOCK_DAYS)


def _rows_of_day(connection: sa.Connection, day: int, known: list[Card]) -> _Kept:
    start, end = day * DAY, (day + 1) * DAY
    loads = heavy_loads(gpus.c.seen_at >= start, gpus.c.seen_at < end)
    return card_report(known, hours_in(connection, (start, end))), loads


def _rows_of_block(connection: sa.Connection, block: int, known: list[Card]) -> _Kept:
    days = _days_of(block)
    count = connection.scalar(sa.select(sa.func.count()).where(kept_card_days.c.day.in_(days)))
    return (kept_report(connection, days, known), kept_loads(days)) if count == len(days) else None


def _keep(connection: sa.Connection, day: int, work_out: Callable[[sa.Connection, int, list[Card]], _Kept]) -> None:
    with connection.begin():
        lock(connection, _LOCK)
        known = [Card(*row) for row in connection.execute(sa.select(cards.c.uuid, cards.c.node, cards.c.cluster))]
        if (kept := work_out(connection, day, known)) is None:
            return
        report, loads = kept
        hours = [(cluster, str(round(hour)), Summary(sums)) for cluster, hour, sums in report.hours]
        summaries = [
            {"scope": scope, "cluster": cluster, "name": name, "first_hour": its.first_hour, **its.sums._asdict()}
            | dict(zip(EXTREME_COLUMNS, (*its.lows, *its.highs), strict=True))
            for scope, entries in (("card", report.of_cards), ("node", report.of_nodes), ("hour", hours))
            for cluster, name, its in entries
        ]
        names = ("cluster", "card_uuid", "node", "model", *LOAD_COLUMNS)
        of_loads = [dict(zip(names, row, strict=True)) for row in connection.execute(loads)]
        for table, rows in ((card_days, summaries), (card_load_days, of_loads)):
            connection.execute(table.delete().where(table.c.day == day))
            if rows:
                connection.execute(table.insert(), [row | {"day": day, "position": at} for at, row in enumerate(rows)])
        connection.execute(kept_card_days.delete().filter_by(day=day))  # another cluster's sync may have kept it
        connection.execute(kept_card_days.insert().values(day=day))


def _summary(values: list[Any]) -> Summary:
    sums, rest = values[: len(CardSums._fields)], values[len(CardSums._fields) :]
    return Summary(CardSums._make(sums), rest[: len(_LOWS)], rest[len(_LOWS) : -1], rest[-1])
