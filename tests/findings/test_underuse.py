"""Stalls, low utilisation, busy cores, imbalance and shallow kernels. Work at 14% takes a fifth as long at 70%."""

import pytest

from slurm_gpustats.model.enums import GpuMode
from slurm_gpustats.model.metrics import SM_ACTIVITY
from slurm_gpustats.model.node_record import Host
from support.judging import HOUR, codes, decided, doubting, finding, gpu, job, unused


def cores_at(percent, cores=4):
    return Host(cores, cpu_seconds=cores * HOUR * percent / 100, cpu_measured_seconds=HOUR)


def test_utilisation_is_judged_from_a_minute_of_work_and_pauses():
    assert codes(job(gpu(14, 60, paused=20))) == ["low_utilization"]
    assert codes(job(gpu(14, 59, paused=20))) == []


def test_one_gpu_with_a_minute_of_work_is_enough_to_judge_the_job():
    assert codes(job(gpu(14, 60), gpu(14, 60, tail=30))) == ["low_utilization"]


def test_stalls_lose_the_pauses_and_the_long_gaps_of_every_gpu():
    run = job(gpu(paused=600, short_gap_count=50, middle=120), gpu(paused=840, short_gap_count=70, middle=240))
    assert decided(run) == [
        finding("stalls", "warning", 0.5, percent=25, pauses=60, mean_pause_seconds=12, long_gap_seconds=180)
    ]


def test_stalls_count_from_15_percent_of_the_time_between_first_and_last_use():
    def stalled(seconds):
        return job(gpu(90, 21 * HOUR, startup=HOUR, paused=seconds, short_gap_count=500))

    assert codes(stalled(3 * HOUR)) == ["stalls"]
    assert codes(stalled(3 * HOUR - 1)) == []


def test_pauses_recur_from_five_of_them():
    assert codes(job(gpu(90, 600, paused=200, short_gap_count=5))) == ["stalls"]
    assert codes(job(gpu(90, 600, paused=200, short_gap_count=4))) == []


def test_long_gaps_are_stalls_from_three_minutes_in_all():
    assert decided(job(gpu(90, 900, middle=180))) == [
        finding("stalls", "warning", 0.05, percent=20, pauses=0, mean_pause_seconds=None, long_gap_seconds=180)
    ]
    assert codes(job(gpu(90, 900, middle=179))) == []


def test_utilisation_under_35_percent_is_low():
    assert codes(job(gpu(34.9))) == ["low_utilization"]
    assert codes(job(gpu(35))) == []


def test_low_utilisation_loses_the_hours_beyond_what_the_work_would_take_at_70_percent():
    # 0.9 h and 0.7 h.
    assert decided(job(gpu(7), gpu(21))) == [finding("low_utilization", "warning", 1.6, util_percent=14, phases=[])]


def test_a_site_sets_what_is_low_and_what_is_healthy():
    assert decided(job(gpu(40)), low_utilization_percent=50, healthy_utilization_percent=80) == [
        finding("low_utilization", "warning", 0.5, util_percent=40, phases=[])
    ]


def test_a_gpu_above_70_percent_does_not_make_up_for_the_others():
    assert decided(job(gpu(7), gpu(7), gpu(76)), imbalance_points=100) == [
        finding("low_utilization", "warning", 1.8, util_percent=30, phases=[])
    ]


def test_each_lost_hour_belongs_to_one_finding():
    run = job(gpu(14, startup=720, paused=720, short_gap_count=72, tail=360), unused())
    assert {each.code: each.gpu_hours for each in decided(run)} == pytest.approx(
        {"unused_gpus": 1, "slow_start": 0.2, "stalls": 0.2, "idle_tail": 0.1, "low_utilization": 0.4}
    )


def test_low_utilisation_is_put_down_to_the_cores_from_90_percent_of_them():
    assert decided(job(gpu(14), hosts={"n1": cores_at(90)})) == [
        finding("cpu_bound", "warning", 0.8, util_percent=14, cpu_percent=90, cores=4, gpus_on_node=1)
    ]
    assert codes(job(gpu(14), hosts={"n1": cores_at(89.9)})) == ["low_utilization"]


def test_cpu_bound_describes_the_node_whose_cores_were_busy():
    run = job(gpu(14), gpu(14, node="n2"), gpu(14, node="n2"), hosts={"n1": cores_at(50), "n2": cores_at(95, 6)})
    assert decided(run) == [
        finding("cpu_bound", "warning", 2.4, util_percent=14, cpu_percent=95, cores=6, gpus_on_node=2)
    ]


def test_busy_cores_are_no_finding_while_the_gpu_is_fed():
    assert codes(job(gpu(35), hosts={"n1": cores_at(100)})) == []


@pytest.mark.parametrize("unknown", ["cores", "cpu_seconds", "cpu_measured_seconds"])
def test_the_cores_are_not_blamed_on_partial_figures(unknown):
    assert codes(job(gpu(14), hosts={"n1": cores_at(100)._replace(**{unknown: None})})) == ["low_utilization"]


def test_gpus_are_imbalanced_from_30_points_apart():
    assert codes(job(gpu(90), gpu(60))) == ["imbalance"]
    assert codes(job(gpu(90), gpu(60.1))) == []


def test_imbalance_loses_what_the_others_lack_against_the_busiest_while_they_work():
    # A quarter of an hour, and three quarters of 0.9 h.
    evidence = {"busiest": "n1:1", "highest_percent": 80, "least_busy": "n1:2", "lowest_percent": 20}
    evidence |= {"highest_mean_percent": 80, "lowest_mean_percent": 18}
    assert decided(job(gpu(60), gpu(80), gpu(20, tail=360))) == [finding("imbalance", "warning", 0.925, **evidence)]


def test_imbalance_never_contradicts_the_table_of_means():
    """The second GPU works harder while it works, but the first has the higher mean."""
    assert "imbalance" not in codes(job(gpu(56), gpu(91, tail=2000)))


def test_one_gpu_is_never_imbalanced():
    assert codes(job(gpu()), imbalance_points=0) == []


def test_imbalance_is_named_in_place_of_low_utilisation():
    assert codes(job(gpu(45), gpu(5))) == ["imbalance"]


def test_readings_taken_in_idle_seconds_never_lift_utilisation_over_100_percent():
    # A mean that would be 104% if all of it fell in the working time.
    over = gpu(104, tail=170, sm_activity_percent=10)
    assert decided(job(over, gpu(50)))[0].evidence["highest_percent"] == 100
    assert decided(job(over))[0].evidence["util_percent"] == 100


def test_shallow_kernels_lose_the_hours_beyond_what_the_work_would_take_at_70_percent_of_the_sms():
    assert decided(job(gpu(80, sm_activity_percent=0), gpu(100, sm_activity_percent=28))) == [
        finding("busy_but_shallow", "warning", 1.6, util_percent=90, sm_activity_percent=14)
    ]


def test_sm_activity_is_judged_over_the_working_time_alone():
    run = job(gpu(90, tail=1800, sm_activity_percent=7, mode=GpuMode.MIG, fraction=0.5))
    assert decided(run)[1] == finding("busy_but_shallow", "warning", 0.2, util_percent=90, sm_activity_percent=14)


def test_kernels_are_shallow_under_30_percent_of_sm_activity():
    assert codes(job(gpu(sm_activity_percent=29.9))) == ["busy_but_shallow"]
    assert codes(job(gpu(sm_activity_percent=30))) == []


def test_kernels_are_shallow_only_from_70_percent_of_utilisation():
    assert codes(job(gpu(70, sm_activity_percent=10))) == ["busy_but_shallow"]
    assert codes(job(gpu(69.9, sm_activity_percent=10))) == []


def test_kernels_are_not_called_shallow_where_any_gpus_sm_activity_is_unknown_or_doubted():
    assert codes(job(gpu(sm_activity_percent=10), gpu())) == []
    assert codes(job(gpu(sm_activity_percent=10, doubts=doubting(SM_ACTIVITY)))) == []


def test_kernels_are_not_called_shallow_where_a_video_engine_is_over_half_as_busy():
    assert codes(job(gpu(90, sm_activity_percent=10, encoder_util_percent=45.1))) == []
    assert codes(job(gpu(90, sm_activity_percent=10, encoder_util_percent=45))) == ["busy_but_shallow"]
