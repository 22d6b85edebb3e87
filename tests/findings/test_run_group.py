"""Arrays and requeued jobs, judged as one."""

import pytest

from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.settings.site import FindingSettings
from support.judging import GIB, HOUR, L4, START, gpu, job, unmeasured, unused, xids


def task(number, *gpus, **more):
    return job(*gpus, job_id=100 + number, array_job_id=7, array_task_id=number, **more)


def judged(runs, kind="array", **settings):
    return judge_group("7", kind, runs, FindingSettings(**settings), lambda: [L4])


def array(*gpus, **settings):
    """One task for each GPU."""
    return judged([task(number, each) for number, each in enumerate(gpus)], **settings)


def attempts(*gpus, **info):
    """One run for each GPU, of which all but the last were requeued."""
    runs = [job(each, start=START + n * 100 * HOUR, restart_count=n, **info) for n, each in enumerate(gpus)]
    return [*(run._replace(info=run.info._replace(state="REQUEUED")) for run in runs[:-1]), runs[-1]]


def hours(group):
    return {each.code: each.gpu_hours for each in group.findings}


def outliers(*utils):
    return [run.info.array_task_id for run in array(*map(gpu, utils)).outliers]


def test_a_group_sums_the_runs_that_had_gpus():
    runs = [task(0, gpu(80)), task(1, gpu(40, 2 * HOUR), gpu(50, 2 * HOUR)), task(2)]
    group = judged(runs)
    assert (group.id, group.kind, group.restart_gpu_hours) == ("7", "array", 0)
    assert group.runs == [run._replace(lost_gpu_hours=0) for run in runs[:2]]
    assert (group.usage.allocated, group.summary.mean(UTIL), group.findings) == (5 * HOUR, 52, [])


def test_a_groups_coverage_is_by_hours_and_not_by_tasks():
    assert judged([task(0, gpu(90, 3 * HOUR)), task(1, unmeasured())]).summary.coverage == 0.75


def test_a_group_without_gpus_has_no_coverage_and_no_findings():
    group = judged([task(0)])
    assert (group.runs, group.summary.coverage, group.findings) == ([], 0, [])


def test_a_finding_has_the_hours_of_all_tasks_and_the_words_of_the_worst():
    [found] = array(gpu(startup=360), gpu(startup=1440), gpu(startup=900), gpu(), links={"slow_start": "url"}).findings
    assert (found.code, found.severity, found.gpu_hours) == ("slow_start", "warning", pytest.approx(0.75))
    assert found.message == "In 3 of 4 runs, such as 7_1: Work began only after 24 min, 40% of the time."
    assert found.evidence == {"seconds": 1440, "percent": pytest.approx(40), "running": False, "runs": 3}
    assert (found.sbatch, found.link) == (None, "url")


@pytest.mark.parametrize("tasks", [1, 4, 100])
def test_a_tasks_idle_time_counts_from_three_seconds_whatever_the_arrays_size(tasks):
    assert hours(array(*[gpu(90, 30, startup=3)] * tasks)) == pytest.approx({"slow_start": tasks * 3 / HOUR})
    assert hours(array(*[gpu(90, 30, startup=2.9)] * tasks)) == {}


def test_a_tasks_utilisation_is_judged_from_one_second_of_work():
    assert hours(array(*[gpu(14, 1)] * 4)) == pytest.approx({"low_utilization": 3.2 / HOUR})
    assert hours(array(*[gpu(14, 0.9)] * 4)) == {}


def test_a_task_that_may_still_be_starting_is_held_to_the_whole_three_minutes():
    assert hours(judged([task(number, unused(179), running=True) for number in range(100)])) == {}


def test_a_requeued_job_is_judged_as_its_stored_runs_were():
    assert hours(judged(attempts(*[gpu(90, 300, startup=179)] * 2), "requeued")).keys() == {"restarts"}


def test_a_finding_is_shown_from_five_percent_of_the_groups_hours():
    assert hours(array(unused(), gpu(90, 19 * HOUR))) == {"never_used": 1}
    assert hours(array(unused(), gpu(90, 19 * HOUR + 1))) == {}


def test_a_cheap_finding_is_not_shown_for_being_common():
    assert hours(array(unused(300), unused(300), gpu(90, 19 * HOUR))) == {}


def test_a_finding_without_hours_is_shown_if_over_half_of_the_tasks_have_it():
    small = gpu(60, memory_used_bytes=GIB, memory_total_bytes=80 * GIB)
    assert hours(array(small, small, gpu())) == {"oversized_gpu": 0}
    assert hours(array(small, small, gpu(), gpu())) == {}


@pytest.mark.parametrize(
    ("code", "faulty"),
    [
        ("hardware_fault", task(0, gpu(xids=xids(79)))),
        ("application_fault", task(0, gpu(xids=xids(31)))),
        ("throttled", task(0, gpu(throttle_thermal_percent=50))),
        ("wrong_gpu", task(0, gpu(), strays=["GPU-other"])),
    ],
)
def test_a_fault_in_a_single_task_is_shown(code, faulty):
    assert hours(judged([faulty, task(1, gpu()), task(2, gpu())])) == {code: 0}


def test_a_groups_hardware_fault_comes_first_and_then_the_most_hours():
    group = array(gpu(startup=1800), unused(), gpu(xids=xids(79)))
    assert list(hours(group)) == ["hardware_fault", "never_used", "slow_start"]


def test_restarts_lose_the_hours_of_the_runs_that_were_cut_short():
    runs = attempts(gpu(90, HOUR), gpu(90, 2 * HOUR), gpu(90, 4 * HOUR))
    group = judged(runs, "requeued", links={"restarts": "url"})
    [found] = group.findings
    assert (found.code, found.severity, found.gpu_hours, found.evidence) == ("restarts", "note", 3, {"restarts": 2})
    assert (found.sbatch, found.link) == ("#SBATCH --open-mode=append", "url")
    assert (group.kind, group.restart_gpu_hours) == ("requeued", 3)
    assert group.runs == [run._replace(lost_gpu_hours=0) for run in runs]


def test_restarts_leave_out_the_hours_that_another_finding_has():
    group = judged(attempts(gpu(startup=900), gpu(startup=1800)))
    assert (hours(group), group.restart_gpu_hours) == ({"slow_start": 0.75, "restarts": 0.75}, 1)
    assert hours(judged(attempts(unused(), gpu()))) == {"never_used": 1, "restarts": 0}


def test_restarts_keep_the_hours_of_a_finding_that_is_too_cheap_to_show():
    assert hours(judged(attempts(gpu(startup=900), gpu(90, 9 * HOUR)))) == {"restarts": 1}


def test_a_run_that_was_cut_short_before_it_had_gpus_cost_nothing():
    assert hours(judged([job(state="REQUEUED", start=START - 2 * HOUR), job(gpu(), restart_count=1)])) == {
        "restarts": 0
    }


def test_each_task_of_an_array_has_its_own_restarts():
    runs = [
        task(0, gpu(), state="REQUEUED"),
        task(0, gpu(), start=START + 2 * HOUR, restart_count=1),
        task(1, gpu(90, 5 * HOUR)),
    ]
    assert hours(judged(runs)) == {"restarts": 1}


def test_an_exempt_job_is_not_blamed_for_its_restarts():
    group = judged(attempts(gpu(), gpu(), qos="scavenge"), exempt_qos=["scavenge"])
    assert (group.findings, group.restart_gpu_hours) == ([], 1)


def test_an_outlier_is_more_than_25_points_from_the_median_on_either_side():
    assert outliers(60, 34.9, 60, 85.2, 60) == [3, 1]
    assert outliers(60, 35.1, 60, 84.9, 60) == []


def test_outliers_are_measured_from_the_median_and_not_from_the_mean():
    assert outliers(90, 10, 95, 50, 85) == [1, 3]


def test_it_takes_three_tasks_with_a_utilisation_to_have_an_outlier():
    assert outliers(90, 0, 90) == [1]
    assert array(gpu(90), gpu(10), unmeasured()).outliers == []


def test_only_the_five_farthest_outliers_are_named():
    assert outliers(50, 10, 40, 20, 60, 30, *[90] * 7) == [1, 3, 5, 2, 0]


def test_a_run_that_was_cut_short_is_no_outlier():
    runs = [task(0, gpu(10)), task(0, gpu(), start=START + 2 * HOUR, restart_count=1), task(1, gpu()), task(2, gpu())]
    assert judged(runs).outliers == []
