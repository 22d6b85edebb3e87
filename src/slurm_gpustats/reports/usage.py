"""Rows of the reports on users, accounts and the like."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from slurm_gpustats.accounting.usage import add_usage, usage_figures
from slurm_gpustats.findings.catalogue import LOSS_CAUSES
from slurm_gpustats.model.queries import UsageRow
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.render.report import Row
from slurm_gpustats.reports.periods import PERIODS, only_period, period_before, period_of
from slurm_gpustats.settings.site import RateSettings

Group = tuple[str | None, ...]
_JOULES_PER_KWH = 3.6e6


def loss_figures(usage: Usage, lost: dict[str, float]) -> Row:
    """The one figure for waste, as hours and as a share of those measured, and its main cause."""
    seconds = sum(lost.values())
    return {
        "lost_gpu_hours": seconds / 3600 if usage.measured else None,
        "lost_percent": 100 * seconds / usage.measured if usage.measured else None,
        "cause": max(lost, key=lost.__getitem__) if lost else None,
    }


def suspected_figure(usage: Usage, parts: list[dict[str, float]]) -> Row:
    """The hours of findings that rest on one witness, which are not among those lost."""
    return {"suspected_gpu_hours": sum(sum(each.values()) for each in parts) / 3600 if usage.measured else None}


def hours_by_cause(usage: Usage, lost: dict[str, float]) -> Row:
    return {cause: lost.get(cause, 0.0) / 3600 if usage.measured else None for cause in LOSS_CAUSES}


def stored_groupings(by: Sequence[str], rates: RateSettings) -> list[str]:
    """What the database must group by to give these rows. Each model can have its own price."""
    names = ["day" if name in PERIODS else name for name in by if name != "cause"]
    return list(dict.fromkeys([*names, *(["model"] if rates.gpu_hour_by_model else [])]))


class UsageSums:
    """The database's sums for a window and for the one before it, both grouped by `stored`.

    `scale` brings the earlier window's hours to the length of this one, of which not all may have passed yet.
    """

    def __init__(
        self, stored: list[str], now: list[UsageRow], before: list[UsageRow], rates: RateSettings, scale: float = 1.0
    ) -> None:
        self._stored, self._now, self._before, self._rates, self._scale = stored, now, before, rates, scale

    def total(self) -> Row:
        return self._row(self._now, self._before, self._scale, is_split=False)

    def rows(self, by: list[str], days: Sequence[str] = ()) -> list[Row]:
        """Rows over time come in order, and others by their loss. Any of `days` without jobs still gets its row."""
        names = [name for name in by if name != "cause"]
        period = only_period(by)
        groups, earlier = self._grouped(self._now, names), self._grouped(self._before, names)
        if period and by == [period]:
            groups = {(period_of(day, period),): [] for day in days} | groups
        rows: list[Row] = []
        for group, parts in groups.items():
            labels = dict(zip(names, group, strict=True))
            before, scale = earlier.get(group, []), self._scale
            if period:  # each period is set against the one before it
                previous = tuple((labels | {period: period_before(labels[period] or "", period)}).values())
                before, scale = groups.get(previous) or earlier.get(previous, []), 1.0
            row = labels | self._row(parts, before, scale, "model" in names or "node" in names)
            rows += self._by_cause(labels, row, before, scale) if "cause" in by else [row]
        return sorted(
            rows,
            key=lambda row: (
                row[period] if period else "",
                -(row["lost_gpu_hours"] or 0),
                -(row.get("gpu_hours") or 0),
                [str(row[name]) for name in by],
            ),
        )

    def _grouped(self, rows: list[UsageRow], names: list[str]) -> dict[Group, list[UsageRow]]:
        places = [(self._stored.index("day" if name in PERIODS else name), name) for name in names]
        groups: dict[Group, list[UsageRow]] = {}
        for row in rows:
            group = (period_of(row.group[at] or "", name) if name in PERIODS else row.group[at] for at, name in places)
            groups.setdefault(tuple(group), []).append(row)
        return groups

    def _row(self, parts: list[UsageRow], before: list[UsageRow], scale: float, is_split: bool) -> Row:
        """Keys that came in later releases come later, since CSV has them in this order."""
        usage, lost = _total(parts), _lost(parts)
        earlier = usage_figures(_total(before)) | loss_figures(_total(before), _lost(before))
        row = {"jobs": sum(part.jobs_on_model if is_split else part.jobs for part in parts)} | usage_figures(usage)
        row["energy_kwh"] = _kwh([part.energy_joules for part in parts])
        row |= {f"previous_{key}": earlier[key] and earlier[key] * scale for key in ("gpu_hours", "idle_gpu_hours")}
        previous = row["previous_gpu_hours"]
        row["gpu_hours_change_percent"] = 100 * (row["gpu_hours"] / previous - 1) if previous else None
        row["gpu_util_change_points"] = _change(row["gpu_util_percent"], earlier["gpu_util_percent"])
        row |= self._costs(row, parts) | loss_figures(usage, lost)
        row["previous_lost_gpu_hours"] = earlier["lost_gpu_hours"] and earlier["lost_gpu_hours"] * scale
        row["previous_lost_percent"] = earlier["lost_percent"]
        row["lost_change_points"] = _change(row["lost_percent"], earlier["lost_percent"])
        row["idle_energy_kwh"] = _kwh([part.idle_energy_joules for part in parts])
        if "cost" in row:
            row["lost_cost"] = (
                self._priced(parts, [sum(part.lost.values()) for part in parts]) if usage.measured else None
            )
        row |= {f"idle_{key}": amount for key, amount in self._of_energy(row["idle_energy_kwh"]).items()}
        row["lost_by_cause"] = hours_by_cause(usage, lost)
        row["energy_gpu_hours"] = sum(part.energy_seconds for part in parts) / 3600
        return row | suspected_figure(usage, [part.suspected for part in parts])

    def _by_cause(self, labels: Row, row: Row, before: list[UsageRow], scale: float) -> list[Row]:
        """Only the lost hours can be split by cause. Each share is of all the hours that were measured."""
        earlier, measured, rows = _lost(before), _total(before).measured, []
        for cause, hours in row["lost_by_cause"].items():
            if hours:
                share = 100 * hours / row["measured_gpu_hours"]
                previous = 100 * earlier.get(cause, 0.0) / measured if measured else None
                own = {
                    "cause": cause,
                    "lost_gpu_hours": hours,
                    "lost_percent": share,
                    "previous_lost_percent": previous,
                }
                own["previous_lost_gpu_hours"] = earlier.get(cause, 0.0) * scale / 3600 if measured else None
                rows.append(labels | own | {"lost_change_points": _change(share, previous)})
        return rows

    def _costs(self, row: Row, parts: list[UsageRow]) -> Row:
        costs: Row = {}
        if self._rates.gpu_hour is not None or self._rates.gpu_hour_by_model:
            costs["cost"] = self._priced(parts, [part.usage.allocated for part in parts])
            idle = self._priced(parts, [part.usage.idle for part in parts])
            costs["idle_cost"] = None if row["idle_gpu_hours"] is None else idle
        of_energy = self._of_energy(row["energy_kwh"])
        costs |= {key: amount for key, amount in of_energy.items() if key == "energy_cost"}
        return costs | ({"currency": self._rates.currency} if costs else {}) | of_energy

    def _of_energy(self, kwh: float | None) -> Row:
        """The cost and the CO2 of what the building drew for the GPUs to draw this much."""
        rates = {"energy_cost": self._rates.kwh, "co2_kg": self._rates.co2_kg_per_kwh}
        return {key: kwh and kwh * self._rates.pue * rate for key, rate in rates.items() if rate is not None}

    def _priced(self, parts: list[UsageRow], seconds: list[float]) -> float | None:
        by_model = self._rates.gpu_hour_by_model
        prices = [_price(part.group[self._stored.index("model")] if by_model else None, self._rates) for part in parts]
        return (
            None
            if None in prices
            else sum((price or 0) * each for price, each in zip(prices, seconds, strict=True)) / 3600
        )


def _total(parts: list[UsageRow]) -> Usage:
    return add_usage([part.usage for part in parts])


def _lost(parts: list[UsageRow]) -> dict[str, float]:
    if len(parts) == 1:
        return parts[0].lost
    lost: Counter[str] = Counter()
    for part in parts:
        lost.update(part.lost)
    return dict(lost)


def _kwh(joules: list[float | None]) -> float | None:
    known = [each for each in joules if each is not None]
    return sum(known) / _JOULES_PER_KWH if known else None


def _change(now: float | None, before: float | None) -> float | None:
    return None if now is None or before is None else now - before


def _price(model: str | None, rates: RateSettings) -> float | None:
    """Returns a model's hourly price: that of the longest key that is words of its name, or else the general one."""
    matching = [key for key in rates.gpu_hour_by_model if _names(key, model or "")]
    return rates.gpu_hour_by_model[max(matching, key=len)] if matching else rates.gpu_hour


@lru_cache(maxsize=1024)
def _names(key: str, model: str) -> bool:
    """Case and what lies between the words do not matter, since Slurm's types spell RTX 4090 as rtx4090."""
    wanted, words = (re.findall("[a-z0-9]+", name.lower()) for name in (key, model))
    return any("".join(words[start:end]) == "".join(wanted) for end in range(len(words) + 1) for start in range(end))
