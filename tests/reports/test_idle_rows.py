"""The hours that `sgpu report idle` holds against an allocation, and the cause that it names."""

from slurm_gpustats.findings.catalogue import LOSS_CAUSES
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.queries import LossRow
from slurm_gpustats.model.runs import Usage
from slurm_gpustats.reports.idle import idle_now_rows, loss_row
from slurm_gpustats.settings.site import FindingSettings
from support.records import HOUR, START, credited, gpu, mig_slice, node_run

LOSS = LossRow("c", 7, "ann", "physics", 3, Usage(10 * HOUR, 8 * HOUR, HOUR, 2 * HOUR, 8 * HOUR), 4 * HOUR, [])


def row_of(*runs, **lost):
    return loss_row(LOSS._replace(lost=lost), list(runs), FindingSettings())


def idled(startup=0, tail=0, **more):
    """An hour on one GPU, which worked flat out between its start-up and its tail."""
    return credited([gpu(100 * (HOUR - startup - tail) / HOUR, idle=Idle(startup=startup, tail=tail))], **more)


def running(*gpus, **more):
    return credited(list(gpus), node_runs=[node_run(ending=None)], **more)


def quiet(seconds):
    return gpu(10, numbers={"quiet_seconds": seconds})


def idle_now(*runs):
    return idle_now_rows(list(runs), 600, START + HOUR, FindingSettings())


def test_lost_hours_and_their_main_cause_outlast_the_runs():
    assert row_of(idle_tail=2 * HOUR, cpu_bound=4 * HOUR) == {
        "id": "7",
        "run_id": None,
        "job_id": 7,
        "array": False,
        "name": None,
        "cluster": "c",
        "user": "ann",
        "account": "physics",
        "jobs": 3,
        "gpu_hours": 10,
        "measured_gpu_hours": 8,
        "unmeasured_gpu_hours": 2,
        "idle_gpu_hours": 2,
        "unused_gpu_hours": 7,
        "gpu_util_percent": 12.5,
        "underused_gpu_hours": 4,
        "lost_gpu_hours": 6,
        "cause": "cpu_bound",
        "message": None,
        "suspected_hang_gpu_hours": 0,
        "suspected_gpu_hours": 0,
        "lost_percent": 75,
        "lost_by_cause": dict.fromkeys(LOSS_CAUSES, 0) | {"idle_tail": 2, "cpu_bound": 4},
    }


def test_a_job_goes_by_the_id_that_sacct_shows():
    row = row_of(idled(name="train", het_job_id=6, het_offset=1))
    assert (row["id"], row["run_id"], row["name"], row["array"]) == ("6+1", "r1", "train", False)


def test_a_single_runs_cause_is_worded_as_its_own():
    assert "runs" not in row_of(idled(tail=900), idle_tail=900)["message"]


def test_a_job_that_lost_nothing_has_no_cause():
    assert row_of(idled())["cause"] is None


def test_an_array_goes_by_its_own_id_and_is_judged_on_its_summed_hours():
    phases = [{"tail": 900}, {"startup": 600}, {"startup": 600}]
    tasks = [
        idled(**phase, run_id=f"r{task}", name=f"t{task}", job_id=8 + task, array_job_id=7, array_task_id=task)
        for task, phase in enumerate(phases)
    ]
    row = row_of(*tasks, slow_start=1200, idle_tail=900)
    assert (row["id"], row["array"], row["run_id"], row["name"], row["cause"]) == ("7", True, "r0", "t0", "slow_start")
    assert "2 of 3 runs" in row["message"]


def test_a_running_job_is_listed_with_the_gpus_that_have_been_idle_for_long_enough():
    run = running(quiet(600), quiet(3000), quiet(599), user="ann", account="physics")
    assert idle_now(run) == [
        {
            "id": "7",
            "run_id": "r1",
            "user": "ann",
            "account": "physics",
            "gpu_count": 3,
            "idle_gpus": 2,
            "node_list": "n1",
            "idle_for_seconds": 3000,
            "idle_gpu_hours": 1,
            "suspected_hang_gpus": 0,
            "suspected_hang_seconds": 0,
            "suspected_hang_gpu_hours": 0,
        }
    ]


def test_the_costliest_idle_job_comes_first_with_a_slice_counted_as_its_share():
    runs = running(mig_slice(0.25, empty_seconds=HOUR), job_id=1), running(quiet(1800), job_id=2), running(quiet(5))
    assert [(row["id"], row["idle_gpu_hours"]) for row in idle_now(*runs)] == [("2", 0.5), ("1", 0.25)]
