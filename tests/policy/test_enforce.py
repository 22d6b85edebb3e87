"""Passes of the policy, on a virtual clock. tests/cluster/test_policy.py has the real Slurm and real mail."""

import contextlib
import threading

import pytest

from policy.world import HOUR, NEVER, START, Card, Life, Node, World
from slurm_gpustats.model.actions import ActionKind
from slurm_gpustats.model.policy_settings import STARTING_RULE, Rule
from support.store import Store


@pytest.fixture
def world(tmp_path):
    with Store(f"sqlite:///{tmp_path}/sgpu.db").database.connect() as connection:
        yield lambda *lives, **more: World(connection, *lives, **more)


def at(*hours):
    return [(START + start * HOUR, START + end * HOUR) for start, end in zip(hours[::2], hours[1::2], strict=True)]


def job(job_id=1, *cards, **more):
    return Life(job_id, nodes=[Node(list(cards) or [Card()])], **more)


def hours_of(times):
    """To the quarter of an hour below, since passes are five minutes apart."""
    return [(time - START) // 900 / 4 for time in times]


def story(world):
    return hours_of(mail[0] for mail in world.mails), hours_of(life.cancelled_at for life in world.cancels)


def test_an_idle_job_is_warned_once_then_cancelled_and_told_why(world):
    done = world(job(), text="Ask the help desk.").run_until(5 * HOUR)
    assert story(done) == ([1, 2], [2])
    (_, user, subject, warning), (*_, notice) = done.mails
    assert (user, subject) == ("u", "Job 1 on test is not using its GPUs and will be cancelled")
    for words in ("since 2027-01-15 08:00:01 UTC", "From 2027-01-15 10:05:00", "sgpu snooze 1 --for 4h", "help desk"):
        assert words in warning
    assert "the site's rule 'idle' cancelled it" in notice
    [cancel] = done.log.since(0, ActionKind.CANCEL)
    assert (cancel.rule, cancel.outcome, cancel.evidence.gpu_hours) == ("idle", "done", pytest.approx(46, abs=0.2))


def test_a_dry_run_leaves_no_trace(world):
    dry = world(job())
    dry.now += 3 * HOUR
    assert [action.kind for action in dry.enforce(apply=False).actions] == ["warn"]
    assert (dry.mails, dry.log.since(0, *ActionKind)) == ([], [])


@pytest.mark.parametrize("break_", ["work", "decoding", "unread"])
def test_a_second_of_work_or_of_doubt_on_one_gpu_starts_the_count_again(world, break_):
    life = Life(1, nodes=[Node(), Node([Card(), Card(**{break_: at(1.5, 1.5003)})])])
    assert story(world(life).run_until(5 * HOUR)) == ([1, 2.5, 3.5], [3.5])


def test_a_suspension_starts_the_count_again(world):
    assert story(world(job(suspended=at(1.5, 2))).run_until(5 * HOUR)) == ([1, 3, 4], [4])


@pytest.mark.parametrize(
    "other",
    [Node([Card(work=at(0, 24))]), Node(silent=at(0, 24)), Node(silent=at(1.9, 24)), Node([Card(unread=at(1.9, 24))])],
    ids=["works", "never reports", "goes silent", "loses its card"],
)
def test_no_cancel_unless_every_node_is_known_to_be_idle(world, other):
    assert not world(Life(1, nodes=[Node(), other])).run_until(5 * HOUR).cancels


def test_a_fast_clock_does_not_make_old_readings_fresh(world):
    node = Node([Card(work=at(2.4, 24))], clock_offset=1200, silent=at(2.3, 24))
    assert not world(Life(1, nodes=[node])).run_until(5 * HOUR, step=60).cancels


def test_a_late_prolog_and_a_clock_that_is_known_to_be_slow_are_no_obstacle(world):
    nodes = [Node(prolog_delay=200), Node(clock_offset=-200, known_clock_offset=-200)]
    assert story(world(Life(1, nodes=nodes)).run_until(3 * HOUR))[1] == [2]


@pytest.mark.parametrize("info", [{"restart_count": 1}, {"uid": 5}, {}], ids=["requeued", "other user", "same user"])
def test_the_record_of_an_earlier_run_never_cancels_a_later_one(world, info):
    earlier = Life(1, end=START + 1.5 * HOUR, nodes=[Node(has_epilog=False)])
    later = Life(1, START + 1.6 * HOUR, nodes=[Node(silent=at(0, 24))], info=info)
    assert not world(earlier, later).run_until(6 * HOUR).cancels


def test_a_failed_mail_is_tried_again_and_the_notice_runs_from_its_delivery(world):
    broken = world(job())
    broken.is_mailer_down = True
    assert [action.outcome for action in broken.run_until(3 * HOUR).log.since(0, *ActionKind)] == ["failed"]
    broken.is_mailer_down = False
    assert story(broken.run_until(6 * HOUR)) == ([3, 4], [4])


def test_a_warning_that_promised_no_cancel_leads_to_none_without_another(world):
    gentle = world(job(), rules=[STARTING_RULE._replace(cancel_after_seconds=None)]).run_until(4 * HOUR)
    gentle.settings.policy.rules[0] = STARTING_RULE
    assert story(gentle.run_until(6 * HOUR)) == ([1, 4, 5], [5])
    assert "only a warning" in gentle.mails[0][3]


def test_an_array_gets_one_warning_and_one_notice_and_the_cap_holds(world):
    starts = enumerate((START, START, START + 1200, START + 3000))
    tasks = [job(12 + n, start=start, info={"array_job_id": 15, "array_task_id": n}) for n, start in starts]
    done = world(*tasks, max_cancels=1).run_until(4 * HOUR)
    assert [subject for _, _, subject, _ in done.mails] == [
        "Array 15 on test is not using its GPUs and will be cancelled",
        "Array 15 on test had idle tasks cancelled",
    ]
    assert len({life.cancelled_at for life in done.cancels}) == 4
    assert all(life.cancelled_at - life.start >= 2 * HOUR for life in tasks)


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("mine sgpu:keep=4h", ([4, 5.25], [5.25])),
        ("sgpu:keep=2027-01-15T11:00:00Z", ([3, 4], [4])),
        ("sgpu:keep=100days", ([6, 7.25], [7.25])),
        ("sgpu:keep=4", ([1, 2], [2])),
    ],
)
def test_a_snooze_holds_up_to_the_sites_cap(world, comment, expected):
    done = world(job(info={"comment": comment}), max_snooze_seconds=6 * HOUR).run_until(8 * HOUR)
    assert story(done) == expected
    assert ("'sgpu:keep=4', which cannot be read" in done.mails[0][3]) == comment.endswith("=4")


def test_a_token_that_turns_up_after_the_warning_is_not_ignored(world):
    lives = job(1), job(2)
    done = world(*lives).run_until(1.5 * HOUR)
    lives[0].info["comment"], lives[1].info["comment"] = "sgpu:keep=3h", "sgpu:kep=3h"
    done.run_until(6 * HOUR)
    assert hours_of(life.cancelled_at for life in lives) == [4.5, 2.5]
    assert sum("cannot be read" in mail[3] for mail in done.mails) == 1


@pytest.mark.parametrize(
    ("more", "is_covered"),
    [
        ({"partitions": ["GPU"], "users": ["u"]}, True),
        *(({key: ["other"]}, False) for key in ("partitions", "qos", "accounts", "users", "reservations")),
        *(({f"exempt_{key}": [name]}, False) for key, name in {"users": "u", "qos": "q", "reservations": "r"}.items()),
    ],
    ids=str,
)
def test_which_jobs_a_rule_covers(world, more, is_covered):
    life = job(info={"qos": "q", "account": "a", "reservation": "r"})
    assert bool(world(life, rules=[STARTING_RULE._replace(**more)]).run_until(3 * HOUR, 600).cancels) == is_covered


def test_grace_lasts_until_the_first_real_work(world):
    lives = job(1, Card(work=at(0.25, 0.2503))), job(2, Card(work=at(0, 0.25)))
    world(*lives, rules=[STARTING_RULE._replace(first_use_grace_seconds=HOUR)]).run_until(5 * HOUR)
    assert hours_of(life.cancelled_at for life in lives) == [3.25, 2.25]


def test_a_rule_can_wait_for_others_to_wait(world):
    quiet = world(job(), rules=[STARTING_RULE._replace(only_while_others_wait=True)])
    quiet.others_wait = False
    quiet.run_until(3 * HOUR).others_wait = True
    assert story(quiet.run_until(5 * HOUR)) == ([3, 4], [4])


def test_unused_gpus_and_heterogeneous_jobs_are_only_warned(world):
    lives = job(1, Card(work=at(0.5, 24)), Card()), job(2, info={"het_job_id": 2, "het_offset": 0})
    done = world(*lives, rules=[STARTING_RULE, Rule("spare", "unused_gpus", HOUR)]).run_until(5 * HOUR)
    assert story(done) == ([1, 1.5], [])
    assert done.mails[1][2] == "Job 1 on test has unused GPUs"


def test_when_many_jobs_stop_at_once_the_admin_is_told_and_nothing_is_cancelled(world):
    stalled = [job(n, Card(work=at(0, 1 + n / 100, 6, 24))) for n in range(1, 6)]
    done = world(*stalled, job(9), *(job(n, Card(work=at(0, 24))) for n in range(20, 28))).run_until(6 * HOUR)
    assert ([user for _, user, *_ in done.mails], done.cancels) == (["u", None], [])
    assert "5 of 14 running GPU jobs" in done.mails[1][3]
    assert story(done.run_until(7 * HOUR))[1] == [6.25]


def test_a_job_that_works_again_during_the_pass_is_spared(world):
    life = job()
    slow = world(life).run_until(2 * HOUR + 300)
    listed = slow.jobs

    def jobs(ids=()):
        if ids:
            life.cards[0].work, slow.now = [(slow.now, NEVER)], slow.now + 120
        return listed(ids)

    slow.jobs = jobs
    assert not slow.run_until(3 * HOUR).cancels


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_taken", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("step", "seconds"), [("send", HOUR), ("cancel", 2 * HOUR), ("send", 2 * HOUR)])
def test_a_pass_that_is_killed_halfway_leads_to_nothing_twice(world, step, seconds, is_taken):
    killed = world(job()).run_until(seconds)
    real = getattr(killed, step)

    def dying(*arguments):
        if is_taken:
            real(*arguments)
        raise Killed

    setattr(killed, step, dying)
    with pytest.raises(Killed):
        killed.run_until(seconds + HOUR / 2)
    setattr(killed, step, real)
    killed.run_until(5 * HOUR)
    subjects = [mail[2] for mail in killed.mails]
    is_warned_for_sure = seconds > HOUR
    assert (len(killed.cancels), len(set(subjects))) == (is_warned_for_sure, len(subjects))
    assert len(subjects) == (2 if step == "cancel" else is_warned_for_sure + is_taken)


def test_passes_at_once_neither_mail_nor_cancel_twice(store):
    tasks = [job(10 + n, info={"array_job_id": 10, "array_task_id": n}) for n in range(3)]
    lives = [job(1), job(2), *tasks]
    with contextlib.ExitStack() as stack:
        worlds = [World(stack.enter_context(store.database.connect()), *lives) for _ in range(3)]
        for seconds in (1.1 * HOUR, 2.2 * HOUR, 2.3 * HOUR):
            for each in worlds:
                each.now = START + seconds
            worlds[0].enforce(apply=False)  # the simulated cards take their readings, in one thread
            threads = [threading.Thread(target=each.enforce) for each in worlds]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
    assert sorted(life.job_id for each in worlds for life in each.cancels) == [1, 2, 10, 11, 12]
    subjects = [mail[2] for each in worlds for mail in each.mails]
    assert len(subjects) == len(set(subjects)) == 6
