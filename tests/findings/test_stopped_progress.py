"""A job's own counts as a witness to a hang."""

import pytest

from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import hung_gpus
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.progress import NodeProgress
from slurm_gpustats.model.runs import RecordedRun
from slurm_gpustats.settings.site import FindingSettings
from support.judging import HOUR, START, job, traced

WORKED = 2400
STOPPED = NodeProgress("steps", 2400, 9000, 1, WORKED, HOUR, 1, longest_gap=30, awaited=(WORKED, HOUR))
GOES_ON = STOPPED._replace(last=HOUR, awaited=(HOUR, HOUR))
LOW_POWER = dict.fromkeys(("low_power_busy_seconds", "longest_low_power_busy_seconds"), HOUR - WORKED)
LOW_POWER |= {"power_watts": 150, "power_limit_watts": 700}


def counting(counted, state="RUNNING", later_util=100, **figures):
    """A job whose counts are these. Its one GPU read `later_util` for the last 20 minutes."""
    run = job(traced((WORKED, 100), (HOUR - WORKED, later_util), **figures), running=state == "RUNNING", state=state)
    node_runs = [each._replace(progress=counted) for each in run.node_runs]
    return credit(RecordedRun("r", RunSource.HOOK, run.info, node_runs=node_runs, gpus=run.gpus))


def verdict(run):
    hang = next((each for each in findings_for(run, FindingSettings(), list) if each.code == "possible_hang"), None)
    return hang and ("suspected" if hang.suspected else hang.title)


@pytest.mark.parametrize("state", ["RUNNING", "TIMEOUT"])
@pytest.mark.parametrize("figures", [{}, LOW_POWER])
def test_progress_that_stops_while_the_gpu_stays_busy_is_a_hang_for_certain(state, figures):
    run = counting([STOPPED], state, **figures)
    [hang] = [each for each in findings_for(run, FindingSettings(), list) if each.gpu_hours]
    assert (hang.title, hang.suspected, hang.gpu_hours) == ("Hang", False, pytest.approx(1 / 3))
    assert "progress stopped for 20 min" in hang.message
    assert len(hung_gpus(run, 0, START + HOUR, FindingSettings())) == (state == "RUNNING")


@pytest.mark.parametrize(
    "counted",
    [
        [STOPPED._replace(awaited=(WORKED, WORKED))],  # in a phase without counts
        [STOPPED._replace(awaited=(WORKED, WORKED + 700))],  # the program that counted has ended
        [STOPPED._replace(longest_gap=500)],  # it has paused for long before
        [STOPPED._replace(total=2400)],
        [STOPPED._replace(first=WORKED - 30)],  # only two counts
        [STOPPED, GOES_ON._replace(unit="samples")],
        [NodeProgress("steps", total=9000, until=HOUR)],  # it is still starting
    ],
)
def test_what_is_no_hang(counted):
    assert verdict(counting(counted)) is None


def test_nor_is_a_job_that_completed_or_whose_gpu_rests():
    assert (verdict(counting([STOPPED], "COMPLETED")), verdict(counting([STOPPED], later_util=0))) == (None, None)


def test_an_evaluation_that_is_not_marked_is_at_most_a_suspicion():
    assert verdict(counting([STOPPED], later_util=95)) == "suspected"
    assert verdict(counting([STOPPED._replace(total=None)], later_util=95)) is None
    assert not hung_gpus(counting([STOPPED], later_util=95), 0, START + HOUR, FindingSettings())


def test_progress_that_goes_on_clears_a_suspicion():
    assert [verdict(counting(counted, **LOW_POWER)) for counted in ([], [GOES_ON])] == ["suspected", None]
