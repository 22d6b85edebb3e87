"""10,000 random lives with faults, under the documented starting rule. Each cancel is judged by the truth."""

import random
from contextlib import suppress

import pytest

from policy.world import HOUR, NEVER, START, Card, Life, Node, World, overlaps
from slurm_gpustats.errors import UnreachableError
from support.store import Store

pytestmark = pytest.mark.slow
LIVES, DAYS, PASS_SECONDS, WAIT, NOTICE, FRESH = 10_000, 12, 600, 2 * HOUR, HOUR, 90


def spans(chance, start, end, on, off):
    """Spans of about `on` seconds, about `off` apart."""
    found = []
    while (start := start + chance.expovariate(1 / off)) < end:
        found.append((start, start := start + 1 + chance.expovariate(1 / on)))
    return found


def random_card(chance, kind, start, end):
    card = Card()
    if kind == "busy":
        card.work = [(start + chance.uniform(0, 900), end)]
    elif kind == "forgotten":
        card.work = [(start + 60, chance.uniform(start + 120, end))]
    elif kind == "sporadic":
        card.work = spans(chance, start, end, 20, 2 * HOUR)
    elif kind == "video":
        card.decoding = spans(chance, start, end, HOUR, HOUR)
    if chance.random() < 0.02:  # lost for good, or for a while
        card.unread = [(moment := chance.uniform(start, end), chance.choice([NEVER, moment + chance.uniform(1, HOUR)]))]
    return card


def random_node(chance, kind, start, end):
    node = Node([random_card(chance, kind, start, end) for _ in range(chance.choice([1, 1, 2]))])
    node.prolog_delay = chance.uniform(20, 600) if chance.random() < 0.1 else chance.uniform(0, 3)
    if chance.random() < 0.05:  # its clock has stepped, perhaps since its last job
        node.clock_offset = chance.choice([-1, 1]) * chance.uniform(15, 290)
        node.known_clock_offset = chance.choice([0, node.clock_offset])
    if chance.random() < 0.05:
        node.silent = spans(chance, start - 600, end, chance.choice([120, HOUR, 100 * HOUR]), 2 * HOUR)
    node.has_epilog = chance.random() > 0.05
    return node


def random_lives(chance):
    lives, ended = [], []
    for start in sorted(START + chance.randrange(DAYS * 86400) for _ in range(LIVES)):
        end = start + 180 + min(24 * HOUR, chance.lognormvariate(7.8, 1.4))
        kind = chance.choices(["busy", "never used", "forgotten", "sporadic", "video"], [55, 16, 12, 12, 5])[0]
        nodes = [random_node(chance, kind, start, end) for _ in range(chance.choice([1, 1, 1, 2]))]
        life = Life(len(lives) + 1, start, end, nodes, info={"uid": chance.randrange(3)})
        if chance.random() < 0.15 and (before := next((old for old in ended[::-1] if old.end < start), None)):
            ended.remove(before)  # it is a requeue, or else a new job that has been given the same id
            requeued = before.info | {"restart_count": before.info.get("restart_count", 0) + 1}
            life.job_id, life.info = before.job_id, chance.choice([requeued, life.info])
        if chance.random() < 0.03:
            life.suspended = spans(chance, start, end, 1800, 3 * HOUR)
        life.kind, life.info = kind, life.info | {"comment": "sgpu:keep=6h" if chance.random() < 0.02 else None}
        lives.append(life)
        ended = [*ended[-200:], life]
    return lives


def why_wrong(life, warnings):
    now = life.cancelled_at
    breaks = [*life.suspended, *(span for card in life.cards for span in (*card.work, *card.decoding, *card.unread))]
    since = max([life.start, *(min(end, now) for start, end in breaks if start < now - FRESH)])
    until = min([now, *(start for start, _ in breaks if start >= now - FRESH)])
    checks = {
        "it was not idle for long enough": until - since < WAIT,
        "a node was silent": any(
            overlaps([(s + FRESH, e) for s, e in node.silent], now, now + 1e-6) for node in life.nodes
        ),
        "it was not warned in time": not any(since < time <= now - NOTICE for time in warnings.get(life.job_id, ())),
        "it was snoozed": life.info["comment"] and now < life.start + 6 * HOUR,
    }
    return [why for why, holds in checks.items() if holds]


def test_no_cancel_is_wrong_and_the_hours_of_never_used_jobs_come_back(tmp_path):
    chance = random.Random(1)
    lives = random_lives(chance)
    outages = [spans(chance, START, START + DAYS * 86400, HOUR, 40 * HOUR) for _ in range(2)]
    with Store(f"sqlite:///{tmp_path}/sgpu.db").database.connect() as connection:
        connection.connection.execute("PRAGMA synchronous = OFF")
        world = World(connection)
        for world.now in range(START, START + (DAYS + 1) * 86400, PASS_SECONDS):
            # A sampler that gets no Epilog goes on until it has asked Slurm, which here takes long.
            world.lives = [life for life in lives if life.start <= world.now < life.end + 2 * HOUR]
            world.is_database_down, world.is_mailer_down = (
                overlaps(each, world.now, world.now + 1) for each in outages
            )
            with suppress(UnreachableError):
                world.enforce()
    warnings = {}
    for time, _, subject, _ in world.mails:
        if subject.endswith("will be cancelled"):
            warnings.setdefault(int(subject.split()[1]), []).append(time)
    assert [(why, life) for life in world.cancels if (why := why_wrong(life, warnings))] == []
    assert len(world.cancels) == len(set(map(id, world.cancels))) > 300

    def hours(moment):
        return sum(max(0, life.end - moment(life)) * len(life.cards) for life in lives if life.kind == "never used")

    returned = hours(lambda life: life.cancelled_at or NEVER) / hours(lambda life: life.start + WAIT)
    print(f"{len(world.cancels)} cancels returned {returned:.1%} of the never-used jobs' hours")
    assert returned >= 0.85
