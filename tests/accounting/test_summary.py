"""A job's figures, from those of its GPUs and hosts."""

import pytest
from pytest import approx

from slurm_gpustats.accounting.summary import gravest, summarise, summarise_hosts
from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Doubt, Gauge, Idle, XidCount
from slurm_gpustats.model.metrics import ALL_KEYS, ENERGY, IDLE, MEMORY, MEMORY_TOTAL, POWER, TEMPERATURE, UTIL, XIDS
from slurm_gpustats.model.node_record import Host
from support.records import DIED, LOST, UNSUPPORTED, gauge, gpu, mig_slice, shard, xids


def combined(*gauges):
    return summarise([gpu(gauges={MEMORY: each}) for each in gauges]).gauges[MEMORY]


def test_a_jobs_mean_is_weighted_by_the_time_that_each_gpu_was_measured():
    gpus = [gpu(100, 3000, gauges={POWER: gauge(500, 3000)}), gpu(20, 1000, gauges={POWER: gauge(100, 1000)})]
    assert (summarise(gpus).mean(UTIL), summarise(gpus).mean(POWER)) == (80, 400)


def test_a_jobs_utilisation_is_weighted_by_the_size_of_each_slice():
    assert summarise([mig_slice(3 / 7, 100), mig_slice(1 / 7, 0)]).mean(UTIL) == approx(75)


def test_a_jobs_mean_memory_is_not_weighted_by_the_size_of_each_slice():
    slices = [mig_slice(3 / 7, gauges={MEMORY: gauge(30)}), mig_slice(1 / 7, gauges={MEMORY: gauge(10)})]
    assert summarise(slices).mean(MEMORY) == 20


def test_extremes_are_of_any_gpu_and_the_last_reading_is_the_mean_of_those_known():
    gauges = (
        gauge(20, 100, min=5, max=40, last=10),
        gauge(50, 100, min=8, max=70, last=30),
        gauge(35, 50, min=9, max=60),
    )
    assert combined(*gauges) == Gauge(35, 5, 70, 250, ReadingSource.RING, last=20)


def test_parts_of_a_gauge_that_no_gpu_has_stay_unknown():
    bare = gauge(10, min=None, max=None)
    assert combined(bare, bare) == bare._replace(seconds=7200)
    assert combined(bare, gauge(10, min=3, max=12))[:3] == (10, 3, 12)


def test_a_mean_is_unknown_if_one_gpu_has_only_a_peak_or_none_has_any_time():
    assert combined(gauge(10), gauge(None)).mean is None
    assert combined(gauge(10, 0), gauge(20, 0)).mean is None


def test_a_single_gpus_gauge_is_the_jobs_as_it_is():
    assert combined(gauge(10, 0, p50=3)) == gauge(10, 0, p50=3)


def test_gpus_read_in_different_ways_give_a_mixed_source():
    assert combined(gauge(10), gauge(10, source=ReadingSource.POLL)).source == ReadingSource.MIXED


def test_numbers_are_summed_averaged_or_the_highest_as_the_catalogue_says():
    keys = ENERGY, "throttle_power_percent", MEMORY_TOTAL
    summary = summarise([*(gpu(numbers=dict.fromkeys(keys, value)) for value in (10, 60, 20)), gpu()])
    assert [summary.numbers[key] for key in keys] == [90, 30, 60]


def test_percentiles_are_over_the_time_of_all_gpus():
    gpus = [gpu(0, histogram={"0": 30, "40": 15, "90": 5}), gpu(0, histogram={"0": 19, "40": 27, "100": 4})]
    util = summarise(gpus).gauges[UTIL]
    assert (util.p50, util.p95) == (40, 90)


def test_percentiles_weigh_slices_by_size_and_leave_out_shared_cards():
    gpus = [mig_slice(0.25, 10, histogram={"10": 4}), mig_slice(0.5, 90, histogram={"70": 0.5, "90": 3})]
    assert summarise([*gpus, shard(0, histogram={"0": 100})]).gauges[UTIL].p50 == 90


def test_each_figure_comes_only_from_the_gpus_that_may_be_credited_with_it():
    def reading(value):
        return {"gauges": dict.fromkeys((MEMORY, UTIL, POWER, TEMPERATURE), gauge(value))}

    summary = summarise([gpu(**reading(10)), mig_slice(0.5, **reading(40)), shard(**reading(100))])
    assert [summary.mean(key) for key in (MEMORY, UTIL, POWER, TEMPERATURE)] == [50, 20, 10, 50]


def test_a_card_counts_once_however_many_of_its_slices_the_job_holds():
    def part(card, degrees, errors):
        numbers = {"ecc_single_bit_count": errors}
        return mig_slice(0.25, card_uuid=card, gauges={TEMPERATURE: gauge(degrees)}, numbers=numbers)

    summary = summarise([part("a", 40, 3), part("a", 40, 3), part("b", 70, 1)])
    assert (summary.mean(TEMPERATURE), summary.numbers["ecc_single_bit_count"]) == (55, 4)


def test_a_jobs_idle_time_is_the_sum_over_its_gpus():
    summary = summarise([gpu(idle=Idle(1, 2, 3, 4)), gpu(idle=Idle(10, 20, 30, 40)), gpu()])
    assert summary.idle == Idle(11, 22, 33, 44)
    assert IDLE not in summary.unavailable


@pytest.mark.parametrize(
    ("gpus", "coverage"),
    [
        ([gpu(50), gpu(50, coverage=0.5)], 0.75),
        ([gpu(50, coverage=0.5), mig_slice(0.25, 50)], 0.6),
        ([gpu(50), shard(50)], 0.8),
        ([mig_slice(0.25, 50, coverage=0.5)], 0.5),
        ([gpu(50, coverage=1.01)], 1),
        ([], 0),
    ],
)
def test_coverage_is_the_share_of_the_whole_allocation_with_known_utilisation(gpus, coverage):
    assert summarise(gpus).coverage == coverage


def test_a_figure_that_no_gpu_has_is_unknown_for_the_gpus_reason():
    summary = summarise([gpu(), gpu(unavailable=dict.fromkeys(ALL_KEYS, UNSUPPORTED))])
    assert summary.unavailable == dict.fromkeys(ALL_KEYS, UNSUPPORTED)
    assert (summary.gauges, summary.numbers, summary.idle, summary.xids) == ({}, {}, None, None)


def test_a_figure_that_is_missing_without_a_reason_has_no_data():
    assert summarise([gpu()]).unavailable[POWER].code == ReasonCode.NO_DATA


def test_sharing_is_the_reason_only_where_a_node_reported_the_card():
    assert summarise([shard(unavailable={UTIL: DIED})]).unavailable[UTIL].code == ReasonCode.SHARED_CARD
    assert summarise([shard(node=None, unavailable={UTIL: DIED})]).unavailable[UTIL] == DIED


def test_the_reason_comes_from_a_gpu_that_could_have_been_credited():
    gpus = [shard(unavailable={POWER: DIED}), gpu(unavailable={POWER: UNSUPPORTED})]
    assert summarise(gpus).unavailable[POWER] == UNSUPPORTED


def test_a_job_is_interrupted_by_any_gpus_gap_provided_that_it_has_utilisation():
    assert summarise([gpu(50), gpu(50, interruption=DIED)]).interruption == DIED
    assert summarise([gpu(50), gpu(unavailable={UTIL: UNSUPPORTED})]).interruption == UNSUPPORTED
    assert summarise([gpu(unavailable={UTIL: UNSUPPORTED})]).interruption is None


def test_the_first_reason_stands_for_all_unless_a_gpu_was_lost():
    assert gravest([None, DIED, UNSUPPORTED]) == DIED
    assert gravest([DIED, LOST, UNSUPPORTED]) == LOST
    assert gravest([None]) is None


def test_doubts_of_one_kind_become_one_with_the_seconds_of_all():
    stuck, silent = Doubt(ReasonCode.STUCK_UTILIZATION, "stuck", [UTIL], 10), Doubt(ReasonCode.RING_SILENT, "silent")
    summary = summarise([gpu(doubts=[stuck, silent]), gpu(doubts=[stuck._replace(seconds=30)])])
    assert summary.doubts == [stuck._replace(seconds=40), silent]


@pytest.mark.parametrize("cards", [("a", "b"), (None, None)])
def test_xids_of_different_cards_add_up(cards):
    first, second = {"31": XidCount(2, 10, 20), "13": XidCount(1, 5, 5)}, {"31": XidCount(3, 15, 40)}
    summary = summarise([gpu(card_uuid=cards[0], xids=first), gpu(), gpu(card_uuid=cards[1], xids=second)])
    assert summary.xids == {"31": XidCount(5, 10, 40), "13": XidCount(1, 5, 5)}


def test_an_xid_that_several_slices_of_a_card_saw_counts_once():
    seen = xids(63, 13), xids(63, 63), xids(63, 31)
    assert summarise([mig_slice(0.25, card_uuid="a", xids=each) for each in seen]).xids == xids(63, 63, 13, 31)


def test_no_xids_is_not_the_same_as_unknown_xids():
    summary = summarise([gpu(xids={}), gpu()])
    assert summary.xids == {}
    assert XIDS not in summary.unavailable


def test_cores_and_cpu_time_add_up_and_host_memory_is_the_fullest_nodes():
    hosts = [Host(4, 100, 50, 10, 64), Host(8, 0, 60, 30, 32), Host(2, 20, 40, 20, 128)]
    assert summarise_hosts(hosts) == Host(14, 120, 60, memory_peak_bytes=30, memory_limit_bytes=32)


def test_a_sum_over_hosts_is_unknown_if_one_of_them_is():
    hosts = [Host(unavailable=UNSUPPORTED), Host(4, 100, 50, 1, 64)]
    assert summarise_hosts(hosts) == Host(None, None, 50, 1, 64)
    assert summarise_hosts([Host(), Host()]) == Host()


def test_a_single_host_is_the_jobs_as_it_is():
    assert summarise_hosts([Host(4, 0, 0, 10)]) == Host(4, 0, 0, 10)


def test_a_job_without_hosts_has_no_host_figures():
    host = summarise_hosts([])
    assert (host._replace(unavailable=None), host.unavailable.code) == (Host(), ReasonCode.NO_DATA)


@pytest.mark.parametrize("counts", [(1, None), (None, 1), (1, 0), (0, 1), (1, 1)])
def test_a_cards_error_counts_once_whichever_of_its_slices_saw_it(counts):
    key = "ecc_double_bit_count"
    slices = [mig_slice(3 / 7, card_uuid="c", numbers={} if count is None else {key: count}) for count in counts]
    assert summarise(slices).numbers[key] == 1
