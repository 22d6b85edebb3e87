from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.metrics import UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.readings import Span
from slurm_gpustats.stats.accumulator import Accumulator
from support.measuring import SETTINGS, START


def figures_of(steps):
    """A step without a value is not measured."""
    accumulator, at = Accumulator(START, SETTINGS), 0
    for seconds, value in steps:
        if value is not None:
            accumulator.add([Span(UTIL, at, at + seconds, value, "ring")], at + seconds, 1)
        at += seconds
    return accumulator.result(Gpu("n1", "0")).figures


def by_the_definition(steps):
    """Second by second, with the whole job in hand."""
    busy = [value >= 2 for seconds, value in steps for _ in range(seconds)]
    bursts = []
    for second in (second for second, in_use in enumerate(busy) if in_use):
        if bursts and second - bursts[-1][-1] - 1 < 10:
            bursts[-1].append(second)
        else:
            bursts.append([second])
    if not bursts:
        return Idle(unused=len(busy))
    work = [
        burst
        for index, burst in enumerate(bursts)
        if sum(map(len, bursts[: index + 1])) >= 10 and sum(map(len, bursts[index:])) >= 10
    ] or bursts
    first, last = work[0][0], work[-1][-1]
    gaps = [len(list(group)) for in_use, group in groupby(busy[first:last]) if not in_use]
    return Idle(0, busy[:first].count(False), sum(gap for gap in gaps if gap >= 60), busy[last:].count(False))


@given(st.lists(st.tuples(st.integers(1, 12) | st.integers(55, 70), st.sampled_from([0, 1, 2, 90])), min_size=1))
def test_the_running_tracker_agrees_with_the_definition(steps):
    assert figures_of(steps).idle == pytest.approx(by_the_definition(steps))


@pytest.mark.parametrize(
    ("steps", "idle"),
    [
        ([(100, 1)], Idle(unused=100)),
        ([(30, 0), (50, 90), (60, 0), (50, 90), (20, 0)], Idle(0, 30, 60, 20)),
        ([(50, 90), (59, 0), (50, 90)], Idle()),
        ([(9, 0), (1, 50), (89, 0), (100, 90), (70, 0), (2, 9), (30, 0)], Idle(0, 98, 0, 100)),
        ([(20, 0), (3, 90), (40, 0)], Idle(0, 20, 0, 40)),
        ([(50, 90), (500, None), (50, 90), (300, None), (10, 0)], Idle(tail=10)),
    ],
    ids=["unused", "each phase", "short gap", "blips", "nothing but a blip", "unmeasured time"],
)
def test_phases(steps, idle):
    assert figures_of(steps).idle == pytest.approx(idle)


def test_short_gaps_are_counted_apart():
    numbers = figures_of([(35, 80), (3, 0)] * 10 + [(35, 80)]).numbers
    assert (numbers["short_gap_count"], numbers["short_gap_seconds"]) == (10, 30)


def test_idleness_goes_by_the_mean_of_a_whole_second():
    assert figures_of([(0.25, 0), (0.25, 40)] * 400).idle.total == 0
    assert figures_of([(0.75, 0), (0.25, 4)] * 200).idle.unused == 200
