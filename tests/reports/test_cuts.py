"""However a window is cut, its hours add up to the same totals, on each database."""

import random
import time

import pytest

from slurm_gpustats.admin.sync import keep_past_demand
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.calendar import Calendar
from support.measuring import accounted, node_record

HOUR, DAY = 3600, 86400
BEGAN = (round(time.time()) // DAY - 40) * DAY
SUMS = (
    "jobs",
    "gpu_hours",
    "measured_gpu_hours",
    "idle_gpu_hours",
    "lost_gpu_hours",
    "energy_kwh",
    "energy_gpu_hours",
    "cost",
    "lost_cost",
)
CUTS = (
    "user",
    "account",
    "partition",
    "qos",
    "model",
    "cluster",
    "day",
    "week",
    "month",
    "account,user",
    "week,partition",
)
DEMAND = ("held_gpu_hours", "idle_gpu_hours", "waited_for_gpu_hours", "idle_while_waiting_gpu_hours", "jobs_started")


def fill(store, chance):
    for job_id in range(1, 31):
        start, seconds = BEGAN + chance.randrange(35 * DAY), chance.randrange(600, 50 * HOUR)
        cuts = [[chance.random() for _ in range(3)] for _ in range(chance.choice((1, 1, 2)))]
        loads = [[Load(seconds * cut / sum(its), chance.choice((0, 0, 15, 90)), 8) for cut in its] for its in cuts]
        info = {key: chance.choice("ab") for key in ("user", "account", "partition", "qos")}
        info |= {"array_job_id": 100, "array_task_id": job_id} if chance.random() < 0.2 else {}
        if chance.random() < 0.9:
            store.deliver(node_record(job_id, start=start, seconds=seconds, loads=loads))
        eligible = start - chance.choice((0, 60, 3 * DAY))
        store.sync(accounted(job_id, start, seconds, len(loads), submit=eligible, eligible=eligible, **info))


def added(rows, keys):
    return pytest.approx({key: sum(row[key] or 0 for row in rows) for key in keys}, abs=1e-6)


@pytest.mark.parametrize("seed", [1, 2])
def test_every_cut_adds_up(cli, store, seed):
    chance = random.Random(seed)
    cli.use(store, "[rates]\ngpu_hour = 2\ngpu_hour_by_model = {a100 = 3}")
    fill(store, chance)
    first = BEGAN + chance.randrange(10) * DAY
    window = ("-S", f"uts{first}", "-E", f"uts{first + chance.randrange(15, 25) * DAY}")

    def report(*arguments):
        return cli("report", *arguments, *window, "--json").json

    total = report("users")["total"]
    assert 0 < total["idle_gpu_hours"] < total["lost_gpu_hours"] < total["measured_gpu_hours"]
    for by in CUTS:
        assert {key: total[key] for key in SUMS} == added(report("users", "--by", by)["rows"], SUMS), by
    jobs = report("idle", "--limit=100")["rows"]
    for rows in (jobs, *(report("idle", "--by", by)["rows"] for by in ("cause", "user,cause", "cause,month"))):
        assert {"lost_gpu_hours": total["lost_gpu_hours"]} == added(rows, ["lost_gpu_hours"])
    assert total["lost_by_cause"] == added([row["lost_by_cause"] for row in jobs], total["lost_by_cause"])
    for row, same in zip(report("idle", "--limit=3")["rows"], jobs[:3], strict=True):
        # A server may add in another order each time, which changes the last digit.
        assert row == {key: pytest.approx(value) for key, value in same.items()}
    assert {key: total[key] for key in SUMS} == added([report("statement", "-A", name)["total"] for name in "ab"], SUMS)
    models = [row for row in report("models")["rows"] if row["job_size"] != "all"]
    assert {"gpu_hours": total["gpu_hours"]} == added(models, ["gpu_hours"])

    demand = report("demand", "-Mtest")["total"]
    assert (demand["held_gpu_hours"], demand["idle_gpu_hours"]) == pytest.approx(
        (total["gpu_hours"], total["idle_gpu_hours"])
    )
    assert 0 < demand["idle_while_waiting_gpu_hours"] < demand["idle_gpu_hours"]
    with store.database.connect() as connection:  # from here on, whole days are those that sync keeps
        keep_past_demand(connection, Calendar("UTC"), "test", BEGAN)
    for by in ("partition", "model", "day", "month,partition"):
        assert {key: demand[key] for key in DEMAND} == added(report("demand", "-Mtest", "--by", by)["rows"], DEMAND), by
    middle = f"uts{first + 5.37 * DAY:.0f}"
    halves = [
        cli("report", "demand", "-Mtest", "--json", *window, option, middle).json["total"] for option in ("-S", "-E")
    ]
    assert {key: demand[key] for key in DEMAND} == added(halves, DEMAND)
