"""Jobs that change as they run: utilisation that falls, and GPU memory that keeps growing."""

import pytest

from slurm_gpustats.findings import findings_for
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.settings.site import FindingSettings
from support.judging import HOUR, codes, job, traced
from support.measuring import START, job_from, simulated


def test_a_lasting_fall_of_utilisation_is_told_with_its_time():
    gpu = simulated([Load(HOUR, 95, 8), Load(HOUR, 40, 8)], 2 * HOUR, interval=30)
    [found] = findings_for(job_from([gpu], 2 * HOUR), FindingSettings(), list)
    assert (found.code, found.message) == ("utilization_drop", "After 60 min, utilisation fell from 95% to 40%.")


@pytest.mark.parametrize(
    "steps",
    [
        [(HOUR, 40), (HOUR, 95)],
        [(HOUR, 95), (HOUR, 68)],
        [(HOUR, 95), (HOUR, 40), (HOUR, 95)],
        [(900, 95), (900, 40)] * 4,
        [(HOUR, 95), (200, 40)],
    ],
    ids=["a rise", "a small fall", "it recovers", "epochs", "a short evaluation"],
)
def test_other_changes_are_no_fall(steps):
    assert codes(job(traced(*steps))) == []


def holding(sizes, util=90, running=True, **info):
    """A job of two hours, whose memory goes through these GiB at an even pace."""
    gpu = simulated([Load(2 * HOUR / len(sizes), util, size) for size in sizes], 2 * HOUR, interval=30)
    run = job_from([gpu], 2 * HOUR, ending=None if running else "epilog", **info)
    return [each for each in findings_for(run, FindingSettings(), list) if each.code == "memory_growth"]


def test_growing_memory_is_told_with_the_time_at_which_it_will_be_full():
    [found] = holding(range(20, 70))  # 25 GiB an hour, and 11 GiB are left
    assert (found.severity, found.evidence["full_at"]) == ("warning", pytest.approx(START + 2.44 * HOUR, abs=120))
    assert "will be full in about 2" in found.message


def test_an_ended_job_is_told_how_much_longer_it_could_have_run():
    [found] = holding(range(20, 70), running=False)
    assert (found.severity, found.evidence["full_at"]) == ("note", None)
    assert "would have been full after another 2" in found.message


def test_growth_that_began_late_is_found():
    assert holding([20] * 70 + list(range(20, 50)))


def test_memory_that_outlasts_the_time_limit_is_no_warning():
    assert [each.severity for each in holding(range(20, 70), time_limit_seconds=2 * HOUR + 600)] == ["note"]


@pytest.mark.parametrize(
    ("sizes", "util"),
    [([20, 69], 90), ([*range(20, 70), *[69] * 25], 90), ([*range(20, 70, 5)] * 5, 90), (range(20, 70), 3)],
    ids=["one step", "it levelled off", "a sawtooth", "a model is loading"],
)
def test_other_curves_of_memory_are_no_growth(sizes, util):
    assert holding(sizes, util) == []
