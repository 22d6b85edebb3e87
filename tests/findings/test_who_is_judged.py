"""Who is not blamed: poorly covered jobs, exempt ones, those on shared cards, and those with doubted figures."""

import pytest

from slurm_gpustats.model.enums import GpuMode, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import UTIL
from support.judging import HOUR, codes, decided, doubting, finding, gpu, job, unmeasured, unused, xids


def test_a_job_without_gpus_has_no_findings():
    assert codes(job(strays=["GPU-other"])) == []


def test_a_healthy_job_has_no_findings():
    assert codes(job(gpu(), gpu())) == []


def test_a_job_is_judged_from_80_percent_of_its_time_and_only_on_what_was_seen():
    assert decided(job(unused(2880), seconds=HOUR)) == [
        finding("never_used", "warning", 0.8, vendor="nvidia", gpus=1, seconds=2880, held_bytes=0)
    ]
    assert codes(job(unused(2879), seconds=HOUR)) == ["incomplete_data"]


def test_a_job_is_judged_from_80_percent_of_its_gpus():
    assert codes(job(*[unused()] * 4, unmeasured())) == ["never_used"]
    assert codes(job(*[unused()] * 3, unmeasured())) == ["incomplete_data"]


def test_an_unseen_slice_counts_against_coverage_only_by_its_size():
    assert codes(job(unused(), unmeasured(mode=GpuMode.MIG, fraction=0.25))) == ["never_used"]


def test_a_gpu_that_was_never_seen_is_not_judged_even_where_a_site_asks_for_no_coverage():
    assert codes(job(unmeasured()), min_coverage_percent=0) == ["incomplete_data"]


def test_incomplete_data_tells_the_coverage_and_why_measuring_stopped():
    run = job(gpu(90, 900, interruption=Reason(ReasonCode.SAMPLER_DIED, "the sampler died")), seconds=HOUR)
    assert decided(run) == [finding("incomplete_data", "note", 0, coverage=0.25, reason="the sampler died")]


def test_incomplete_data_tells_why_nothing_was_measured():
    run = job(unmeasured(unavailable={UTIL: Reason(ReasonCode.NO_DRIVER, "there is no driver")}))
    assert decided(run) == [finding("incomplete_data", "note", 0, coverage=0, reason="there is no driver")]


def test_a_poorly_covered_job_still_gets_its_faults():
    assert codes(job(gpu(14, 900, xids=xids(79)), seconds=HOUR)) == ["hardware_fault", "incomplete_data"]


@pytest.mark.parametrize(("field", "setting"), [("partition", "exempt_partitions"), ("qos", "exempt_qos")])
def test_an_exempt_job_gets_only_its_faults(field, setting):
    run = job(unused(xids=xids(79)), **{field: "debug"})
    assert codes(run, **{setting: ["Debug"]}) == ["hardware_fault"]
    assert codes(run, **{setting: ["class"]}) == ["hardware_fault", "never_used"]


def test_a_shared_cards_utilisation_is_not_held_against_the_job_nor_missed():
    assert codes(job(gpu(5, shards=4), alloc_tres="gres/shard=1")) == []


def test_a_shard_that_no_node_reported_is_incomplete_data():
    assert codes(job(alloc_tres="gres/shard=1")) == ["incomplete_data"]


def test_a_shard_that_never_had_a_process_is_unused_however_busy_the_card():
    assert decided(job(gpu(90, shards=4, empty_seconds=HOUR), alloc_tres="gres/shard=2")) == [
        finding("never_used", "warning", 0.5, vendor="nvidia", gpus=1, seconds=3600, held_bytes=0)
    ]


def test_a_slice_without_utilisation_that_never_had_a_process_is_unused():
    assert decided(job(unmeasured(mode=GpuMode.MIG, fraction=0.25, empty_seconds=HOUR))) == [
        finding("never_used", "warning", 0.25, vendor="nvidia", gpus=1, seconds=3600, held_bytes=0)
    ]


def test_an_empty_slice_is_judged_only_if_it_was_watched_for_80_percent_of_the_job():
    assert codes(job(unmeasured(mode=GpuMode.MIG, empty_seconds=2880))) == ["never_used"]
    assert codes(job(unmeasured(mode=GpuMode.MIG, empty_seconds=2879))) == ["incomplete_data"]


def test_a_record_with_a_mean_alone_is_judged_on_that_mean():
    assert decided(job(gpu(14, idle=None))) == [finding("low_utilization", "warning", 0.8, util_percent=14, phases=[])]


def test_suspended_time_is_not_idle():
    assert codes(job(gpu(middle=1800), suspended_seconds=1800)) == []


def test_a_gpu_whose_utilisation_was_doubted_is_not_called_unused():
    assert codes(job(unused(doubts=doubting(UTIL)))) == ["incomplete_data"]


def test_a_gpu_that_was_seen_at_work_is_judged_despite_a_doubt():
    assert codes(job(gpu(doubts=doubting(UTIL)))) == []


@pytest.mark.parametrize("engine", ["encoder_util_percent", "decoder_util_percent"])
def test_the_busier_of_the_video_engines_and_the_kernels_counts_as_the_work(engine):
    assert codes(job(gpu(5, **{engine: 35}))) == []
    assert decided(job(gpu(0, **{engine: 14}))) == [
        finding("low_utilization", "warning", 0.8, util_percent=14, phases=[])
    ]
