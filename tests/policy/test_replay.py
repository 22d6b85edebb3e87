"""`sgpu admin replay`, on runs that the real meter has measured."""

import time

import pytest

from slurm_gpustats.gpu.simulated import Load
from support.measuring import accounted, node_record, with_host

HOUR = 3600
BEGAN = round(time.time()) - 3 * 86400
RULE = '[[policy.rules]]\nname = "idle"\nwarn_after_seconds = 3600\ncancel_after_seconds = 7200\n'


def add(cli, job_id, *loads, is_released=False, host=(), **info):
    """Each load is hours and a utilisation in turn. A released record has only timelines."""
    phases = [
        [Load(hours * HOUR, util, 8) for hours, util in zip(load[::2], load[1::2], strict=True)] for load in loads
    ]
    seconds = sum(loads[0][::2]) * HOUR
    record = node_record(job_id, start=BEGAN, seconds=seconds, loads=phases)
    record = record._replace(gpus=[gpu._replace(zeros=None) for gpu in record.gpus]) if is_released else record
    cli.store.deliver(with_host(record, *host) if host else record)
    cli.store.sync(accounted(job_id, BEGAN, seconds, len(loads), **info))


def sums(cli, *options):
    keys = ("warned", "cancelled", "worked_again", "unsure")
    rows = cli("admin", "replay", "--json", *options).json["rows"]
    return [(*(row[key] for key in keys), round(row["returned_gpu_hours"])) for row in rows]


@pytest.mark.parametrize("is_released", [False, True], ids=["spells", "timelines"])
def test_waiting_times_side_by_side(cli, store, is_released):
    cli.use(store)
    add(cli, 1, (10, 0), (10, 0), is_released=is_released)
    add(cli, 2, (1, 90, 3, 0, 1, 90), is_released=is_released, user="v")
    add(cli, 3, (10, 0), (10, 90), is_released=is_released)
    add(cli, 4, (10, 1), is_released=is_released)
    assert sums(cli) == [(2, 2, 1, 0, 18)]
    assert sums(cli, "--wait", "1h,4h,24h") == [(2, 2, 1, 0, 21), (2, 1, 0, 0, 12), (0, 0, 0, 0, 0)]
    found = cli("admin", "replay", "--json").json
    assert [(row["user"], round(row["returned_gpu_hours"])) for row in found["users"]] == [("u", 16), ("v", 2)]
    assert ([row["id"] for row in found["worked_again"]], found["rows"][0]["runs"]) == (["2"], 4)
    assert "Jobs that worked again" in cli("admin", "replay").out


def test_it_counts_the_runs_that_wait_for_a_sync(cli):
    add(cli, 1, (10, 0))
    cli.store.deliver(node_record(2, start=BEGAN))
    assert "Not yet synced: 1 run." in cli("admin", "replay").out


def test_it_says_what_it_cannot_tell(cli):
    add(cli, 1, (20, 90, 1.99, 0, 20, 90), is_released=True)
    add(cli, 2, (10, 0), suspended_seconds=600)
    assert sorted(row["fate"] for row in cli("admin", "replay", "--by=job", "--json").json["rows"]) == [
        "unsure: coarse",
        "unsure: suspended",
    ]
    add(cli, 3, (1, 90, 5, 0))
    cli("admin", "prune", "--timelines=1h", "--apply")
    assert sums(cli) == [(1, 1, 0, 2, 3)]
    assert "1 had their timelines pruned" in " ".join(cli("admin", "replay").out.split())


def test_exemptions_snoozes_and_busy_cores_count_as_they_do_for_real(cli):
    cli.use(cli.store, RULE + 'exempt_users = ["v"]\nspare_busy_cores = 0.5')
    add(cli, 1, (10, 0), user="v", host=[(10 * HOUR, 0, 1)])
    add(cli, 2, (10, 0), comment="sgpu:keep=6h", host=[(10 * HOUR, 0, 1)])
    add(cli, 3, (10, 0), host=[(4 * HOUR, 1, 1), (6 * HOUR, 0, 1)])
    add(cli, 4, (10, 0), host=[(10 * HOUR, 1, 1)])
    add(cli, 5, (10, 0))
    rows = cli("admin", "replay", "--by=job", "--json").json["rows"]
    assert [(row["id"], round(row["returned_gpu_hours"])) for row in rows] == [("3", 4), ("2", 3), ("5", 0)]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ('[policy.rules]\nname = "a"', "two pairs of brackets"),
        ("[[policy.rules]]\nwarn_after_seconds = 5", "needs a name"),
        ('[[policy.rules]]\nname = "a"', "needs warn_after_seconds"),
        (RULE + 'when = "hang"', "can only warn"),
        (RULE + 'when = "idel"', "did you mean idle"),
        (RULE.replace("7200", "3600"), "above warn_after_seconds"),
        (RULE + 'exempt_user = ["v"]', "exempt_users"),
        (RULE + RULE, "a name of its own"),
    ],
)
def test_a_bad_rule_is_named(cli, rule, words):
    cli.use(cli.store, rule)
    assert words in cli("admin", "enforce", status=2).err


def test_with_no_rule_nothing_happens(cli):
    assert "nothing happens" in cli("admin", "enforce", "--apply").out
