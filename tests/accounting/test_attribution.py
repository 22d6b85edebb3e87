"""What is credited to a job that holds a part of a card, or that worked on another GPU than its own."""

import pytest
from pytest import approx

from slurm_gpustats.model.enums import GpuMode, ReasonCode
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import ENERGY, IDLE, MEMORY, MEMORY_TOTAL, POWER, PROCESS_MEMORY, UTIL
from slurm_gpustats.model.node_record import DaySums
from slurm_gpustats.model.runs import Usage
from support.records import HOUR, UNSUPPORTED, credited, gauge, gpu, mig_slice, node_run, shard

PEAK = "memory_peak_percent"
WAITING = {"low_power_busy_seconds", "longest_low_power_busy_seconds", "low_power_busy_now_seconds"}
USE = {"short_gap_count", "short_gap_seconds", "quiet_seconds", "memory_working_peak_bytes"}
NUMBERS = dict.fromkeys((ENERGY, "power_limit_watts", *WAITING, *USE), 5)


def figures_of(device, **more):
    return credited([device], **more).gpus[0].figures


def codes(figures):
    return {key: reason.code for key, reason in figures.unavailable.items()}


def test_a_whole_card_is_credited_with_all_that_was_measured():
    card = gpu(50, numbers=NUMBERS, idle=Idle(tail=60))
    assert credited([card], alloc_tres="gres/gpu=1").gpus == [card]


@pytest.mark.parametrize(
    ("device", "withheld"),
    [
        (mig_slice(0.5, 50, numbers=NUMBERS, idle=Idle()), {ENERGY, *WAITING}),
        (gpu(50, mode=GpuMode.VGPU, numbers=NUMBERS, idle=Idle()), WAITING),
        (shard(50, numbers=NUMBERS, idle=Idle()), {ENERGY, IDLE, MEMORY, PEAK, *WAITING, *USE}),
    ],
    ids=["slice", "vgpu", "shard"],
)
def test_a_part_of_a_card_is_not_credited_with_what_describes_the_whole(device, withheld):
    figures = figures_of(device)
    assert codes(figures) == dict.fromkeys(withheld, ReasonCode.SHARED_CARD)
    assert set(figures.numbers) == set(NUMBERS) - withheld
    assert (figures.idle is None) == (IDLE in withheld)


def test_a_figure_that_was_never_known_keeps_its_own_reason():
    assert figures_of(shard(50, unavailable={ENERGY: UNSUPPORTED})).unavailable[ENERGY] == UNSUPPORTED


def test_a_shared_cards_utilisation_is_shown_but_credited_to_no_job():
    run = credited([shard(80, gauges={POWER: gauge(300)}, idle=Idle(tail=600))])
    assert (run.gpus[0].figures.mean(UTIL), run.gpus[0].figures.mean(POWER)) == (80, 300)
    assert (run.summary.mean(UTIL), run.summary.mean(POWER)) == (None, None)
    assert run.usage == Usage(allocated=900)


@pytest.mark.parametrize(("tres", "seconds"), [(None, 900), ("gres/shard=3", 2700), ("gres/mps=2", 1800)])
def test_a_shard_job_holds_its_share_of_the_shards_and_one_until_slurm_says(tres, seconds):
    assert credited([shard(50)], alloc_tres=tres).usage.allocated == seconds


def test_a_jobs_shards_are_divided_among_its_cards():
    run = credited([shard(50, shared=None), shard(50, shared=None, node="n2")], alloc_tres="gres/shard=6")
    assert [(each.shared, each.shards_held) for each in run.gpus] == [(True, 3), (True, 3)]
    assert run.usage.allocated == 1.5 * HOUR


def test_a_card_with_shards_is_the_jobs_own_where_slurm_allocated_it_whole():
    run = credited([shard(50, shared=None, numbers={ENERGY: 9})], alloc_tres="gres/gpu=1")
    assert run.gpus[0].shared is False
    assert (run.usage, run.summary.numbers[ENERGY]) == (Usage(allocated=3600, measured=3600, busy=1800), 9)


def test_a_compute_instance_is_a_shard_of_the_size_of_its_slices():
    run = credited([mig_slice(1 / 7, 50, shares_instance=True)], 700, alloc_tres="gres/gpu=1")
    assert run.gpus[0].shared
    assert run.usage == approx(Usage(allocated=100))


def test_memory_on_a_shared_card_is_that_of_the_jobs_processes():
    own = gauge(10, max=20)
    numbers = {MEMORY_TOTAL: 80, PEAK: 90}
    figures = figures_of(shard(50, gauges={MEMORY: gauge(60, max=72), PROCESS_MEMORY: own}, numbers=numbers))
    assert (figures.gauges[MEMORY], figures.numbers) == (own, {MEMORY_TOTAL: 80, PEAK: 25})
    assert set(figures.unavailable) == {ENERGY, IDLE, *WAITING, *USE}


def test_memory_on_a_shared_card_is_unknown_where_the_processes_are():
    card = shard(50, gauges={MEMORY: gauge(60)}, numbers={PEAK: 90}, unavailable={PROCESS_MEMORY: UNSUPPORTED})
    figures = figures_of(card)
    assert (figures.mean(MEMORY), figures.numbers) == (None, {})
    assert figures.unavailable[MEMORY] == figures.unavailable[PEAK] == UNSUPPORTED


@pytest.mark.parametrize(
    "part",
    [shard(80, empty_seconds=2400), mig_slice(0.25, empty_seconds=2400, unavailable={IDLE: UNSUPPORTED})],
    ids=["shard", "slice"],
)
def test_a_part_of_a_card_that_never_had_a_process_was_idle_while_it_was_watched(part):
    run = credited([part])
    assert run.summary.idle == Idle(unused=2400)
    assert run.usage == Usage(allocated=900, measured=600, idle=600, idle_known=600)
    assert IDLE not in run.gpus[0].figures.unavailable
    assert ENERGY in run.gpus[0].figures.unavailable


def test_an_empty_process_list_does_not_make_a_whole_card_idle():
    assert figures_of(gpu(empty_seconds=HOUR)).idle is None


def test_a_slices_own_utilisation_outweighs_an_empty_process_list():
    assert figures_of(mig_slice(0.5, 50, idle=Idle(tail=60), empty_seconds=HOUR)).idle == Idle(tail=60)


def test_an_empty_gpu_is_unmeasured_where_the_job_worked_on_another():
    sums = {"histogram": {"0": HOUR}, "days": {"2026-01-01": DaySums(HOUR, 0, HOUR)}, "empty_seconds": HOUR}
    empty = gpu(0, idle=Idle(unused=HOUR), numbers=NUMBERS, **sums)
    run = credited([empty], node_runs=[node_run(stray_gpus=["GPU-other"])])
    after = run.gpus[0]
    assert run.usage == Usage(allocated=HOUR)
    assert codes(after.figures) == dict.fromkeys((UTIL, IDLE, *WAITING, *USE), ReasonCode.WRONG_GPU)
    assert (after.histogram, after.days, after.empty_seconds) == ({}, {}, 0)


def test_a_stray_process_casts_no_doubt_on_gpus_in_use_nor_on_other_nodes():
    gpus = [gpu(50, numbers={"process_count": 1}), gpu(0, node="n2", idle=Idle(unused=HOUR))]
    assert credited(gpus, node_runs=[node_run(stray_gpus=["GPU-other"]), node_run("n2")]).gpus == gpus
