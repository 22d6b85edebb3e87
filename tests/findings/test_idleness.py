"""GPUs that were never used, and the idle time before, between and after uses."""

from slurm_gpustats.model.enums import GpuMode
from support.judging import GIB, HOUR, codes, decided, finding, gpu, job, unused


def test_a_job_that_never_used_its_gpus_loses_all_their_hours():
    assert decided(job(unused(2 * HOUR), unused(2 * HOUR))) == [
        finding("never_used", "warning", 4, vendor="nvidia", gpus=2, seconds=7200, held_bytes=0)
    ]


def test_never_used_tells_the_most_memory_that_the_job_held_on_any_gpu():
    [found] = decided(job(unused(process_memory_bytes=GIB), unused(process_memory_bytes=5 * GIB), unused()))
    assert found.evidence["held_bytes"] == 5 * GIB


def test_an_unused_slice_loses_its_share_of_the_card():
    [found] = decided(job(unused(mode=GpuMode.MIG, fraction=0.25)))
    assert found.gpu_hours == 0.25


def test_under_three_minutes_without_use_is_only_a_note():
    assert [decided(job(unused(seconds)))[0].severity for seconds in (179, 180)] == ["note", "warning"]
    assert decided(job(gpu(90, 179), unused(179)))[0].severity == "note"


def test_a_job_that_ends_within_a_second_can_still_have_left_its_gpu_unused():
    assert codes(job(unused(1))) == ["never_used"]


def test_a_running_job_has_three_minutes_in_which_to_start():
    assert codes(job(unused(179), running=True)) == []
    assert codes(job(unused(180), running=True)) == ["never_used"]


def test_unused_gpus_beside_used_ones_lose_their_own_hours():
    run = job(gpu(), unused(), gpu(), unused(node="n2"), unused(node="n2"))
    assert decided(run) == [
        finding("unused_gpus", "warning", 3, used=2, gpus=5, unused_gpus=["n1:1", "n2:3", "n2:4"], nodes=2)
    ]


def test_blips_that_sum_to_under_ten_seconds_are_no_use():
    assert decided(job(gpu(tail=3591))) == [
        finding("never_used", "warning", 3591 / HOUR, vendor="nvidia", gpus=1, seconds=3591, held_bytes=0)
    ]
    assert codes(job(gpu(tail=3590))) == ["idle_tail"]


def test_a_blip_is_at_most_a_fiftieth_of_the_idle_time():
    assert codes(job(gpu(90, 408, tail=400))) == ["never_used"]
    assert codes(job(gpu(90, 407, tail=399))) == ["idle_tail"]


def test_a_moment_of_work_is_no_blip_in_a_job_that_idles_for_under_three_minutes():
    assert codes(job(gpu(90, 181, tail=180))) == ["never_used"]
    assert codes(job(gpu(90, 180, tail=179))) == []


def test_scattered_blips_are_no_use_if_they_average_under_half_a_percent():
    # They fill a fortieth of the job, so 20% of utilisation is 0.5% overall.
    assert decided(job(gpu(19.9, 36000, middle=35000, paused=100))) == [
        finding("never_used", "warning", 9.75, vendor="nvidia", gpus=1, seconds=35100, held_bytes=0)
    ]
    assert codes(job(gpu(20, 36000, middle=35000, paused=100))) == ["mostly_idle"]


def test_scattered_blips_are_no_use_only_if_they_stay_under_25_percent():
    assert codes(job(gpu(24.9, 36000, middle=35640))) == ["never_used"]
    assert codes(job(gpu(25, 36000, middle=35640))) == ["mostly_idle"]


def test_blips_are_scattered_if_the_gaps_between_them_are_ten_times_as_long():
    assert codes(job(gpu(10, 36000, middle=600, paused=400, tail=34900))) == ["never_used"]
    assert "never_used" not in codes(job(gpu(10, 36000, middle=599, paused=400, tail=34901)))


def test_blips_are_scattered_only_over_three_minutes_or_more():
    assert codes(job(gpu(10, paused=180, tail=3408))) == ["never_used"]
    assert "never_used" not in codes(job(gpu(10, paused=179, tail=3409)))


def test_a_slow_start_loses_the_start_up_of_every_gpu():
    assert decided(job(gpu(startup=600), gpu(startup=1200))) == [
        finding("slow_start", "warning", 0.5, seconds=900, percent=25, running=False)
    ]


def test_an_idle_tail_loses_the_tail_and_knows_whether_the_job_still_runs():
    assert decided(job(gpu(90, 2 * HOUR, tail=2880), running=True)) == [
        finding("idle_tail", "warning", 0.8, seconds=2880, percent=40, running=True)
    ]


def test_a_start_up_or_a_tail_counts_from_three_minutes():
    assert codes(job(gpu(90, 1000, startup=180, tail=179))) == ["slow_start"]
    assert codes(job(gpu(90, 1000, startup=179, tail=180))) == ["idle_tail"]


def test_a_start_up_or_a_tail_counts_from_five_percent_of_the_job():
    assert codes(job(gpu(90, 20 * HOUR, startup=HOUR, tail=HOUR - 1))) == ["slow_start"]
    assert codes(job(gpu(90, 20 * HOUR, startup=HOUR - 1, tail=HOUR))) == ["idle_tail"]


def test_a_slow_start_counts_however_small_the_slice():
    [found] = decided(job(gpu(startup=900, mode=GpuMode.MIG, fraction=0.125)))
    assert (found.code, found.gpu_hours, found.evidence["percent"]) == ("slow_start", 1 / 32, 25)


def test_an_unused_gpu_does_not_water_down_the_start_up_of_the_others():
    assert decided(job(gpu(startup=900), unused()))[1] == finding(
        "slow_start", "warning", 0.25, seconds=900, percent=25, running=False
    )


def test_long_gaps_make_a_job_mostly_idle_from_a_quarter_of_its_time():
    assert decided(job(gpu(90, 2 * HOUR, middle=1800))) == [finding("mostly_idle", "warning", 0.5, idle_percent=25)]
    assert codes(job(gpu(90, 2 * HOUR, middle=1799))) == ["stalls"]


def test_gaps_of_under_three_minutes_in_all_make_no_job_mostly_idle():
    assert codes(job(gpu(90, 400, middle=180))) == ["mostly_idle"]
    assert codes(job(gpu(90, 400, middle=179))) == []


def test_where_the_gaps_are_the_largest_part_they_take_in_the_start_and_the_end():
    assert decided(job(gpu(startup=900, middle=1080, tail=720))) == [
        finding("mostly_idle", "warning", 0.75, idle_percent=75)
    ]


def test_where_the_start_is_the_largest_part_each_phase_keeps_its_own_hours():
    assert decided(job(gpu(startup=1440, middle=1080, tail=360))) == [
        finding("mostly_idle", "warning", 0.3, idle_percent=30),
        finding("slow_start", "warning", 0.4, seconds=1440, percent=40, running=False),
        finding("idle_tail", "warning", 0.1, seconds=360, percent=10, running=False),
    ]


def test_a_mostly_idle_job_is_not_blamed_for_low_utilisation_too():
    assert codes(job(gpu(14, middle=1800))) == ["mostly_idle"]
    assert codes(job(gpu(14, startup=1800))) == ["slow_start", "low_utilization"]
