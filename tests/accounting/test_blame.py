"""Who is blamed for Xids, slowness and failed jobs: the guilty are found, and in seeded years nobody else is."""

import random
from statistics import median

import pytest

from slurm_gpustats.accounting.blame import Judge
from slurm_gpustats.accounting.failing_nodes import Outcome, failing_nodes
from slurm_gpustats.accounting.lags import CardRun, laggards, loads_of_day, usual_gap
from slurm_gpustats.model.figures import Figures
from slurm_gpustats.model.health import GpuFault
from slurm_gpustats.store.card_loads import by_card
from support.records import xids

EVEN_USE = {f"c{number}": 10 for number in range(40)}


def blames(hits, code=31, use=EVEN_USE, **fields):
    """Each hit is a user and a card, in a job of its own."""
    faults = [
        GpuFault(card, "n1", "H100", "0", str(job), Figures(xids=xids(code)), str(job), user=user)._replace(**fields)
        for job, (user, card) in enumerate(hits)
    ]
    judge = Judge(faults, use)
    return {fault.card: judge.verdict(fault, str(code)).blame for fault in faults}


THREE_USERS = [(user, "c0") for user in "abc"]
THREE_CARDS = [("z", card) for card in ("c1", "c2", "c3")]


@pytest.mark.parametrize(
    ("hits", "more", "expected"),
    [
        (THREE_USERS, {}, {"card"}),
        (THREE_USERS[:2] * 9, {}, {"unknown"}),
        (THREE_USERS, {"is_alone": False}, {"unknown"}),
        (THREE_USERS, {"use": {"c0": 90, "c1": 10}}, {"unknown"}),
        (THREE_CARDS, {}, {"job"}),
        (THREE_CARDS[:2] * 9, {}, {"unknown"}),
        (THREE_CARDS, {"run_id": "one job"}, {"unknown"}),
        (THREE_CARDS, {"is_alone": False}, {"unknown"}),
        (THREE_CARDS, {"code": 119}, {"unknown"}),
        (THREE_CARDS, {"code": 79}, {"unknown"}),
        (THREE_CARDS[:1], {"code": 79}, {"card"}),
        ([(user, card) for user in "abc" for card in ("c1", "c2", "c3")], {}, {"job"}),
    ],
)
def test_an_xid_follows_the_card_or_the_user(hits, more, expected):
    assert set(blames(hits, **more).values()) == expected


def test_a_bad_card_is_found_among_buggy_programs_and_no_sound_one_is():
    for seed in range(100):
        chance, use = random.Random(seed), {card: 400 / (1 + number) for number, card in enumerate(EVEN_USE)}
        hits = [
            (f"u{user}", card)
            for user in range(60)
            for card in chance.choices(list(use), list(use.values()), k=chance.choice((0, 1, 1, 2, 30)))
        ]
        assert "card" not in blames(hits, use=use).values(), seed
        found = blames([*hits, *((f"v{user}", "c30") for user in range(8))], use=use)
        assert [card for card, blame in found.items() if blame == "card"] == ["c30"], seed


def card_run(card, job, mhz, uid=1, model="H100"):
    return CardRun("test", card, card[0], model, "0", None, uid, job, mhz, 60.0)


def slow_cards(days):
    loads = by_card(load for runs in days for load in loads_of_day(runs))
    return laggards({load.card_uuid: load.clock for load in loads})


def test_a_card_is_held_against_the_median_of_the_others_in_its_job():
    chance = random.Random(1)
    for count in range(2, 12):
        clocks = [chance.uniform(1000, 2000) for _ in range(count)]
        loads = loads_of_day([card_run(f"a{card}", 1, mhz) for card, mhz in enumerate(clocks)])
        gaps = [100 - 100 * mhz / median(clocks[:at] + clocks[at + 1 :]) for at, mhz in enumerate(clocks)]
        assert [usual_gap(load.clock) for load in loads] == pytest.approx([gap if gap >= 10 else None for gap in gaps])


def test_all_six_slow_cards_are_named_though_four_are_a_whole_node():
    slow = {"a0", "a1", "a2", "a3", "b0", "c2"}
    cards = [f"{node}{slot}" for node in "abcd" for slot in range(4)]
    days = [[card_run(card, job, 1600 if card in slow else 1950) for card in cards] for job in range(3)]
    assert (slow_cards(days), slow_cards(days[:2])) == (slow, set())


def test_unlike_jobs_and_unlike_models_are_not_compared():
    days = [[card_run("a0", 1, 1200), card_run("a1", 2, 1900), card_run("b0", 2, 1200, model="L4")] for _ in range(20)]
    assert slow_cards(days) == set()


def test_uneven_jobs_make_no_card_slow():
    for seed in range(20):
        chance, cards = random.Random(seed), [f"a{number}" for number in range(60)]
        jobs = [[card_run(card, job, chance.gauss(1700, 200)) for card in chance.sample(cards, 4)] for job in range(90)]
        assert slow_cards(jobs) == set(), seed


def history(seed, days, lemon=0.0):
    """Small jobs crowd the first nodes, and broken arrays and loops fail fast, again and again on the first two."""
    chance, nodes = random.Random(seed), [f"n{number}" for number in range(20)]
    rates = [chance.choice((0.02, 0.05, 0.1, 0.3, 0.9)) for _ in range(30)]
    crowding = [1 / (1 + number) for number in range(len(nodes))]
    for submission in range(days * 20):
        day, uid, kind = submission // 20, chance.randrange(len(rates)), chance.random()
        is_broken, is_array = chance.random() < rates[uid], kind < 0.1
        if kind < 0.15:
            places = chance.choices(nodes[: chance.choice((1, 2))] if is_broken else nodes, k=200 if is_broken else 20)
        else:
            places = chance.choices(nodes, crowding)
        if uid == 0:  # who keeps all broken work on one node
            places = ["n3"] if is_broken else places
        for task, node in enumerate(places):
            has_failed = is_broken or (node == "n5" and chance.random() < lemon)
            job = 1000 * submission + (0 if is_array else task)
            yield Outcome("test", node, uid, "p", "H100", is_array, day, job, has_failed)


@pytest.mark.parametrize(("days", "seeds"), [(365, 12), (28, 60), (7, 100)])
def test_with_no_bad_node_none_is_named(days, seeds):
    assert [seed for seed in range(seeds) if failing_nodes(history(seed, days))] == []


def test_a_node_that_fails_most_jobs_is_named_and_no_other():
    assert all(list(failing_nodes(history(seed, 90, lemon=0.8))) == [("test", "n5")] for seed in range(10))
