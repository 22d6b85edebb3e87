"""Finds the cards that run slower or hotter than others that do the same work: those of one job, or of one array."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, median
from typing import NamedTuple

from slurm_gpustats.model.health import GpuLoad, Lag
from slurm_gpustats.stats.chance import is_beyond_chance

_SLOWER_PERCENT = 10.0
_HOTTER_DEGREES = 10.0
_LEAST_COMPARISONS = 3
_LEAST_SHARE = 0.5
_LEAST_CHANCE = 0.02  # that a sound card is behind in one comparison


class CardRun(NamedTuple):
    """A card's part in one run. It has no clock or heat unless the run loaded it heavily."""

    cluster: str | None
    card_uuid: str
    node: str
    model: str | None
    slot: str
    serial: str | None
    uid: int | None
    job_id: int | None
    """The array's id for one of its tasks. None outside Slurm, where cards are not compared."""
    sm_clock_mhz: float | None
    temperature_celsius: float | None


def loads_of_day(card_runs: list[CardRun]) -> list[GpuLoad]:
    """Compares the cards of each job or array among the runs that ended on one day."""
    users: dict[str, set[int | None]] = defaultdict(set)
    for run in card_runs:
        users[run.card_uuid].add(run.uid)
    clocks = _lags(card_runs, lambda run: run.sm_clock_mhz, lambda own, usual: 100 - 100 * own / usual, _SLOWER_PERCENT)
    heats = _lags(card_runs, lambda run: run.temperature_celsius, lambda own, usual: own - usual, _HOTTER_DEGREES)
    serials = {run.card_uuid: run.serial for run in card_runs if run.serial}
    return [
        GpuLoad(*run[:5], serials.get(uuid), len(users[uuid]), added(clocks[uuid]), added(heats[uuid]))
        for uuid, run in {run.card_uuid: run for run in card_runs}.items()
    ]


def added(lags: list[Lag]) -> Lag:
    """Returns the comparisons of several days or jobs as one."""
    compared, behind = sum(lag.compared for lag in lags), [lag for lag in lags if lag.behind]
    if not behind:
        return Lag(compared)
    _, counts, gaps, *ids = ([each for each in column if each is not None] for column in zip(*behind, strict=True))
    firsts, lasts = (min(each, default=None) for each in ids[:2]), (max(each, default=None) for each in ids[2:])
    return Lag._make((compared, sum(counts), sum(gaps), *firsts, *lasts))


def usual_gap(lag: Lag) -> float | None:
    """Returns how far behind the card was, if it was so in most comparisons."""
    return lag.gap_sum / lag.behind if lag.behind > _LEAST_SHARE * lag.compared else None


def laggards(lags: dict[str, Lag]) -> set[str]:
    """Returns the cards that were behind in most comparisons, and too often for chance."""
    suspects = {card: lag for card, lag in lags.items() if usual_gap(lag) and lag.behind >= _LEAST_COMPARISONS}
    others = [lag for card, lag in lags.items() if card not in suspects]
    chance = max(_LEAST_CHANCE, sum(lag.behind for lag in others) / (sum(lag.compared for lag in others) or 1))
    return {
        card
        for card, lag in suspects.items()
        if is_beyond_chance(lag.behind, lag.compared, chance * lag.compared, len(lags))
    }


def _lags(
    card_runs: Iterable[CardRun],
    reading: Callable[[CardRun], float | None],
    gap_of: Callable[[float, float], float],
    least_gap: float,
) -> dict[str, list[Lag]]:
    groups: dict[tuple[str | None, int, int | None, str | None], dict[str, list[float]]] = defaultdict(dict)
    for run in card_runs:
        value = reading(run)
        if value and run.job_id is not None:
            groups[run.cluster, run.job_id, run.uid, run.model].setdefault(run.card_uuid, []).append(value)
    lags: dict[str, list[Lag]] = defaultdict(list)
    for (_, job_id, uid, _), cards in groups.items():
        if len(cards) < 2:
            continue
        ranked = sorted((fmean(values), card) for card, values in cards.items())
        # Whichever card is left out, the median of the others lies among these few.
        middle = range(max(0, len(ranked) // 2 - 2), min(len(ranked), (len(ranked) + 1) // 2 + 2))
        for rank, (own, card) in enumerate(ranked):
            left_out = min(max(rank, middle[0]), middle[-1])
            gap = gap_of(own, median([ranked[other][0] for other in middle if other != left_out]))
            lags[card].append(Lag(1, 1, gap, uid, job_id, uid, job_id) if gap >= least_gap else Lag(1))
    return lags
