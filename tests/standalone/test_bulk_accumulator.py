"""Many rows at a time give what the sampler's accumulator gives for one at a time."""

import math
import random
from itertools import pairwise

import numpy as np
import pytest

from slurm_gpustats.model.enums import ReadingSource
from slurm_gpustats.model.metrics import DECODER, ENERGY, MEMORY, METRICS, POWER, POWER_LIMIT, TEMPERATURE, UTIL
from slurm_gpustats.model.node_record import Gpu
from slurm_gpustats.model.readings import Fact, Missing, Span, Total
from slurm_gpustats.standalone.bulk_accumulator import BLANK, NOT_IN_LOG, BulkAccumulator
from slurm_gpustats.stats.accumulator import Accumulator
from slurm_gpustats.stats.timeline import decode_timeline
from support.measuring import SETTINGS

MIDNIGHT = 1_790_035_200
# In the order in which the sampler's accumulator needs them.
CHOICES = {
    DECODER: [0, 0, 0, 40],
    UTIL: [0, 0, 0, 0.4, 3, 50.5, 95, 100, 103],
    POWER_LIMIT: [400, 300, 0],
    TEMPERATURE: [30, 61, 999],
    "throttle_power_percent": [0, 100],
    "ecc_double_bit_count": [0, 0, 1, 5, 2**32 - 1],
    ENERGY: [0, 0, 90, 250, -400, 1e7],
    POWER: [55.5, 70, 300, 410, 9000],
    MEMORY: [0, 2**20, 2**33, 2**35],
}


def random_log(chance):
    count, period = chance.choice([1, 5, 60, 400]), chance.choice([0.07, 0.5, 1, 1, 7, 45, 40_000])
    start, end, now = [], [], chance.choice([0, 0.3])
    for _ in range(count if period < 100 else 8):
        start.append(now)
        end.append(now := now + period * chance.choice([1, 1, chance.uniform(0.5, 2)]))
        now += chance.choice([0.2, 30]) if chance.random() < 0.03 else 0
    columns = {}
    for key in (key for key in CHOICES if chance.random() < (0.9 if key == UTIL else 0.6)):
        values, change = [], chance.choice([0.02, 0.2, 1])
        for _ in start:
            values.append(values[-1] if values and chance.random() > change else chance.choice(CHOICES[key]))
        values = np.cumsum(values) + 1e4 if key == ENERGY else values
        columns[key] = np.array([math.nan if chance.random() < 0.04 else value for value in values], float)
    return np.array(start, float), np.array(end, float), columns


def reading(key, start, end, value, source):
    if math.isnan(value):
        return Missing(key, BLANK)
    others = {"fact": Fact(key, value), "counter": Total(key, value)}
    return others.get(METRICS[key].kind, Span(key, start, end, value, source))


def flat(value, path=""):
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {name: each for key, inner in value.items() for name, each in flat(inner, f"{path}.{key}").items()}


def differ(ours, theirs):
    is_number = isinstance(ours, float | int) and isinstance(theirs, float | int)
    return not math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=2e-3) if is_number else ours != theirs


@pytest.mark.parametrize("seeds", [range(50), range(50, 100)], ids=str)
def test_the_same_figures_however_the_rows_are_divided(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        start, end, columns = random_log(chance)
        origin, source = (
            MIDNIGHT - chance.uniform(0, end[-1] * 2),
            chance.choice([ReadingSource.LOG, ReadingSource.DCGM]),
        )
        single, bulk = Accumulator(origin, SETTINGS, NOT_IN_LOG), BulkAccumulator(origin, SETTINGS)
        for row, (since, until) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
            single.add([reading(key, since, until, float(columns[key][row]), source) for key in columns], until, 0)
        for first, last in pairwise(sorted({0, len(start), *chance.choices(range(len(start)), k=3)})):
            bulk.add_rows(start[first:last], end[first:last], {k: v[first:last] for k, v in columns.items()}, source)

        wanted, got = single.result(Gpu("n", "0")), bulk.close(Gpu("n", "0"))
        ours, theirs = (flat(gpu._replace(timeline=None, zeros=None)) for gpu in (got, wanted))
        assert {key: (ours[key], theirs[key]) for key in ours | theirs if differ(ours[key], theirs[key])} == {}, seed
        assert (got.timeline is None) == (wanted.timeline is None)
        if wanted.timeline:
            assert_same_timeline(decode_timeline(got.timeline), decode_timeline(wanted.timeline))


def assert_same_timeline(got, wanted):
    assert (got.start, got.width, got.series.keys()) == (wanted.start, wanted.width, wanted.series.keys())
    for key, (scale, rows) in wanted.series.items():
        assert got.series[key][0] == pytest.approx(scale)
        steps = [np.frombuffer(b"".join(each), np.uint8).astype(int) for each in (got.series[key][1], rows)]
        assert abs(steps[0] - steps[1]).max() <= 1  # the sums are kept in single precision
