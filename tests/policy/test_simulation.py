"""10,000 random lives with faults, under the documented starting rule. Each cancel is judged by the truth."""

import random
from contextlib import suppress

import pytest

from policy.world import HOUR, NEVER, START, Card, Life, Node, World, overlaps
from slurm_gpustats.errors import UnreachableError
from slurm_gpustats.policy import enforce
from slurm_gpustats.policy.snooze import UNSEEN_SECONDS
from support.store import Store

pytestmark = pytest.mark.slow
LIVES_A_DAY, PASS_SECONDS, WAIT, NOTICE, UNSEEN_WORK = 10_000 / 12, 600, 2 * HOUR, HOUR, 10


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
    elif kind == "bursts":
        card.bursts, card.is_polled = spans(chance, start, end, 0.1, HOUR / 2), chance.random() < 0.5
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


def random_lives(chance, days):
    lives, ended = [], []
    for start in sorted(START + chance.randrange(days * 86400) for _ in range(round(days * LIVES_A_DAY))):
        end = start + 180 + min(24 * HOUR, chance.lognormvariate(7.8, 1.4))
        kinds = {"busy": 53, "never used": 16, "forgotten": 12, "sporadic": 12, "video": 5, "bursts": 2}
        [kind] = chance.choices(list(kinds), kinds.values())
        nodes = [random_node(chance, kind, start, end) for _ in range(chance.choice([1, 1, 1, 2]))]
        life = Life(len(lives) + 1, start, end, nodes, info={"uid": chance.randrange(3)})
        if chance.random() < 0.15 and (before := next((old for old in ended[::-1] if old.end < start), None)):
            ended.remove(before)  # it is a requeue, or else a new job that has been given the same id
            requeued = before.info | {"restart_count": before.info.get("restart_count", 0) + 1}
            life.job_id, life.info = before.job_id, chance.choice([requeued, life.info])
        if chance.random() < 0.03:
            life.suspended = spans(chance, start, end, 1800, 3 * HOUR)
        life.kind, life.info = kind, life.info | {"comment": "sgpu:keep=6h" if chance.random() < 0.02 else None}
        life.snoozes = [life.start] if life.info["comment"] else []
        lives.append(life)
        ended = [*ended[-200:], life]
    return lives


def mischief(world, chance):
    """While a cancel is under way, steps are slow, and owners come back at the worst moment."""

    def meanwhile(step, job_id):
        life, luck = world.life_of(job_id), chance.random()
        if life and life.kind != "never used" and luck < 0.05:
            chance.choice(life.cards).work.append((world.now, world.now + chance.choice([0.2, HOUR])))
        elif life and life.kind != "never used" and luck < 0.1:
            life.info["comment"] = f"sgpu:keep={360 + len(life.snoozes)}min"
            life.snoozes.append(world.now + UNSEEN_SECONDS)  # when `sgpu snooze` confirms it
        world.now += chance.uniform(1, 60) if chance.random() < (0.8 if step == "lock" else 0.04) else 0.1

    return meanwhile


def live(tmp_path, days):
    chance = random.Random(1)
    lives = random_lives(chance, days)
    outages = [spans(chance, START, START + days * 86400, HOUR, 40 * HOUR) for _ in range(2)]
    with Store(f"sqlite:///{tmp_path}/sgpu.db").database.connect() as connection:
        connection.connection.execute("PRAGMA synchronous = OFF")
        world = World(connection)
        world.meanwhile = mischief(world, chance)
        for began in range(START, START + (days + 1) * 86400, PASS_SECONDS):
            world.now, world.clock_offset = max(world.now, began), (0, -120, 120)[(began - START) // (3 * 86400) % 3]
            # A sampler that gets no Epilog goes on until it has asked Slurm, which here takes long.
            world.lives = [life for life in lives if life.start <= world.now < life.end + 2 * HOUR]
            world.is_database_down, world.is_mailer_down = (
                overlaps(each, world.now, world.now + 1) for each in outages
            )
            with suppress(UnreachableError):
                world.enforce()
    return world, lives


def faults(world):
    """What was wrong with the cancels, by what really happened. Nothing here looks at what the nodes reported."""
    warnings = {}
    for time, _, subject, _ in world.mails:
        if subject.endswith("will be cancelled"):
            warnings.setdefault(int(subject.split()[1]), []).append(time)
    found = set()
    for life in world.cancels:
        now, work = life.cancelled_at, [span for card in life.cards for span in card.work + card.decoding + card.bursts]
        since = max([life.start, *(end for start, end in work + life.suspended if start < now - UNSEEN_WORK)])
        checks = {
            "it had worked": now - since < WAIT,
            "it was not warned in time": not any(
                since < time <= now - NOTICE for time in warnings.get(life.job_id, ())
            ),
            "it was snoozed": any(time < now < time + 6 * HOUR - UNSEEN_SECONDS for time in life.snoozes),
        }
        found |= {(why, life.run_id) for why, holds in checks.items() if holds}
    return found


def test_no_cancel_is_wrong_and_the_hours_of_never_used_jobs_come_back(tmp_path):
    world, lives = live(tmp_path, days=12)
    assert faults(world) == set()
    assert len(world.cancels) == len(set(map(id, world.cancels))) > 300

    def hours(moment):
        return sum(max(0, life.end - moment(life)) * len(life.cards) for life in lives if life.kind == "never used")

    returned = hours(lambda life: life.cancelled_at or NEVER) / hours(lambda life: life.start + WAIT)
    print(f"{len(world.cancels)} cancels returned {returned:.1%} of the never-used jobs' hours")
    assert returned >= 0.85


def test_the_judge_finds_wrong_cancels_without_the_last_check(tmp_path, monkeypatch):
    monkeypatch.setattr(enforce, "last_check", lambda *_: NEVER)
    assert {why for why, _ in faults(live(tmp_path, days=2)[0])} >= {"it had worked", "it was snoozed"}
