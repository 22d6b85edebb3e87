"""What each card is doing now, and for whom."""

from typing import NamedTuple

from slurm_gpustats.findings.idle_now import seconds_since_use
from slurm_gpustats.model.cards import FRESH_SECONDS, Card, CardFailure, CardHolder
from slurm_gpustats.model.filters import Filter, JobRef
from slurm_gpustats.model.queries import RunQuery
from slurm_gpustats.query.finder import JobFinder
from slurm_gpustats.slurm.hostlist import natural_order
from slurm_gpustats.store.data_source import DataSource


class CardState(NamedTuple):
    card: Card
    state: str
    """faulty, silent, drained, free, busy, idle, or held where its use is unknown."""
    holders: list[CardHolder]
    """One for each job that holds it or a part of it."""
    failure: CardFailure | None
    idle_since: float | None = None


def card_states(finder: JobFinder, source: DataSource, cards: list[Card], now: float) -> list[CardState]:
    """Returns the state of each of these cards, in the order of their nodes."""
    failures = {each.card_uuid: each for each in source.card_failures()}
    holders: dict[str, dict[object, CardHolder]] = {}
    for holder in source.card_holders():
        holders.setdefault(holder.card_uuid, {})[holder.run_id or holder.start] = holder
    nodes = source.node_health(Filter(start=now))
    drained = {(each.cluster, each.node) for each in nodes.drains if each.start <= now} if nodes else set()
    states = []
    for card in sorted(cards, key=lambda card: (card.cluster or "", natural_order(card.node), card.minor or 0)):
        its, failure = list(holders.get(card.uuid, {}).values()), failures.get(card.uuid)
        fresh = [each for each in its if now - each.seen < FRESH_SECONDS]
        state = "faulty" if failure else _state(card, fresh, now, finder.settings.idle.threshold_percent)
        state = "drained" if state == "free" and (card.cluster, card.node) in drained else state
        states.append(CardState(card, state, its if state == "silent" else fresh, failure))
    last_uses = _last_uses(finder, source, [each for each in states if each.state == "idle"])
    return [each._replace(idle_since=last_uses.get(each.card.uuid)) for each in states]


def _state(card: Card, holders: list[CardHolder], now: float, idle_percent: float) -> str:
    """A job is reported as it starts, and its cards' readings up to a minute later."""
    read_at = card.read_at or 0.0
    is_read = card.held and now - read_at < FRESH_SECONDS
    if holders and not (is_read and read_at > min(each.start for each in holders)):
        return "held"
    if not is_read:
        return "silent" if now - card.seen >= FRESH_SECONDS else "free"
    if card.util_percent is None:
        return "held"
    return "idle" if card.util_percent < idle_percent else "busy"


def _last_uses(finder: JobFinder, source: DataSource, idle: list[CardState]) -> dict[str, float]:
    """Returns when each of these cards was last used, if that is known of every job that holds it."""
    refs = list({JobRef(run_id=holder.run_id) for each in idle for holder in each.holders if holder.run_id})
    moments: dict[str | None, list[float | None]] = {}
    for run in map(finder.credited, source.runs(RunQuery(Filter(refs))) if refs else []):
        seen = {each.node: each.seen for each in run.node_runs}
        for gpu in (gpu for gpu in run.gpus if gpu.node in seen):
            seconds = seconds_since_use(gpu)
            moments.setdefault(gpu.card_uuid, []).append(seconds and seen[gpu.node or ""] - seconds)
    return {
        each.card.uuid: max(filter(None, its))
        for each in idle
        for its in [moments.get(each.card.uuid, [None])]
        if all(its) and all(holder.run_id for holder in each.holders)
    }
