"""Shapes from real telemetry that the plain rules mistook: starved training, split models, turns and servers."""

import random

import pytest

from slurm_gpustats.findings import findings_for
from slurm_gpustats.findings.idle_now import idle_gpus
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.waits import Wait, WaitReason
from slurm_gpustats.settings.site import FindingSettings
from support.measuring import START, job_from, simulated

SETTINGS = FindingSettings()


def job(*loads, seconds=1800, **info):
    return job_from([simulated(each, seconds, slot=slot) for slot, each in enumerate(loads)], seconds, **info)


def found(run):
    return findings_for(run, SETTINGS, list)


def codes(run):
    return [each.code for each in found(run)]


@pytest.mark.parametrize(
    "loads",
    [[Load(60, 0.3, 1)], [Load(0.2, 4, 1), Load(3.8, 0, 1)], [Load(0.2, 20, 1), Load(14.8, 0, 1)]],
    ids=["steady", "a step every 4 s", "a step every 15 s"],
)
def test_training_at_under_one_percent_is_starved_and_not_idle(loads):
    [finding] = found(job(loads, state="CANCELLED"))
    assert (finding.code, finding.gpu_hours) == ("starved", pytest.approx(0.5, rel=0.02))
    assert idle_gpus(job(loads, ending=None), 600, START + 1800, SETTINGS) == []


def test_a_starved_job_that_stops_is_idle_from_then():
    run = job([Load(1200, 0.5, 1), Load(600, 0, 1)], ending=None)
    assert [round(each.seconds) for each in idle_gpus(run, 500, START + 1800, SETTINGS)] == [600]


@pytest.mark.parametrize(
    "loads",
    [[Load(60, 0.3, 0.01)], [Load(0.5, 20, 60), Load(45, 0, 60)], [Load(200, 1, 1), Load(1600, 0, 1)]],
    ids=["nothing is loaded", "blips far apart", "it soon stopped"],
)
def test_other_traces_of_use_are_not_starved_work(loads):
    assert codes(job(loads)) == ["never_used"]


def test_a_log_of_starved_training_in_means_of_half_a_minute(cli, tmp_path):
    chance = random.Random(1)
    rows = [f"{START + 30 * row},{chance.choice([0, 0.07, 0.13, 0.2, 0.27, 0.4])},1041.0\n" for row in range(60)]
    (tmp_path / "log.csv").write_text("".join(["timestamp,utilization.gpu [%],memory.used [MiB]\n", *rows]))
    [imported] = cli("import", tmp_path / "log.csv", "--json").json["jobs"]
    assert [each["code"] for each in imported["findings"]] == ["starved"]


def test_blips_on_one_of_eight_loaded_cards_are_not_its_work():
    blips, loaded = [Load(300, 0, 60), Load(3, 60, 60)], [Load(1800, 0, 60)]
    [finding] = found(job(blips, *[loaded] * 7))
    assert (finding.code, "left all 8 GPUs idle" in finding.message) == ("never_used", True)
    assert codes(job([Load(1800, 60, 60)], *[loaded] * 7)) == ["unused_gpus"]


@pytest.mark.parametrize("utils", [(16, 17, 17), (20, 20, 20), (16, 17, 18, 20), (39, 60)], ids=str)
def test_a_split_model_takes_turns(utils):
    assert codes(job(*([Load(60, util, 30)] for util in utils))) == ["taking_turns"]


def test_a_split_model_with_high_readings_is_known_by_cards_that_were_loaded_one_by_one():
    def card(startup):
        return [Load(startup, 0, 30), *[Load(0.5, 72, 30), Load(1.5, 16, 30)] * 900]

    assert codes(job(card(60), card(120), card(170))) == ["taking_turns"]
    assert codes(job(card(60), card(61), card(62))) == ["low_utilization"]


def test_cards_that_the_host_shows_to_be_starved_do_not_take_turns():
    run = job(*[[Load(60, 20, 30)]] * 3)
    assert codes(run._replace(waits=[Wait(WaitReason.TOO_FEW_WORKERS, 1.0)])) == ["low_utilization"]


@pytest.mark.parametrize("turn", [15, 50, 120])
@pytest.mark.parametrize("teams", [(1, 1), (4, 4), (6, 2)], ids=str)
def test_groups_in_turns_as_in_reinforcement_learning(turn, teams):
    rest = Load(turn, 0, 60)
    loads = [[Load(turn, 92, 60), rest]] * teams[0] + [[rest, Load(turn, 75, 60)]] * teams[1]
    [finding] = found(job(*loads))
    assert finding.code == "taking_turns" and "while the other" in finding.message
    assert "taking_turns" not in codes(job(*[loads[0]] * sum(teams)))


@pytest.mark.parametrize("name", ["vllm-serve", "llama_server", "ollama"])
def test_a_server_is_told_of_its_requests(name):
    [gaps] = found(job([Load(20, 90, 60), Load(10, 0, 60)], name=name))
    [tail] = found(job([Load(600, 90, 60), Load(1200, 0, 60)], name=name, state="TIMEOUT"))
    assert (gaps.code, tail.code) == ("stalls", "idle_tail")
    assert all("requests" in each.fix and "checkpoint" not in each.fix for each in (gaps, tail))


def test_a_name_that_only_holds_the_letters_is_no_server():
    assert "requests" not in found(job([Load(20, 90, 60), Load(10, 0, 60)], name="observer"))[0].fix


def test_an_idle_notebook_is_told_to_release_its_gpu():
    [finding] = found(job([Load(600, 90, 60), Load(1200, 0, 60)], name="jupyter-notebook", state="TIMEOUT"))
    assert (finding.code, finding.fix.startswith("Release")) == ("idle_tail", True)
