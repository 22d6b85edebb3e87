"""Rows of the reports on users, accounts and the like."""

from typing import Any

from slurm_gpustats.accounting.usage import add_usage
from slurm_gpustats.model.queries import UsageRow
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.model.settings import RateSettings

Row = dict[str, Any]
_JOULES_PER_KWH = 3.6e6


def usage_figures(usage: Usage) -> Row:
    """Converts usage to a report's columns. Time that was not measured counts neither as idle nor as unused."""
    measured = usage.measured
    return {
        "gpu_hours": usage.allocated / 3600,
        "measured_gpu_hours": measured / 3600,
        "unmeasured_gpu_hours": max(0.0, usage.allocated - measured) / 3600,
        "idle_gpu_hours": usage.idle / 3600 if usage.idle_known else None,
        "unused_gpu_hours": (measured - usage.busy) / 3600 if measured else None,
        "gpu_util_percent": 100 * usage.busy / measured if measured else None,
    }


def usage_rows(by: list[str], now: list[UsageRow], before: list[UsageRow], rates: RateSettings) -> list[Row]:
    """Returns a row for each group, with its costs and its trend against the period `before`.

    `now` and `before` may be split further by model, as their last grouping, so that each model can have its price.
    """
    earlier = {group: usage_figures(_total(parts)) for group, parts in _regroup(before, len(by)).items()}
    rows = []
    for group, parts in _regroup(now, len(by)).items():
        row: Row = dict(zip(by, group, strict=True))
        row["jobs"] = sum(part.jobs_on_model if "model" in by else part.jobs for part in parts)
        row |= usage_figures(_total(parts))
        energies = [part.energy_joules for part in parts if part.energy_joules is not None]
        row["energy_kwh"] = sum(energies) / _JOULES_PER_KWH if energies else None
        row |= _trend(row, earlier.get(group, usage_figures(Usage())))
        rows.append(row | _costs(row, parts, by.index("model") if "model" in by else len(by), rates))
    return sorted(rows, key=lambda row: (-row["gpu_hours"], [str(row[name]) for name in by]))


def _regroup(rows: list[UsageRow], depth: int) -> dict[tuple[str | None, ...], list[UsageRow]]:
    groups: dict[tuple[str | None, ...], list[UsageRow]] = {}
    for row in rows:
        groups.setdefault(tuple(row.group[:depth]), []).append(row)
    return groups


def _total(parts: list[UsageRow]) -> Usage:
    return add_usage([part.usage for part in parts])


def _trend(now: Row, before: Row) -> Row:
    util, util_before = now["gpu_util_percent"], before["gpu_util_percent"]
    return {
        "previous_gpu_hours": before["gpu_hours"],
        "previous_idle_gpu_hours": before["idle_gpu_hours"],
        "gpu_hours_change_percent": 100 * (now["gpu_hours"] / before["gpu_hours"] - 1) if before["gpu_hours"] else None,
        "gpu_util_change_points": None if util is None or util_before is None else util - util_before,
    }


def _costs(row: Row, parts: list[UsageRow], model_position: int, rates: RateSettings) -> Row:
    costs: Row = {}
    kwh = row["energy_kwh"]
    if rates.gpu_hour is not None or rates.gpu_hour_by_model:
        models = [part.group[model_position] if rates.gpu_hour_by_model else None for part in parts]
        prices = [_price(model, rates) for model in models]
        for key, field in (("cost", "allocated"), ("idle_cost", "idle")):
            amounts = [
                (price or 0) * getattr(part.usage, field) / 3600 for price, part in zip(prices, parts, strict=True)
            ]
            costs[key] = None if None in prices else sum(amounts)
        if row["idle_gpu_hours"] is None:
            costs["idle_cost"] = None
    if rates.kwh is not None:
        costs["energy_cost"] = None if kwh is None else kwh * rates.kwh
    if costs:
        costs["currency"] = rates.currency
    if rates.co2_kg_per_kwh is not None:
        costs["co2_kg"] = None if kwh is None else kwh * rates.co2_kg_per_kwh
    return costs


def _price(model: str | None, rates: RateSettings) -> float | None:
    """Returns a model's hourly price: that of the longest key that its name contains, or else the general one."""
    matching = [name for name in rates.gpu_hour_by_model if name.lower() in (model or "").lower()]
    return rates.gpu_hour_by_model[max(matching, key=len)] if matching else rates.gpu_hour
