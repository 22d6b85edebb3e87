"""Findings that are not about how well the GPUs were used."""

import pytest

from slurm_gpustats.model.enums import GpuMode, ReasonCode
from slurm_gpustats.model.figures import Reason
from support.judging import codes, decided, finding, gpu, job, unmeasured, unused, xids


def capped(percent, clock):
    return gpu(throttle_power_percent=percent, sm_clock_mhz=clock, max_sm_clock_mhz=2000)


def test_a_hardware_fault_names_each_gpu_that_it_hit_and_each_cause_once():
    run = job(gpu(xids=xids(79)), gpu(), gpu(xids=xids(79, 119), ecc_double_bit_count=1))
    causes = ["Xid 79", "Xid 119", "double-bit ECC errors"]
    assert decided(run) == [finding("hardware_fault", "error", 0, gpus=["n1:0", "n1:2"], causes=causes)]


def test_a_lost_gpu_is_a_hardware_fault():
    run = job(gpu(90, 3400, interruption=Reason(ReasonCode.GPU_LOST, "it was lost")), seconds=3600)
    assert decided(run) == [finding("hardware_fault", "error", 0, gpus=["n1:0"], causes=["a GPU was lost"])]


def test_errors_that_the_card_survives_and_clean_ups_are_no_faults():
    assert codes(job(gpu(xids=xids(63, 45), ecc_single_bit_count=3))) == []


def test_an_application_fault_names_the_programs_xids_in_order_and_each_gpu_once():
    run = job(gpu(xids=xids(43, 45, 13)), gpu(xids=xids(45)), gpu(xids=xids(13)))
    assert decided(run) == [
        finding("application_fault", "error", 0, vendor="nvidia", xids=[13, 43], gpus=["n1:0", "n1:2"])
    ]


def test_an_xid_that_the_driver_tied_to_no_slice_is_not_the_programs():
    assert codes(job(gpu(mode=GpuMode.MIG, xids=xids(31, own=False)))) == []


@pytest.mark.parametrize("shares_instance", [False, True])
def test_an_xid_on_a_gpu_shared_by_shards_may_be_a_neighbours(shares_instance):
    assert codes(job(gpu(xids=xids(31), shards=4, shares_instance=shares_instance), alloc_tres="gres/shard=1")) == []


def test_an_xid_on_a_card_that_is_shared_in_an_unknown_way_may_be_a_neighbours():
    assert codes(job(gpu(xids=xids(31), shared=True))) == []


def test_an_xid_that_the_driver_tied_to_a_compute_instance_is_the_programs():
    run = job(gpu(xids=xids(31), mode=GpuMode.MIG, shares_instance=True), alloc_tres="gres/gpu=1")
    assert codes(run) == ["application_fault"]


@pytest.mark.parametrize(
    ("key", "cause"), [("throttle_thermal_percent", "heat"), ("throttle_hardware_percent", "a hardware brake")]
)
def test_a_slowdown_counts_from_ten_percent_of_the_time(key, cause):
    assert decided(job(gpu(**{key: 10}))) == [finding("throttled", "warning", 0, gpu="n1:0", percent=10, cause=cause)]
    assert codes(job(gpu(**{key: 9.9}))) == []


def test_the_longest_slowdown_of_any_gpu_is_the_one_named():
    run = job(gpu(throttle_thermal_percent=20), gpu(throttle_thermal_percent=15, throttle_hardware_percent=30), gpu())
    assert decided(run) == [finding("throttled", "warning", 0, gpu="n1:1", percent=30, cause="a hardware brake")]


def test_a_gpu_that_was_never_slowed_is_not_throttled_even_at_a_threshold_of_zero():
    assert codes(job(gpu()), throttled_percent=0) == []


def test_a_gpu_that_did_no_work_was_not_slowed():
    assert codes(job(unused(throttle_thermal_percent=50)), throttled_percent=0) == ["never_used"]


def test_a_gpu_whose_work_is_unknown_can_still_have_been_slowed():
    assert codes(job(unmeasured(throttle_thermal_percent=50))) == ["throttled", "incomplete_data"]


def test_the_power_limit_throttles_only_with_the_clock_under_70_percent_of_the_top():
    assert decided(job(capped(90, 1399))) == [
        finding("throttled", "warning", 0, gpu="n1:0", percent=90, cause="its power limit")
    ]
    assert codes(job(capped(90, 1400))) == []


def test_the_power_limit_throttles_only_from_80_percent_of_the_time():
    assert codes(job(capped(80, 1000))) == ["throttled"]
    assert codes(job(capped(79.9, 1000))) == []


@pytest.mark.parametrize("known", ["sm_clock_mhz", "max_sm_clock_mhz"])
def test_the_power_limit_is_not_blamed_unless_both_clocks_are_known(known):
    assert codes(job(gpu(throttle_power_percent=100, **{known: 1000}))) == []


def test_work_on_another_gpu_is_named_in_place_of_idleness_and_missing_data():
    assert decided(job(unused(), strays=["GPU-a", "GPU-b"])) == [
        finding("wrong_gpu", "warning", 0, vendor="nvidia", other_gpus=["GPU-a", "GPU-b"])
    ]
