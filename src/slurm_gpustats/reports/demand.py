"""Rows of `sgpu report demand` and `sgpu report models`."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cache
from itertools import accumulate
from typing import Any

from slurm_gpustats.model.calendar import Day
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.queries import UsageRow
from slurm_gpustats.model.queue import FIT_GIB, JOB_SIZES, DemandRow
from slurm_gpustats.reports.periods import PERIODS, period_of
from slurm_gpustats.slurm import hostlist

Row = dict[str, Any]
Pool = tuple[str | None, str | None, str | None]
"""The cards of one cluster and model on the nodes of one partition."""
_AMOUNTS = ("held", "idle", "waited_for", "idle_while_waiting")


class Demand:
    """`nodes` has the nodes that Slurm gives for each partition. Those on which its jobs ran are added to them."""

    def __init__(
        self,
        rows: list[DemandRow],
        days: list[Day],
        cards: list[Card],
        nodes: dict[str, set[str]],
        has_all_partitions: bool = True,
    ) -> None:
        self._rows = rows
        first = min((row.day for row in rows), default="")
        self._seconds = {day.name: day.window[1] - day.window[0] for day in days if day.name >= first}
        self._ends = {day.name: day.end for day in days}
        self._cards = {card.uuid: card for card in cards}
        on_nodes: dict[tuple[str | None, str | None], set[str]] = {}
        for cluster, partition, node_list in {(row.cluster, row.partition, row.nodes) for row in rows}:
            on_nodes.setdefault((cluster, partition), set(nodes.get(partition or "", ()))).update(
                hostlist.expand(node_list)
            )
        self._pools: dict[Pool, set[str]] = {}
        for card in cards:
            partitions = [
                name for (cluster, name), its in on_nodes.items() if cluster == card.cluster and card.node in its
            ]
            for partition in partitions or [None] * has_all_partitions:
                self._pools.setdefault((card.cluster, partition, card.model), set()).add(card.uuid)
        # A MIG slice's model is its card's, followed by its profile.
        self._card_model = cache(lambda model: model and model.partition(" MIG ")[0])
        self._held: dict[str, dict[Pool, float]] = {}
        for row in rows:
            self._held.setdefault(row.day, defaultdict(float))[
                row.cluster, row.partition, self._card_model(row.model)
            ] += row.held

    def rows(self, by: list[str]) -> list[Row]:
        """With no grouping, the one row is the total. GPUs are means over the row's time."""
        groups: dict[tuple[Any, ...], list[DemandRow]] = {}
        for row in self._rows:
            groups.setdefault(tuple(self._label(row, name) for name in by), []).append(row)
        if len(by) == 1 and by[0] in PERIODS:
            groups = {(period_of(day, by[0]),): [] for day in self._seconds} | groups
        elif by == ["model"]:
            groups = {(model,): [] for _, _, model in self._pools} | groups
        order = sorted(groups, key=lambda group: [(label is None, label) for label in group])
        return [self._row(dict(zip(by, group, strict=True)), groups[group]) for group in order]

    def _label(self, row: DemandRow, name: str) -> Any:
        if name in PERIODS:
            return period_of(row.day, name)
        return self._card_model(row.model) if name == "model" else getattr(row, name)

    def _row(self, labels: Row, parts: list[DemandRow]) -> Row:
        periods = {name: label for name, label in labels.items() if name in PERIODS}
        days = list(self._seconds)
        for name, label in periods.items():
            days = [day for day in days if period_of(day, name) == label]
        seconds = sum(self._seconds[day] for day in days) or 1.0
        sums: Row = {name: sum(getattr(part, name) for part in parts) for name in _AMOUNTS}
        if sums["held"] and not any(part.idle_known for part in parts):
            sums["idle"] = sums["idle_while_waiting"] = None
        cards, held = self._cards_and_held(labels, days)
        # A card counts on the days that end after it was first seen, and before it was gone.
        since = sorted(self._cards[uuid].first_seen or 0.0 for uuid in cards)
        gone = sorted(filter(None, (self._cards[uuid].gone_at for uuid in cards)))
        present = {day: bisect_left(since, self._ends[day]) - bisect_left(gone, self._ends[day]) for day in days}
        capacity = sum(count * self._seconds[day] for day, count in present.items())
        sums["free"] = max(0.0, capacity - held) if capacity else None
        waits: Counter[str] = Counter()
        for part in parts:
            waits.update(part.waits)
        return {
            **labels,
            "gpus": len(cards) - (bisect_left(gone, self._ends[days[-1]]) if days else 0) or None,
            **{
                f"{name}_gpus": amount and amount / seconds
                for name, amount in sums.items()
                if name != "idle_while_waiting"
            },
            "median_wait_seconds": _percentile(waits, 0.5),
            "p95_wait_seconds": _percentile(waits, 0.95),
            "jobs_started": waits.total(),
            "jobs_cancelled_waiting": sum(part.cancelled for part in parts),
            **{f"{name}_gpu_hours": amount and amount / 3600 for name, amount in sums.items()},
            "held_percent": 100 * sums["held"] / capacity if capacity else None,
        }

    def _cards_and_held(self, labels: Row, days: list[str]) -> tuple[set[str], float]:
        """The row's cards, and the GPU-seconds held on them, shared out by cards where partitions overlap."""
        own: set[str] = set()
        for pool, uuids in self._pools.items():
            if all(
                labels.get(name, its) == its for name, its in zip(("cluster", "partition", "model"), pool, strict=True)
            ):
                own |= uuids
        shares = {pool: len(uuids & own) / len(uuids) for pool, uuids in self._pools.items()}
        if "partition" not in labels and "model" not in labels:  # the hours of unmeasured jobs, too, were on some card
            shares = {
                pool: pool[0] == labels.get("cluster", pool[0]) for day in days for pool in self._held.get(day, ())
            }
        return own, sum(held * shares.get(pool, 0) for day in days for pool, held in self._held.get(day, {}).items())


def model_rows(demand: Demand, usage: list[UsageRow]) -> list[Row]:
    """For each model, a row over all its jobs and one for each size. `usage` is by model, size and fit_gib."""
    hours: dict[tuple[Any, Any], dict[int | None, float]] = {}
    for part in usage:
        model, size, fit = part.group
        for its_size in {None, size and int(size)}:
            key = (model and model.partition(" MIG ")[0], its_size)
            hours.setdefault(key, defaultdict(float))[int(fit) if fit else None] += part.usage.allocated / 3600
    of_sizes = [row for row in demand.rows(["model", "size"]) if row["held_gpu_hours"]]
    rows = []
    for whole in demand.rows(["model"]):
        for row in (whole | {"size": None}, *(each for each in of_sizes if each["model"] == whole["model"])):
            by_fit = hours.get((row["model"], row["size"]), {})
            known = sum(amount for fit, amount in by_fit.items() if fit)
            fitting = {gib: sum(amount for fit, amount in by_fit.items() if fit and fit <= gib) for gib in FIT_GIB}
            kept = ("gpus", "held_percent", "median_wait_seconds", "p95_wait_seconds", "jobs_started")
            rows.append(
                {
                    "model": row["model"],
                    "job_size": JOB_SIZES.get(row["size"], "all"),
                    "gpu_hours": row["held_gpu_hours"],
                }
                | {key: row[key] for key in kept}
                | {"known_peak_gpu_hours": known}
                | {
                    f"fits_{gib}_gib_percent": 100 * amount / known if known else None
                    for gib, amount in fitting.items()
                }
            )
    return [row for row in rows if row["model"] or row["gpu_hours"]]


def _percentile(histogram: Counter[str], share: float) -> int | None:
    ordered = sorted(histogram, key=int)
    so_far, wanted = accumulate(histogram[seconds] for seconds in ordered), share * histogram.total()
    return next((int(seconds) for seconds, count in zip(ordered, so_far, strict=True) if count >= wanted), None)
