"""GPUs of which one works while the others wait."""

from slurm_gpustats.model.node_record import Process
from support.judging import codes, decided, finding, gpu, job, traced


def steady(*utils):
    return [gpu(util, p95=util) for util in utils]


def halves(*pairs):
    """For each GPU, its utilisation in the first half of the job and in the second."""
    return [traced((256, first), (256, second), p95=100) for first, second in pairs]


def take_turns(*gpus, **more):
    return "taking_turns" in codes(job(*gpus, **more))


def test_turns_lose_the_hours_beyond_what_the_work_would_take_at_70_percent():
    assert decided(job(*steady(28, 35, 35))) == [finding("taking_turns", "warning", 1.6, gpus=3, sum_percent=98)]


def test_the_pauses_of_a_gpu_that_waits_its_turn_are_not_stalls_as_well():
    each = gpu(98, paused=1800, short_gap_count=900, p95=70)
    assert decided(job(each, each)) == [finding("taking_turns", "warning", 0.6, gpus=2, sum_percent=98)]


def test_gpus_that_take_turns_add_up_to_between_85_and_115_percent():
    assert [take_turns(*steady(util, util)) for util in (42.4, 42.5, 57.5, 57.6)] == [False, True, True, False]


def test_one_gpu_does_not_take_turns():
    assert not take_turns(*steady(100))


def test_no_gpu_that_takes_turns_is_over_1_75_times_as_busy_as_another():
    assert take_turns(*steady(70, 40))
    assert not take_turns(*steady(70.1, 40))


def test_gpus_that_work_on_video_do_not_take_turns():
    assert not take_turns(gpu(50, p95=50), gpu(50, p95=50, decoder_util_percent=30))


def test_quick_turns_show_as_high_readings_that_add_up_to_at_most_150_percent():
    assert take_turns(gpu(50, p95=75), gpu(50, p95=75))
    assert not take_turns(gpu(50, p95=75), gpu(50, p95=75.5))


def test_a_gpu_whose_high_readings_are_unknown_may_have_reached_100_percent():
    assert take_turns(gpu(50), gpu(50, p95=50))
    assert not take_turns(gpu(50), gpu(50, p95=50.5))


def test_long_turns_show_as_loads_that_vary_while_their_sum_stays_level():
    assert take_turns(*halves((90, 10), (10, 90)))


def test_gpus_whose_loads_rise_and_fall_together_do_not_take_turns():
    assert not take_turns(*halves((90, 10), (90, 10)))
    assert not take_turns(*halves((70, 30), (70, 30)))


def test_a_sum_is_level_if_its_variance_is_under_a_quarter_of_the_loads():
    assert take_turns(*halves((80, 20), (35, 65)))  # 15² against 30² + 15²: a fifth
    assert not take_turns(*halves((80, 20), (37, 63)))  # 17² against 30² + 13²: 27%


def test_loads_that_vary_by_no_more_than_a_timelines_rounding_show_no_turns():
    assert take_turns(*halves((51, 49), (49.5, 50.5)))  # variances of 1 and 0.25
    assert not take_turns(*halves(*[(25.5, 24.5), (24.5, 25.5)] * 2))  # four of 0.25


def test_moments_in_which_the_gpus_add_up_to_under_half_of_85_percent_are_left_out():
    def with_rest(first, second):
        return traced((192, 100), (192, 20), (128, first)), traced((192, 20), (192, 100), (128, second))

    assert take_turns(*with_rest(21, 21))
    assert not take_turns(*with_rest(21, 21.5))


def test_gpus_that_add_up_to_over_150_percent_while_they_work_do_not_take_turns():
    def overlapping(low):
        return traced((128, 100), (128, low), (256, 20)), traced((128, low), (128, 100), (256, 20))

    assert take_turns(*overlapping(50))
    assert not take_turns(*overlapping(50.5))


def test_moments_in_which_one_gpu_rests_count_as_the_others_turn():
    assert take_turns(traced(*[(32, 100), (32, 0)] * 7, (32, 100)), traced(*[(32, 0), (32, 100)] * 7, (32, 0)))


def test_moments_in_which_any_gpu_was_not_measured_are_left_out():
    assert take_turns(traced((224, 90), (224, 10), (64, None)), traced((224, 10), (224, 90), (64, 50)))
    assert take_turns(traced((224, 60), (224, 40), (64, None)), traced((224, 40), (224, 60), (64, 50)))


def test_ranks_that_each_have_their_own_gpu_are_no_split_model():
    def held_by(*pids):
        return [gpu(50, p95=50, processes=[Process(pid, "python", None, 0, 1)]) for pid in pids]

    assert take_turns(*held_by(5, 5))
    assert not take_turns(*held_by(5, 6))
