"""GPUs that read as busy at low power: waiting for each other, or hung."""

from slurm_gpustats.model.enums import GpuMode
from support.judging import GIB, codes, decided, finding, gpu, job, unused


def waiting(seconds, longest=30, **more):
    return gpu(100, low_power_busy_seconds=seconds, longest_low_power_busy_seconds=longest, **more)


def suspected_hang(hours, **evidence):
    usual = {"witnesses": [], "running_id": None, "alone": evidence["gpus"] == 1}
    return finding("possible_hang", "note", hours, **usual, **evidence)


def odd_one_out(*waits):
    [found] = decided(job(*map(waiting, waits)))
    return found.evidence["odd_one_out"]


def test_gpus_wait_on_peers_from_a_quarter_of_their_working_time():
    assert decided(job(waiting(900), waiting(900))) == [
        finding("waiting_on_peers", "note", 0.5, vendor="nvidia", percent=25, odd_one_out=None, witnesses=[])
    ]
    assert codes(job(waiting(900), waiting(899))) == []


def test_waiting_is_measured_against_the_working_time_alone():
    each = waiting(900, startup=1800)
    assert decided(job(each, each))[1] == finding(
        "waiting_on_peers", "note", 0.5, vendor="nvidia", percent=50, odd_one_out=None, witnesses=[]
    )


def test_a_minute_of_work_is_enough_to_be_seen_waiting():
    each = gpu(100, 60, low_power_busy_seconds=30)
    assert codes(job(each, each)) == ["waiting_on_peers"]


def test_one_gpu_has_no_peers_to_wait_on():
    assert codes(job(waiting(3000))) == []


def test_a_slice_is_not_judged_by_the_whole_cards_power():
    each = waiting(3000, 3000, mode=GpuMode.MIG, fraction=0.5)
    assert codes(job(each, each)) == []


def test_the_odd_one_out_waits_under_half_as_long_as_the_median_gpu():
    assert odd_one_out(2000, 999, 3000) == "n1:1"
    assert odd_one_out(2000, 1000, 3000) is None


def test_of_two_gpus_the_odd_one_out_waits_under_half_as_long_as_the_other():
    assert odd_one_out(2000, 999) == "n1:1"


def test_a_hang_is_suspected_from_ten_unbroken_minutes():
    assert decided(job(waiting(700, 600))) == [suspected_hang(1 / 6, seconds=600, gpus=1, odd_one_out=None)]
    assert codes(job(waiting(700, 599))) == []


def test_a_hang_loses_the_unbroken_time_of_each_gpu_that_hung_and_tells_the_longest():
    assert decided(job(waiting(720, 720), waiting(1080, 1080), waiting(500, 500))) == [
        suspected_hang(0.5, seconds=1080, gpus=2, odd_one_out="n1:2")
    ]


def test_the_hours_of_a_hang_are_not_those_of_waiting_as_well():
    assert decided(job(waiting(2700, 900), waiting(2700, 900))) == [
        suspected_hang(0.5, seconds=900, gpus=2, odd_one_out=None),
        finding("waiting_on_peers", "note", 1, vendor="nvidia", percent=50, odd_one_out=None, witnesses=[]),
    ]


def test_a_job_that_read_so_for_nine_tenths_of_its_work_and_completed_had_light_kernels():
    assert codes(job(waiting(3240, 3240))) == []
    assert codes(job(waiting(3239, 3239))) == ["possible_hang"]


def test_a_job_that_read_so_throughout_and_timed_out_may_have_hung():
    assert codes(job(waiting(3600, 3600), state="TIMEOUT")) == ["possible_hang"]


def test_a_gpu_that_works_on_at_35_percent_holds_the_others_up_and_the_job_is_not_hung():
    stuck = [waiting(1800, 1800)] * 2
    assert decided(job(*stuck, gpu(35))) == [
        finding(
            "waiting_on_peers", "note", 1, vendor="nvidia", percent=100 / 3, odd_one_out="n1:2", witnesses=["peers"]
        )
    ]
    assert decided(job(*stuck, gpu(34.9))) == [suspected_hang(1, seconds=1800, gpus=2, odd_one_out="n1:2")]


def test_a_gpu_works_on_only_if_it_works_nine_tenths_as_long_as_those_that_wait():
    stuck = [waiting(1800, 1800)] * 2
    assert codes(job(*stuck, gpu(tail=360))) == ["waiting_on_peers"]
    assert codes(job(*stuck, gpu(tail=361))) == ["possible_hang"]


def test_waiting_is_named_beside_stalls_and_in_place_of_shallow_kernels():
    each = waiting(1800, paused=900, short_gap_count=90, sm_activity_percent=5)
    assert codes(job(each, each)) == ["stalls", "waiting_on_peers"]


def drawing(watts, node="n1", model="A100"):
    return gpu(100, power_watts=watts, power_limit_watts=400, node=node, model=model)


def test_a_straggler_shows_in_the_power_though_the_waits_are_brief():
    [found] = decided(job(drawing(238), drawing(238), drawing(375), drawing(238)))
    assert (found.code, found.evidence["odd_one_out"]) == ("waiting_on_peers", "n1:2")
    assert 1.4 < found.gpu_hours < 1.6  # three GPUs, half the time


def test_a_whole_node_can_be_the_straggler():
    [found] = decided(job(*(drawing(watts, node) for node, watts in {"a": 238, "b": 375}.items() for _ in range(2))))
    assert found.evidence["odd_one_out"] == "b"


def test_power_that_differs_a_little_or_by_model_shows_no_straggler():
    assert codes(job(drawing(300), drawing(310), drawing(375))) == []
    assert codes(job(drawing(238), drawing(238), drawing(375, model="H100"))) == []


def test_a_hang_names_the_rank_that_never_came_and_does_not_call_its_gpu_unused():
    [found] = decided(job(waiting(3600, 3600), unused(), waiting(3600, 3600), state="TIMEOUT"))
    assert (found.code, found.gpu_hours, found.evidence["odd_one_out"]) == ("possible_hang", 3, "n1:1")


def test_a_hung_job_is_not_told_to_use_a_smaller_gpu():
    small = {"memory_used_bytes": 2 * GIB, "memory_total_bytes": 80 * GIB, "power_watts": 90, "power_limit_watts": 400}
    assert codes(job(waiting(3600, 3600, **small))) == ["oversized_gpu"]
    assert codes(job(waiting(3600, 3600, **small), state="TIMEOUT")) == ["possible_hang"]
