"""Steps and phases in a job's report, a step's own report, the list, JSON and plots."""

import csv
import io
import re
from functools import cache

import pytest
from pytest import approx

from slurm_gpustats.gpu.simulated import Load
from slurm_gpustats.model.job_info import SlurmStep
from slurm_gpustats.model.segments import TOO_MANY_MARKS
from support.measuring import START, accounted, node_record, segmented_record, step

HOSTILE = "=1+1|\x1b[2J<b>"


@cache
def pipeline():
    loads = [[Load(300), Load(600, 92, 60), last] for last in (Load(300, 70, 10), Load(300))]
    steps = [step(0, 300, [], "prepare"), step(300, 900, [0, 1], "fit"), step(900, 1200, [0], "evaluate")]
    return segmented_record(loads, 1200, steps, [(300, "a"), (500, "b"), (700, "a"), (900, "c")], name="train")


@pytest.fixture
def sgpu(cli):
    """Job 7 has three steps that its node recorded, and a fourth that only Slurm knows."""
    cli.store.deliver(pipeline())
    slurms = [SlurmStep("batch"), SlurmStep("1", "fit", "FAILED"), SlurmStep("3", HOSTILE, None, START, START + 1)]
    cli.store.sync(accounted(seconds=1200, gpus=2, steps=slurms))
    return cli


def rows(text, first):
    """The cells of the lines that start with this."""
    return [re.split(r" {2,}", line) for line in text.splitlines() if re.match(first, line)]


def prose(result):
    return " ".join(result.out.split())


def test_the_report_has_a_table_of_steps_and_one_of_phases(sgpu):
    out = sgpu(7).out
    assert [row[2:] for row in rows(out, r"7\.\w+  ")] == [
        ["n/a", "n/a", "0%", "0 MiB", "0.25", "100%"],
        ["0", "5 min", "n/a", "n/a", "0", "n/a"],
        ["2", "10 min", "92%", "60.0 GiB", "0.33", "0%", "FAILED"],
        ["1", "5 min", "70%", "10.0 GiB", "0.08", "0%"],
        ["n/a", "1 s", "n/a", "n/a", "n/a", "n/a"],
    ]
    assert [row[:5] for row in rows(out, "[abc]  ")] == [
        ["a", "2", "2", "7 min", "92%"],
        ["b", "1", "2", "3 min", "92%"],
        ["c", "1", "2", "5 min", "35%"],
    ]
    assert "The 5 min before the first mark are in no phase." in out and "no node recorded it" in out
    assert "\x1b" not in out and max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(("start", "has_table"), [(4, False), (100, True)])
def test_a_lone_srun_has_a_table_only_if_the_script_took_its_time(cli, start, has_table):
    cli.store.deliver(segmented_record([[Load(600, 90, 8)]], 600, [step(start, 599, [0])]))
    assert ("7.batch" in cli(7).out) == has_table
    assert cli("7.0").out.startswith("Step 7.0  python")


def test_overlapped_steps_are_marked(cli):
    cli.store.deliver(segmented_record([[Load(300, 90, 8)]], 300, [step(0, 300, [0]), step(100, 200, [0])]))
    assert [row[-1] for row in rows(cli(7).out, r"7\.\d")] == ["overlapped"] * 2
    assert "Overlapped steps shared a card" in cli(7).out
    assert "unknown: another step was on the card" in cli("7.1").out and "90%" not in cli("7.1").out
    assert [line.split()[-1] for line in cli(7, "--steps", "-n").out.splitlines()] == ["n/a", "no", "yes", "yes"]


def test_very_many_steps_and_phases(cli):
    steps = [step(2 * each, 2 * each + 2, [0], "fit" if each % 2 else "test") for each in range(150)]
    record = segmented_record(
        [[Load(300, 90, 8)]], 300, steps, [(each, f"p{each}") for each in range(70)], name="train"
    )
    flooded = [each._replace(label=TOO_MANY_MARKS) if each.label == "p0" else each for each in record.gpus[0].phases]
    cli.store.deliver(record._replace(gpus=[record.gpus[0]._replace(phases=flooded)]))
    report = cli(7)
    assert len(rows(report.out, r"7\.\S+  ")) == 8 and len(rows(cli(7, "-v").out, r"7\.\S+  ")) == 103
    for words in ("`sgpu 7 --steps` lists all", "7.100-148 test", "×25", "limit of 64 names", "limit of 20 a second"):
        assert words in prose(report)
    assert len(cli(7, "--steps", "-nP").out.splitlines()) == 104
    for asked, shown in (("7.100-148", ["100-148"]), ("7.149", ["101-149"]), ("7.120", ["100-148", "101-149"])):
        assert re.findall(r"(?m)^Steps 7\.(\S+)", cli(asked).out) == shown
    assert "step 120 has no figures of its own" in cli("7.120").out


@pytest.mark.parametrize("arguments", ["7.1", "7.01", "-j 7.1", "7.1 -v", "7.1 --plot"])
def test_a_steps_own_report(sgpu, arguments):
    out = sgpu(*arguments.split()).out
    assert out.startswith("Step 7.1  fit  FAILED\npart of job 7 (train)\n2026-09-21 14:18:20 to 14:28:20 (10 min)\n")
    assert "92% of the time a kernel ran" in out and "slow_start" not in out


def test_a_steps_report_has_the_findings_that_name_it(sgpu):
    assert "spare_gpus" in sgpu("7.2").out and "1 × Simulated A100 on n1, of the job's 2" in sgpu("7.2").out
    assert "slow_start" in sgpu("7.0").out and "spare_gpus" not in sgpu("7.0").out
    assert re.findall(r"(?m)^(?:Job|Step) 7\S*", sgpu("7.batch,7").out) == ["Step 7.batch", "Job 7"]


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ("7.0", "This step had no GPU"),
        ("7.3", "no node recorded this step"),
        ("7.9", "Job 7 has no step 9. Its steps are 7.batch, 7.0, 7.1, 7.2, 7.3."),
        ("7.extern", "outside any srun step is in 7.batch"),
        ("8.0", "No figures were kept for the steps of job 8"),
    ],
)
def test_a_step_without_figures_says_so(sgpu, asked, answer):
    sgpu.store.deliver(node_record(8))
    result = sgpu(asked)
    assert answer in prose(result) and "GPU utilisation" not in result.out and "\x1b" not in result.out


def test_an_unknown_jobs_step_keeps_its_exit_status(sgpu):
    assert "job 9 was not found" in sgpu("9.1", status=1).err
    assert "job 9 was not found" in sgpu("-j", "9.1", status=0).err


def test_the_steps_of_an_arrays_tasks_and_of_a_component(cli):
    parts = {20 + task: {"array_job_id": 20, "array_task_id": task} for task in range(5)}
    for job_id, info in (parts | {31: {"het_job_id": 30, "het_offset": 1}}).items():
        load = [Load(60, job_id, 8), Load(60)]
        cli.store.deliver(segmented_record([load], 120, [step(0, 60, [0])], job_id=job_id))
        cli.store.sync(accounted(job_id, seconds=120, **info))
    assert re.match(r"(?s)Step 20_3\.0 .* 23% of the time", cli("20_3.0").out)
    assert re.match(r"(?s)Step 30\+1\.0 .* 31% of the time", cli("30+1.0").out)
    assert [(row[0], row[4]) for row in rows(cli("20.0").out, "20_")] == [(f"20_{n}.0", f"2{n}%") for n in range(5)]
    assert len(cli("20.0,20.batch", "--json").json["groups"]) == 1


def test_json(sgpu):
    document = sgpu(7, "--json").json
    [job] = document["jobs"]
    _, prepare, fit, evaluate, unrecorded = job["steps"]
    assert {"id": "7.1", "name": "fit", "state": "FAILED", "overlapped": False, "count": 1}.items() <= fit.items()
    assert (fit["start"], fit["end"]) == ("2026-09-21T14:18:20+00:00", "2026-09-21T14:28:20+00:00")
    assert all(each["summary"].keys() == job["summary"].keys() for each in job["steps"] + job["phases"])
    assert sum(each["gpu_hours"] or 0 for each in job["steps"]) == approx(job["gpu_hours"])
    assert [(each["gpu_count"], each["gpu_hours"]) for each in (prepare, unrecorded)] == [(0, 0), (None, None)]
    [gpu] = evaluate["gpus"]
    assert (gpu["uuid"], gpu["seconds"], gpu["gpu_util_percent"]["mean"]) == ("GPU-n1-0", 300, approx(70, abs=0.5))
    assert gpu.keys() - job["gpus"][0].keys() == {"seconds"} and "processes" not in gpu
    assert [(each["name"], each["count"], each["elapsed_seconds"], "id" in each) for each in job["phases"]] == [
        ("a", 2, 400, False),
        ("b", 1, 200, False),
        ("c", 1, 300, False),
    ]
    assert sgpu("7.1", "--json").json == sgpu("7.9", "--json").json == document
    assert "no step 7.9 is known" in sgpu("7.9", "--json").err
    assert sgpu("-j7", "--steps", "--json").json["jobs"][0]["steps"] == job["steps"]


def test_the_list_with_steps(sgpu):
    assert sgpu("-j7", "--steps", "-nP", "-o", "JobID,JobName,Elapsed,GPUs,MemMax,Count").out.splitlines() == [
        f"7|train|1200|2|{60 * 2**30}|",
        "7.batch|batch|0|2|0|1",
        "7.0|prepare|300|0||1",
        f"7.1|fit|600|2|{60 * 2**30}|1",
        f"7.2|evaluate|300|1|{10 * 2**30}|1",
        r"7.3|=1+1\x7c\x1b[2J<b>|1|||1",
    ]
    *_, last = csv.DictReader(io.StringIO(sgpu(7, "--steps", "--csv", "-o", "all").out))
    assert (last["name"][:2], last["gpu_hours"], last["coverage"], last["alloc_tres"]) == ("'=", "", "", "")
    assert sgpu("-j7.2,7.0", "--steps", "-nP", "-oJobID").out.split() == ["7.0", "7.2"]
    assert sgpu("-j7", "--steps", "-P").out.splitlines()[0].endswith("|MemMax|Idle|Count|Overlapped")
    assert "-T cannot cut steps" in sgpu("--steps", "-T", status=2).err


def test_a_steps_finding_is_the_first_that_names_it(sgpu):
    codes = sgpu(7, "--steps", "-nP", "-oFinding").out.splitlines()
    assert codes == ["slow_start", "none", "slow_start", "none", "spare_gpus", ""]
    assert sgpu(7, "--steps", "--timeline", "--csv").out == sgpu(7, "--timeline", "--csv").out


def test_without_the_flag_a_list_has_whole_jobs_and_says_so(sgpu):
    for form in (["-P"], ["--csv"], ["--json"]):
        result = sgpu("-j7.1", *form)
        assert result.out == sgpu("-j7", *form).out and "whole jobs" in result.err
    assert "steps" not in sgpu("-j7", "--json").json["jobs"][0]


def test_a_steps_csv_is_its_own(sgpu):
    [row] = csv.DictReader(io.StringIO(sgpu("7.1", "--csv").out))
    assert (row["id"], float(row["gpu_util_percent.mean"])) == ("7.1", approx(92, abs=0.5))
    assert [row["id"] for row in csv.DictReader(io.StringIO(sgpu("7.2", "--csv", "-v").out))] == ["7.2"]


def test_the_plot_names_the_boundaries(sgpu):
    lines = sgpu(7, "--plot").out.splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith("     steps"))
    assert [line[12:] for line in lines[at : at + 3]] == [
        f"│{'prepare':─<16}│{'fit':─<33}│{'evaluate':─<15}│",
        f"{'':17}│{'a ×2':.<33}│{'c':─<15}│",
        f"{'':28}│{'b':─<11}│",
    ]


def test_a_running_step(cli):
    cli.store.deliver(segmented_record([[Load(300, 80, 8)]], 300, [step(100, 999, [0], "fit")], ending=None))
    assert re.match(r"(?s)Step 7\.0  \w+  RUNNING\n.*since 2026.* 80% of the time", cli("7.0").out)
    assert cli(7, "--json").json["jobs"][0]["steps"][1]["end"] is None
    assert "has no step 1 so far" in cli("7.1").out
