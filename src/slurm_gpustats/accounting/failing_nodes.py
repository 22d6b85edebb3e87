"""Finds the nodes that fail jobs.

Counting failed jobs would name sound nodes: a broken sweep fails fast, and so keeps landing on the same ones. So only a
user's last submission on a node counts each day, and it is held against how often that user's like jobs fail anyway.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_gpustats.stats.chance import is_beyond_chance

FAILED_STATES = ("FAILED", "NODE_FAIL")
SOUND_STATES = ("COMPLETED", "TIMEOUT")
"""Any other end, such as a cancel, says nothing of the node."""
_SEVERAL_USERS = 3
_TIMES_EXPECTED = 2.0
_USUAL_WEIGHT = 2  # a user's usual rate counts as much as this many other nodes on the same day


class Outcome(NamedTuple):
    """How a run on one node ended."""

    cluster: str | None
    node: str
    uid: int
    partition: str | None
    model: str | None
    is_array: bool
    day: int
    submission: int
    """The job's id, or its array's."""
    has_failed: bool


class Tally(NamedTuple):
    submissions: int
    failed: float
    expected: float
    users: int
    """How many had more failures there than they have elsewhere."""


class _Trial(NamedTuple):
    uid: int
    failed: float
    expected: float


_Node = tuple[str | None, str]


def failing_nodes(outcomes: Iterable[Outcome]) -> dict[_Node, Tally]:
    """Returns the nodes, by cluster and name, on which several users' jobs failed too often for chance."""
    by_node: dict[_Node, list[_Trial]] = defaultdict(list)
    for node, trial in _trials(outcomes):
        by_node[node].append(trial)
    failing = {}
    for node, trials in by_node.items():
        excess: dict[int, float] = defaultdict(float)
        for uid, failed, expected in trials:
            excess[uid] += failed - expected
        users, worst = sum(each > 0 for each in excess.values()), max(excess, key=excess.__getitem__)
        # One user may keep broken work on a node of their choice, so the case must stand without the worst hit.
        count, failed, expected = _sums([trial for trial in trials if trial.uid != worst])
        is_clear = failed >= _TIMES_EXPECTED * expected and is_beyond_chance(failed, count, expected, len(by_node))
        if users >= _SEVERAL_USERS and is_clear:
            failing[node] = Tally(*_sums(trials), users)
    return failing


def _sums(trials: list[_Trial]) -> tuple[int, float, float]:
    return len(trials), sum(trial.failed for trial in trials), sum(trial.expected for trial in trials)


def _trials(outcomes: Iterable[Outcome]) -> Iterator[tuple[_Node, _Trial]]:
    last: dict[tuple[str | None, int, str | None, str | None, bool, int, str], list[int]] = {}
    seen_in_array: dict[tuple[str | None, int], int] = {}
    for cluster, node, uid, partition, model, is_array, day, submission, has_failed in outcomes:
        # An array counts once, however many days it takes.
        its_day = seen_in_array.setdefault((cluster, submission), day) if is_array else day
        key = (cluster, uid, partition, model, is_array, its_day, node)
        known = last.get(key)
        if known is None or submission > known[0]:
            last[key] = [submission, 1, has_failed]
        elif submission == known[0]:
            known[1:] = known[1] + 1, known[2] + has_failed
    like_jobs: dict[tuple[str | None, int, str | None, str | None, bool], dict[int, dict[str, float]]] = {}
    for key, (_, runs, failed) in last.items():
        like_jobs.setdefault(key[:5], {}).setdefault(key[5], {})[key[6]] = failed / runs
    for (cluster, uid, *_), days in like_jobs.items():
        usual = sum(sum(nodes.values()) / len(nodes) for nodes in days.values()) / len(days)
        for nodes in days.values():
            in_all = sum(nodes.values())
            for node, share in nodes.items():
                that_day = (in_all - share + _USUAL_WEIGHT * usual) / (len(nodes) - 1 + _USUAL_WEIGHT)
                yield (cluster, node), _Trial(uid, share, max(usual, that_day))
