"""Spells at exactly zero, as the real sampler finds them on the simulated driver."""

import pytest

from slurm_gpustats.accounting.spells import spells_of
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.stats.zeros import ZeroTracker
from support.gpus import FOREVER, a100, fault, h100, with_slices
from support.measuring import job_from


def idle(bench, devices, **more):
    run = bench.job(devices, 600, **more)
    return [(spell.start - run.start, spell.end - run.start, spell.is_open) for spell in spells_of(run).spells]


def between(*spells):
    return [(pytest.approx(start, abs=11), pytest.approx(end, abs=11), is_open) for start, end, is_open in spells]


@pytest.mark.parametrize("series", ["util", "encoder", "decoder"])
def test_one_percent_ends_a_spell(bench, series):
    card = a100("GPU-a", **{series: [(200, 0), (10, 1), (FOREVER, 0)]})
    assert idle(bench, [card]) == between((0, 200, False), (210, 600, True))


@pytest.mark.parametrize("function", ["*", "DecoderUtilization"])
def test_time_that_was_not_read_ends_a_spell(bench, function):
    assert idle(bench, [a100("GPU-a")], faults=[fault(function, 999, start=200, until=300)]) == between(
        (0, 200, False), (300, 600, True)
    )


def test_a_spell_does_not_go_on_once_a_card_is_lost(bench):
    assert all(end < 210 for _, end, _ in idle(bench, [a100("GPU-a")], faults=[fault("*", 15, start=200)]))


def test_a_slice_needs_its_utilisation_and_its_decoder(bench):
    quiet = {"gpm1": 0, "gpm2": 0}
    assert idle(bench, [with_slices(h100("GPU-a"), ("MIG-a", 1, 10, quiet | {"gpm31": 0}))]) == between((0, 600, True))
    assert idle(bench, [with_slices(h100("GPU-a"), ("MIG-a", 1, 10, quiet | {"gpm31": 50}))]) == []
    assert idle(bench, [with_slices(a100("GPU-a"), ("MIG-a", 1, 10, {}))]) == []


def test_a_shared_card_has_no_spells(bench):
    [gpu] = bench.record([a100("GPU-a")], 600)
    assert spells_of(job_from([gpu._replace(shards=4)], 600, alloc_tres="gres/shard=1")).spells == []


def test_of_many_spells_the_first_long_one_and_the_longest_are_kept():
    tracker, now = ZeroTracker(), 0
    for length in [100, *range(50, 90), *range(101, 106), *[95] * 1000]:
        tracker.add(UTIL, now, now + length, 0)
        tracker.add(UTIL, now + length, now := now + length + 1, 50)
    zeros = tracker.result()
    assert [end - start for start, end, _ in zeros.spells] == [*range(100, 106), *[95] * 10]
    assert (zeros.unsure_seconds, zeros.is_open) == (95, False)
