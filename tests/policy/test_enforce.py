"""Passes of the policy, on a virtual clock. tests/cluster/test_policy.py has the real Slurm and real mail."""

import contextlib
import threading
import time

import pytest

from policy.world import HOUR, NEVER, START, Card, Life, Node, World
from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.job_views.actions import policy_notes
from slurm_gpustats.model.actions import ActionKind
from slurm_gpustats.settings.policy import STARTING_RULE, Rule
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


def test_a_pass_with_no_rules_does_nothing(world):
    assert story(world(job(), job(2), rules=[]).run_until(HOUR)) == ([], [])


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


def task(number, *cards, **more):
    return job(100 + number, *cards, info={"array_job_id": 100, "array_task_id": number}, **more)


def test_each_task_of_an_array_is_told_its_own_time_in_few_mails_and_the_cap_holds(world):
    tasks = [task(n, start=START + delay) for n, delay in enumerate((0, 0, 1200, 3000))]
    done = world(*tasks, max_cancels=1).run_until(4 * HOUR)
    first, second, notice = (mail[3] for mail in done.mails)
    assert "From 2027-01-15 10:05:00 UTC, each of the tasks 100_[0-1], if it stays idle, will be CANCELLED" in first
    assert "From 2027-01-15 11:05:00 UTC, each of the tasks 100_[2-3], if it stays idle, will be CANCELLED" in second
    assert "cancelled it" in notice
    assert hours_of(life.cancelled_at for life in tasks) == [2, 2.25, 3, 3.25]


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("mine sgpu:keep=4h", ([4, 5.25], [5.25])),
        ("sgpu:keep=2027-01-15T11:00:00Z", ([3, 4], [4])),
        ("sgpu:keep=100days", ([1, 6], [6])),
        ("sgpu:keep=4", ([1, 2], [2])),
    ],
)
def test_a_snooze_holds_up_to_the_sites_cap(world, comment, expected):
    done = world(job(info={"comment": comment}), max_snooze_seconds=6 * HOUR).run_until(8 * HOUR)
    assert story(done) == expected
    assert ("'sgpu:keep=4', which cannot be read" in done.mails[0][3]) == comment.endswith("=4")


@pytest.mark.parametrize(
    ("most", "words", "hour"),
    [
        (6 * HOUR, "more than the 6.0 h that this site allows, so it counts only until 2027-01-15 15:35", 7.5),
        (0, "no snooze", 2.5),
    ],
)
def test_a_snooze_that_is_cut_after_the_warning_gets_a_mail_with_the_true_time(world, most, words, hour):
    life = job()
    done = world(life, max_snooze_seconds=most).run_until(1.5 * HOUR)
    life.info["comment"] = "sgpu:keep=48h"
    assert story(done.run_until(9 * HOUR)) == ([1, 1.5, hour], [hour])
    assert words in done.mails[1][3]
    assert f"From 2027-01-15 {8 + int(hour)}:35:00" in done.mails[1][3]


def test_an_owner_whom_no_mail_can_reach_loses_no_job(world):
    mute = world(job())
    mute.has_addresses = False
    assert story(mute.run_until(4 * HOUR)) == ([1], [])
    assert ("only a warning" in mute.mails[0][3], list(mute.enforce().spared)) == (True, ["1"])
    mute.has_addresses = True
    assert story(mute.run_until(6 * HOUR)) == ([1, 4, 5], [5])


def test_a_card_that_is_only_polled_leads_to_a_warning_alone(world):
    done = world(job(1, Card(), Card(bursts=at(1.5, 1.5001), is_polled=True))).run_until(5 * HOUR)
    assert (story(done), "only a warning" in done.mails[0][3]) == (([1], []), True)


def test_an_exemption_holds_in_any_letter_case(world):
    done = world(job(1, info={"qos": "interactive"}), job(2, info={"partition": "Debug"}), job(3))
    findings = done.settings.findings._replace(exempt_qos=["Interactive"], exempt_partitions=["debug"])
    done.settings = done.settings._replace(findings=findings)
    assert [life.job_id for life in done.run_until(3 * HOUR).cancels] == [3]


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


def busy(*job_ids, **more):
    return [job(job_id, Card(work=at(0, 24)), **more) for job_id in job_ids]


def stopping(hour):
    return Card(work=at(0, hour))


def test_when_many_jobs_stop_at_once_the_admin_is_told_and_nothing_is_cancelled(world):
    stalled = [job(n, Card(work=at(0, 1 + n / 100, 6, 24))) for n in range(1, 6)]
    done = world(*stalled, job(9), *busy(*range(20, 28))).run_until(6 * HOUR)
    assert [(hour, mail[1]) for hour, mail in zip(story(done)[0], done.mails, strict=True)] == [
        (1, "u"),
        *((hour, None) for hour in (1.5, 2.5, 3.5, 5.5)),
    ]
    assert ("5 of 14 running GPU jobs" in done.mails[1][3], "are 1, 2, 3, 4, 5." in done.mails[1][3]) == (True, True)
    assert story(done.run_until(7 * HOUR))[1] == [6.25]


@pytest.mark.parametrize(
    "lives",
    [
        lambda: [*(job(n, stopping(1 + n / 40)) for n in range(1, 41)), *busy(*range(200, 260))],
        lambda: [task(n, stopping(1 + n / 40)) for n in range(40)],
        lambda: [*(task(n, stopping(1)) for n in range(8)), *busy(*range(200, 260))],
        lambda: [job(n, stopping(1 + n / 4)) for n in range(1, 5)],
        lambda: [*(job(n, stopping(1)) for n in range(1, 4)), *busy(4)],
    ],
    ids=["40 jobs over an hour", "an array of 40", "an array on a busy site", "all of 4", "3 of 4"],
)
def test_a_file_system_that_hangs_costs_no_job(world, lives):
    done = world(*lives()).run_until(5 * HOUR, step=600)
    assert (done.cancels, None in [user for _, user, *_ in done.mails]) == ([], True)


def test_a_few_forgotten_jobs_put_no_brake_on(world):
    done = world(*(job(n, stopping(1)) for n in range(1, 5)), *busy(*range(20, 30))).run_until(4 * HOUR)
    assert (len(done.cancels), None in [user for _, user, *_ in done.mails]) == (4, False)


def test_once_a_new_job_works_the_brake_holds_only_the_jobs_that_stopped(world):
    dead, unused = [job(n, stopping(0.25)) for n in range(1, 6)], job(9)
    done = world(*dead, unused, *busy(20, start=START + 3 * HOUR, end=START + 4 * HOUR)).run_until(8 * HOUR)
    assert (done.cancels, hours_of([unused.cancelled_at])) == ([unused], [4])
    assert sum("only a warning" in text for *_, text in done.mails) == len(dead)
    assert "The rules apply to all other jobs" in [text for _, user, _, text in done.mails if user is None][-1]


def test_the_brake_holds_while_the_stopped_jobs_end_and_no_other_gets_to_work(world):
    stopped = [job(n, stopping(1), end=START + (2 + n) * HOUR) for n in range(1, 5)]
    stuck = [job(10 + n, start=START + (2 + n) * HOUR) for n in range(1, 5)]
    done = world(*stopped, *stuck, *busy(20, start=START + 10 * HOUR)).run_until(10 * HOUR, step=600)
    assert done.cancels == []
    assert done.run_until(12 * HOUR).cancels == stuck


@pytest.mark.parametrize("info", [{"partition": "notebooks"}, {"comment": "sgpu:keep=24h"}], ids=["exempt", "snoozed"])
def test_jobs_that_may_rest_put_no_brake_on(world, info):
    lives = [*(job(n, stopping(0.25), info=info) for n in range(1, 6)), unused := job(9)]
    done = world(*lives, rules=[STARTING_RULE._replace(exempt_partitions=["notebooks"])]).run_until(3 * HOUR)
    assert (done.cancels, [user for _, user, *_ in done.mails]) == ([unused], ["u", "u"])


def admins_hours(done):
    return hours_of(time for time, user, *_ in done.mails if user is None)


def test_the_admin_hears_at_once_of_a_new_stop_and_not_at_every_slow_pass(world):
    lives = [*(task(n, stopping(0.25)) for n in range(5)), *(job(n, stopping(10)) for n in range(1, 15))]
    assert admins_hours(world(*lives).run_until(12 * HOUR, step=900)) == [1, 2, 3, 5, 9, 10.75]


def test_a_fast_clock_does_not_end_a_short_snooze(world):
    done = warned_world(world, life := job())
    done.clock_offset = 280
    life.info["comment"] = time.strftime("sgpu:keep=%Y-%m-%dT%H:%M:%SZ", time.gmtime(until := done.now + 240))
    done.enforce()
    assert done.run_until(3 * HOUR, step=60).cancels[0].cancelled_at >= until


def test_a_slow_clock_does_not_cut_a_snooze_of_the_greatest_length(world):
    life = job(info={"comment": time.strftime("sgpu:keep=%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + 300 + 6 * HOUR))})
    done = world(life, max_snooze_seconds=6 * HOUR)
    done.clock_offset = -120
    assert done.run_until(6 * HOUR).mails == []


def test_the_owner_is_told_of_a_cancel_that_slurm_carried_out_late(world):
    done = warned_world(world, life := job())
    done.meanwhile = lambda step, _: done.sleep(5 * (step == "scancel"))
    assert [action.outcome for action in done.enforce().actions] == ["failed"]
    life.cancelled_at = done.now + 1
    assert "was cancelled" in done.run_until(3 * HOUR).mails[-1][2]


def test_a_jobs_report_shows_a_warning_only_while_its_spell_lasts(world):
    done = world(life := job(1, Card(work=at(1.5, 24)))).run_until(1.25 * HOUR)

    def notes():
        return policy_notes(credit(life.recorded(done.now))._replace(actions=done.log.of_jobs([1])))

    assert "it is cancelled from" in notes()[0]
    done.run_until(1.75 * HOUR)
    assert notes() == []


def warned_world(world, life):
    """Its next pass finds the cancel due."""
    done = world(life).run_until(2 * HOUR + 300)
    done.now += 300
    assert [action.kind for action in done.enforce(apply=False).actions] == ["cancel"]
    return done


def called_off(done):
    [cancel] = done.enforce().actions
    assert (cancel.kind, cancel.outcome, done.cancels) == ("cancel", "dropped", [])
    return cancel.evidence.note


@pytest.mark.parametrize(("seconds", "why"), [(NEVER, "on n1, GPU 0 is at work"), (1, "it has worked again")])
def test_work_that_no_record_shows_yet_calls_the_cancel_off(world, seconds, why):
    life = Life(1, nodes=[Node(), Node()])
    done = warned_world(world, life)
    life.cards[1].work = [(done.now - 5, done.now - 5 + seconds)]
    assert called_off(done) == why


def test_a_snooze_during_the_wait_for_the_lock_holds(world):
    done = warned_world(world, life := job())

    def meanwhile(step, _):
        if step == "lock":
            life.info["comment"], done.now = "sgpu:keep=1h", done.now + 50

    done.meanwhile = meanwhile
    assert "snoozed" in called_off(done)


@pytest.mark.parametrize("offset", [-120, 0, 120])
def test_a_wrong_clock_neither_stops_a_cancel_nor_makes_a_stalled_sampler_look_alive(world, offset):
    stalled = Life(1, nodes=[Node([Card(work=at(2.49, 24))], silent=at(2.49, 24))])
    done = world(stalled, sound := job(2), max_cancels=0)
    done.clock_offset = offset
    assert done.run_until(2.5 * HOUR).enforce().over_cap == 2
    done.settings = done.settings._replace(policy=done.settings.policy._replace(max_cancels=2))
    assert done.run_until(3 * HOUR, step=60).cancels == [sound]


@pytest.mark.parametrize("slow_step", ["answer", "squeue"])
def test_answers_that_have_grown_old_lead_to_no_cancel(world, slow_step):
    done = warned_world(world, job())
    done.meanwhile = lambda step, _: done.sleep(7 * (step == slow_step))
    assert "grew old" in called_off(done)


def test_jobs_that_never_answer_do_not_fill_the_cap_for_good(world):
    mute, other = job(1), job(2, start=START + 60)
    mute.answer = lambda *_: None
    done = world(mute, other, max_cancels=1).run_until(3 * HOUR)
    evidence = done.log.of_jobs([1])[-1].evidence
    assert (done.cancels, evidence.note, evidence.lacks_answer) == ([other], "the node n0 did not answer", True)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_taken", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("step", "seconds"), [("send", HOUR), ("cancel", 2 * HOUR), ("send", 2 * HOUR)])
def test_a_pass_that_is_killed_halfway_repeats_only_a_mail_and_spares_nobody_for_good(world, step, seconds, is_taken):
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
    warnings = [time for time, _, subject, _ in killed.mails if subject.endswith("will be cancelled")]
    [life] = killed.cancels
    assert (len(warnings), life.cancelled_at >= warnings[-1] + HOUR) == (1 + (seconds == HOUR and is_taken), True)
    assert len(killed.mails) - len(warnings) == 1 + ((step, seconds) == ("send", 2 * HOUR) and is_taken)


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
