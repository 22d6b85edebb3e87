"""The reports that a manager reads, on jobs whose figures are known."""

import time

import pytest
from pytest import approx

from slurm_gpustats.gpu.device import Identity
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.cards import Card, CardSums
from slurm_gpustats.model.node_record import Host
from slurm_gpustats.model.queue import Wait
from slurm_gpustats.node.spool.card_hours import CardHours, Contribution
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.queue_days import store_waits
from support import machine
from support.measuring import accounted, node_record

HOUR, DAY = 3600, 86400
TODAY = round(time.time()) // DAY * DAY
BEGAN = TODAY - 3 * DAY
MODEL = "Simulated A100"


def add(cli, job_id, *load, start=BEGAN, gpus=1, gib=8, busy_cores=1, waited=0, **info):
    """The load is hours and a utilisation in turn. Each GPU draws 100 W at rest, and 300 W at work."""
    phases = [
        Load(hours * HOUR, util, gib, 300 if util else 100) for hours, util in zip(load[::2], load[1::2], strict=True)
    ]
    seconds = sum(load[::2]) * HOUR
    record = node_record(job_id, start=start, seconds=seconds, loads=[phases] * gpus)
    cli.store.deliver(record._replace(node_run=record.node_run._replace(host=Host(4, busy_cores * seconds, seconds))))
    cli.store.sync(accounted(job_id, start, seconds, gpus, submit=start - waited, eligible=start - waited, **info))


def add_cards(cli, count, *contributions):
    cards = [Card(f"GPU-n1-{number}", "n1", "test", number, MODEL, seen=time.time()) for number in range(count)]
    first = Contribution(Identity("GPU-n1-0", "GPU-n1-0"), BEGAN - DAY, BEGAN - DAY + 1, CardSums(held_seconds=1))
    with cli.store.database.connect() as connection:
        deliver_cards(connection, CardHours().plus(cards, [first, *contributions]).record())


def report(cli, *arguments):
    return cli("report", *arguments, "--json").json


def test_users_lead_with_their_lost_hours_and_the_main_cause(cli):
    add(cli, 1, 2, 0, 18, 14, busy_cores=4, user="starved")
    add(cli, 2, 5, 0, 45, 90, user="large")
    first, second = report(cli, "users")["rows"]
    assert (first["user"], first["cause"], second["cause"]) == ("starved", "cpu_bound", "slow_start")
    assert (first["idle_gpu_hours"], first["lost_gpu_hours"], first["lost_percent"]) == approx((2, 16.4, 82), rel=0.01)
    lines = cli("report", "users", "-A", "a").out.splitlines()
    assert (lines[1], lines[3].split()[:3], lines[7].split()[:2]) == (
        "Filters: account a",
        ["User", "Lost", "GPU-h"],
        ["Total", "21.4"],
    )
    assert (
        cli("report", "users", "-nP", "-o", "user,Main cause,jobs").out == "starved|cpu_bound|1\nlarge|slow_start|1\n"
    )
    assert cli("report", "users", "--csv", "-o", "user,lost_by_cause.cpu_bound").out.startswith(
        "user,lost_by_cause.cpu_bound\n"
    )
    assert "no column 'lots'" in cli("report", "users", "-o", "lots", status=2).err


def test_the_trend_is_of_the_lost_share_and_counts_no_day_that_has_not_come(cli):
    add(cli, 1, 8.4, 0, 1.6, 90, start=BEGAN - 2 * DAY, gpus=2)
    add(cli, 2, 8.9, 0, 1.1, 90)
    start = ("-S", f"uts{BEGAN}")
    [now], [with_days_to_come] = (report(cli, "users", *start, *end)["rows"] for end in ([], ["-E", "now+20days"]))
    assert now["lost_change_points"] == approx(5, abs=0.1)
    assert with_days_to_come["gpu_hours_change_percent"] == approx(now["gpu_hours_change_percent"], abs=0.01)
    days = report(cli, "users", "--by=day", "-S", f"uts{BEGAN - 2 * DAY}", "-E", "now+20days")["rows"]
    assert [row["lost_percent"] and round(row["lost_percent"]) for row in days][:6] == [84, None, 89, None, None, None]
    assert len(days) in (6, 7)  # midnight may have passed


def test_demand_sets_the_queue_beside_idle_gpus(cli):
    add_cards(cli, 4)
    add(cli, 1, 4, 90, 6, 0, gpus=2)
    add(cli, 2, 1, 90, start=BEGAN + 10 * HOUR, gpus=4, waited=2 * HOUR)
    gave_up = accounted(3, BEGAN, 5 * HOUR, submit=BEGAN + 3 * HOUR, eligible=BEGAN + 3 * HOUR)
    with cli.store.database.connect() as connection:
        store_waits(connection, "test", [3], [Wait(gave_up, 1, 1, "a100")])
    window = ("-S", f"uts{BEGAN}", "-E", f"uts{BEGAN + 12 * HOUR}")
    for by in ("partition", "model"):
        [row] = report(cli, "demand", "--by", by, *window)["rows"]
        assert [row[f"{name}_gpus"] for name in ("held", "idle", "free", "waited_for")] == approx([2, 1, 2, 10 / 12])
        assert (row["idle_while_waiting_gpu_hours"], row["jobs_started"], row["jobs_cancelled_waiting"]) == approx(
            (6, 2, 1)
        )
        assert (row["median_wait_seconds"], row["p95_wait_seconds"]) == approx((0, 2 * HOUR), rel=0.025)
    assert "whole queue" in cli("report", "demand", "-u", "u", status=2).err


def test_models_say_what_memory_the_hours_would_fit(cli):
    add_cards(cli, 4)
    add(cli, 1, 6, 90, gib=9)
    add(cli, 2, 2, 90, gib=22)
    add(cli, 3, 1, 90, gib=60, gpus=4, start=BEGAN + 10 * HOUR, waited=60)
    rows = report(cli, "models", "-S", f"uts{BEGAN}", "-E", f"uts{BEGAN + DAY}")["rows"]
    keys = ("held_percent", *(f"fits_{gib}_gib_percent" for gib in (10, 20, 24, 48, 80)), "median_wait_seconds")
    assert {row["job_size"]: [round(row[key]) for key in keys] for row in rows} == {
        "all": [12, 50, 50, 67, 67, 100, 0],
        "1": [8, 75, 75, 100, 100, 100, 0],
        "2-4": [4, 0, 0, 0, 0, 100, 60],
    }


def test_a_statement_names_the_account_and_the_part_due_to_idle_time(cli):
    cli.use(cli.store, '[rates]\ncurrency = "EUR"\ngpu_hour = 2\nkwh = 0.5\nco2_kg_per_kwh = 0.2\npue = 1.5')
    add(cli, 1, 5, 0, 5, 90, account="physics")
    add(cli, 2, 10, 90, account="other")
    arguments = ("statement", "-A", "physics", "-S", f"uts{BEGAN}")
    found = report(cli, *arguments)
    keys = ("cost", "lost_cost", "energy_kwh", "idle_energy_kwh", "energy_cost", "co2_kg", "idle_co2_kg")
    assert [found["total"][key] for key in keys] == approx([20, 10, 2, 0.5, 1.5, 0.6, 0.15], rel=0.08)
    assert ([job["id"] for job in found["jobs"]], found["causes"][0]["cause"]) == (["1"], "slow_start")
    assert "<h1>GPU statement for physics" in cli("report", *arguments, "--html", "-").out
    assert "name it with -A" in cli("report", "statement", status=2).err


def test_energy_says_for_how_many_of_the_hours_it_stands(cli):
    add(cli, 1, 10, 90)
    window = ("-A", "a", "-S", f"uts{BEGAN}")
    assert " GPU-hours held" not in cli("report", "statement", *window).out
    cli.store.sync(accounted(2, BEGAN, 25 * HOUR, 4))
    [row] = report(cli, "accounts", *window)["rows"]
    assert [row[key] for key in ("energy_kwh", "energy_gpu_hours", "gpu_hours")] == approx([3, 10, 110], rel=0.01)
    assert "3.0 kWh, for 10.0 of the 110 GPU-hours held" in cli("report", "statement", *window).out
    assert "Energy GPU-h" in cli("report", "accounts", "-v", *window).out
    assert (
        cli("report", "accounts", "--csv", *window)
        .out.splitlines()[0]
        .endswith(",energy_gpu_hours,suspected_gpu_hours")
    )


def test_a_jobs_energy_says_so_if_some_of_its_gpus_did_not_report(cli):
    cli.store.deliver(node_record(1, start=BEGAN, seconds=HOUR, loads=[[Load(HOUR, 90, 8, 300)]] * 2))
    assert "in all" in cli(1).out
    cli.store.sync(accounted(1, BEGAN, HOUR, 6))
    for text in (cli(1).out, cli(1, "--html", "-").out):
        assert "for 2.0 of the 6.0 GPU-hours held" in " ".join(text.split())
    assert cli(1, "--json").json["jobs"][0]["energy_gpu_hours"] == approx(2, rel=0.01)


def test_cards_that_no_job_holds_are_not_called_free_since_their_node_may_be_down(cli):
    add_cards(cli, 4)
    add(cli, 1, 10, 90)
    shown = cli("report", "demand").out
    assert ("Unheld GPUs" in shown, "Free" in shown) == (True, False)
    assert "|Free GPUs|" in cli("report", "demand", "-P").out


def test_a_short_window_counts_what_was_held_within_it(cli):
    """One of two cards is held for the last 20 minutes of an hour, at 50%."""
    start, sums = BEGAN + 2400, CardSums(held_seconds=1200, util_seconds=1200, util_sum=50 * 1200)
    add(cli, 1, 1 / 3, 50, start=start)
    add_cards(cli, 2, Contribution(Identity("GPU-n1-0", "GPU-n1-0"), start, start + 1200, sums))
    for offset, held in ((2400, 50), (3000, 50), (1200, 25)):
        [row] = report(cli, "cluster", "-S", f"uts{BEGAN + offset}", "-E", f"uts{BEGAN + HOUR}")["rows"]
        assert (row["held_percent"], row["busy_percent"], row["gpu_util_percent"]["mean"]) == approx(
            (held, held / 2, 50)
        )


@pytest.mark.parametrize(
    "arguments",
    [
        *("users", "accounts --by account,user", "users --by day", "idle", "idle --by user,cause", "demand", "models"),
        *("demand --by week,model", "nodes", "cluster", "statement -A some-accounts-long-name -S now-9days"),
    ],
)
def test_a_default_table_fits_100_columns(cli, arguments):
    add_cards(cli, 4)
    for job_id, name in enumerate(("first.lastname@example", "x"), 1):
        add(cli, job_id, 20, 0, 40, 14, gpus=4, user=name, name=name, account="some-accounts-long-name", waited=HOUR)
    assert max(map(len, cli("report", *arguments.split()).out.splitlines())) <= 100


def test_new_thresholds_reach_stored_runs_when_they_are_judged_anew(cli):
    add(cli, 1, 10, 42)
    cli.use(cli.store, "[findings]\nlow_utilization_percent = 50")
    assert report(cli, "users")["total"]["lost_gpu_hours"] == 0
    cli("admin", "migrate", "--rejudge")
    assert report(cli, "users")["total"]["lost_by_cause"]["low_utilization"] == approx(4)


def test_the_digest_goes_once_to_each_who_lost_enough_and_again_only_if_it_failed(cli):
    inbox, program = cli.folder / "inbox", cli.folder / "mail"
    cli.use(cli.store, f'cluster = "test"\n[mail]\nprogram = "{program}"\n[policy]\ndigest_gpu_hours = 5')
    machine.write_script(cli.folder / "sacctmgr", 'case "$*" in *withcoord*) echo "a|leader";; esac')
    add(cli, 1, 10, 0, start=BEGAN - 7 * DAY)
    for job_id, hours in enumerate((1, 2, 3, 4), 2):
        add(cli, job_id, hours, 0, 4, 90, time_limit_seconds=10 * DAY)
    add(cli, 9, 4, 0, user="careful")
    assert [row["mail"] for row in cli("admin", "digest", "--json").json["rows"]] == ["due", "due"]
    assert "2 digests failed" in cli("admin", "digest", "--apply", status=3).err
    machine.write_script(program, f'{{ echo "$*"; /bin/cat; }} >>{inbox}')
    for _ in range(2):
        cli("admin", "digest", "--apply")
    _, users, leaders = (" ".join(mail.split()) for mail in inbox.read_text().split("-s "))
    assert users.startswith("Your jobs lost 10.0 GPU-hours on test this week u From")
    assert leaders.startswith("The account a lost 14.0 GPU-hours on test this week leader From")
    assert (users.count("slow_start"), "and 5-00:00:00 of time" in users, "or 100%" in users) == (3, True, True)
