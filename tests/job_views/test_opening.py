"""A report as a newcomer reads it: its first sentence, and the words that its findings lead with."""

import re

import pytest

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.catalogue import DEFINITIONS
from slurm_gpustats.findings.run_group import judge_group
from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.job_views.opening import group_opening, job_opening
from slurm_gpustats.job_views.text.job_report import finding_lines
from slurm_gpustats.model.enums import RunSource
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.model.waits import WaitSums
from slurm_gpustats.render.terminal import Terminal
from slurm_gpustats.settings.site import FindingSettings
from support.judging import gpu, job, unmeasured
from support.measuring import START, accounted, node_record

RULES = FindingSettings()


def opening(text):
    return " ".join(text.split("\n\n")[1].split())


def test_it_opens_with_the_reports_own_lost_hours_and_the_main_cause(cli):
    cli.store.deliver(node_record(seconds=3600, loads=([Load(900), Load(2700, 90, 8)], 0)))
    sentence = "This job lost 1.2 of its 2.0 GPU-hours (62%); main cause: some GPUs were never used."
    [row] = cli("report", "users", "-S2026-09-21", "--json").json["rows"]
    text, page = cli(7).out, cli(7, "--html", "-").out
    assert (opening(text), row["lost_gpu_hours"]) == (sentence, pytest.approx(1.25))
    assert f'<p class="opening">{sentence}</p>' in page and "<b>Slow start</b> (0.25 GPU-hours)" in page
    assert "\nSlow start (0.25 GPU-hours): " in text and "explain slow_start`" in text
    assert "1.2 GPU-hours: 1.0 never used, 0.25 at start-up (62% of the measured time)" in " ".join(text.split())


@pytest.mark.parametrize(
    ("run", "sentence"),
    [
        (job(gpu(90)), "This job lost none of its 1.0 GPU-hours."),
        (job(gpu(90, 60)), "This job lost none of its 60 GPU-seconds."),
        (job(gpu(90), running=True), "This job has lost none of its 1.0 GPU-hours so far."),
        (job(gpu(90), unmeasured()), "This job lost none of its 1.0 measured GPU-hours."),
        (job(unmeasured()), "This job held 1.0 GPU-hours, of which the share lost is not known."),
        (job(gpu(90), state="TIMEOUT"), "This job ran out of time; until then it lost none of its 1.0 GPU-hours."),
    ],
)
def test_the_sentence_claims_only_what_was_measured(run, sentence):
    assert job_opening(run, [], RULES) == sentence


def test_a_suspicion_is_never_shown_as_lost_hours():
    title = DEFINITIONS["possible_hang"].title
    found = [Finding("possible_hang", "warning", 0.9, message="Low power.", title=title, suspected=True)]
    said = job_opening(job(gpu(90)), found, RULES)
    assert said == f"This job may have lost 0.90 of its 1.0 GPU-hours, but that is only a suspicion ({title.lower()})."
    shown = finding_lines(found, None, Terminal(width=120), False)[1]
    assert shown == f"Suspected: {title.lower()} (0.90 GPU-hours, not counted as lost): Low power."


def test_a_task_that_failed_with_its_memory_full_is_the_first_thing_said(cli):
    for task in range(12):
        load = [Load(300), Load(600, 90, 79 if task == 5 else 40)]
        cli.store.deliver(node_record(10 + task, seconds=900, loads=(load,)))
        state = "FAILED" if task == 5 else "COMPLETED"
        cli.store.sync(accounted(10 + task, START, 900, state=state, array_job_id=10, array_task_id=task))
    first = "Task 10_5 failed with its GPU's memory nearly full (79.0 GiB of 80.0 GiB); the array lost 1.0 of its 3.0"
    assert opening(cli(10).out).startswith(first)
    assert re.search(r'class="opening">Task 10_5 failed', cli(10, "--html", "-").out)
    [group] = cli(10, "--json").json["groups"]
    assert [each["code"] for each in group["findings"]] == ["near_memory_limit", "slow_start"]


def test_a_run_that_completed_was_not_cut_short_by_its_requeue():
    ended = job(gpu(90))
    runs = [ended, Run("next", RunSource.SLURM, ended.info._replace(state="PENDING", submit=ended.end + 60))]
    group = judge_group("1", "requeued", runs, RULES, list)
    assert (group.findings, group.restart_gpu_hours) == ([], 0)
    assert group_opening(group, RULES).startswith("This job completed and is queued to run again; it has lost none")


@pytest.mark.parametrize(
    ("startup", "waited", "sentence"),
    [
        (10, 38, "lost 10 of its 40 GPU-seconds (25%), or 38 with the waits too brief for a finding; main reason: "),
        (36, 38, "lost 36 of its 40 GPU-seconds (90%); main reason: storage."),
        (0, 38, "lost none of its 40 GPU-seconds, or 38 with the waits too brief for a finding; main reason: storage."),
        (10, 5, "lost 10 of its 40 GPU-seconds (25%), with no one cause to point to."),
    ],
)
def test_a_short_trial_opens_with_the_reason_that_the_host_showed(startup, waited, sentence):
    run = job(gpu(5, 40, startup=startup, waits={"storage": WaitSums(waited)}))
    assert job_opening(run, [], RULES).startswith(f"This job {sentence}")


def test_a_report_judges_its_run_once(cli, monkeypatch):
    cli.store.deliver(node_record(seconds=3600, loads=([Load(900), Load(2700, 90, 8)],)))
    cases, make = [], Case.__init__
    monkeypatch.setattr(Case, "__init__", lambda *arguments: cases.append(make(*arguments)))
    assert ("lost 0.25 of" in cli(7).out, len(cases)) == (True, 1)
