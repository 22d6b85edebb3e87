"""sacct's habits."""

import os
import subprocess
import time

import pytest

from slurm_gpustats import __version__
from slurm_gpustats.job_views.fields.table import all_fields
from support.measuring import START, accounted, node_record
from support.store import Store

DAY = 86400


@pytest.fixture
def ids(cli):
    jobs = {
        1: {"user": "x", "uid": 11, "account": "a", "name": "a-very-long-name"},
        2: {"user": "y", "uid": 12, "account": "b", "partition": "q", "state": "FAILED", "qos": "high"},
        3: {"array_job_id": 3, "array_task_id": 10},
        4: {"array_job_id": 3, "array_task_id": 9},
        5: {"het_job_id": 5, "het_offset": 0},
        6: {"het_job_id": 5, "het_offset": 1, "cluster": "other"},
    }
    for job_id, info in jobs.items():
        hook_knows = {key: info[key] for key in ("uid", "cluster") if key in info}
        cli.store.deliver(node_record(job_id, f"n{job_id}", START + job_id * DAY, loads=(10 * job_id,), **hook_knows))
        cli.store.sync(accounted(job_id, START + job_id * DAY, node_list=f"n{job_id}", **info))
    return lambda arguments: " ".join(cli("-a", "-S2026-01-01", *arguments.split(), "-nP", "-oJobID").out.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "1 2 3_9 3_10 5+0 5+1"),
        ("-A b", "2"),
        ("-r q,z", "2"),
        ("-q high", "2"),
        ("-s F", "2"),
        ("--name a-very-long-name", "1"),
        ("-N n[2-3]", "2 3_10"),
        ("-M other", "5+1"),
        ("-j 3", "3_9 3_10"),
        ("-j 4,1.batch", "1 3_9"),
        ("-j 3_10 -j 5+1", "3_10 5+1"),
        ("-j 99", ""),
        ("-A B -r Q -q HIGH", "2"),
        ("-M OTHER", "5+1"),
        ("--acc b --star 2026-01-01", "2"),
        ("--name --acc", ""),
        ("-j 3_[1-9%2],1", "1 3_9"),
        ("3_[10-12]", "3_10"),
        ("-S 2026-09-23 -E 2026-09-24T14:14", "2 3_10"),
        ("--sort -PowerMax -E 2026-09-25", "3_10 2 1"),
        ("--sort -GPUUtil -E 2026-09-25", "3_10 2 1"),
    ],
)
def test_filters(ids, arguments, expected):
    assert ids(arguments) == expected


def test_users_and_the_default_window(cli, monkeypatch):
    now = time.time()
    cli.store.deliver(node_record(1, start=now - 2 * DAY, uid=55), node_record(2, start=now - 599, uid=55))
    cli.store.deliver(
        node_record(3, start=now - 599, user="v"), node_record(4, start=now - 2 * DAY, uid=55, ending=None)
    )
    monkeypatch.setattr(os, "geteuid", lambda: 55)
    for arguments, expected in (("", "24"), ("-a", "234"), ("-uv", "3"), ("-u1000", "3"), ("-sR", "4"), ("-j1", "1")):
        assert "".join(cli(*arguments.split(), "-noJobID").out.split()) == expected


@pytest.mark.usefixtures("ids")
def test_formats(cli):
    assert cli("-j1", "-o", "jobid,jobname%6,us%-5,gpuutil").out.splitlines() == [
        "JobID JobNa+ User  GPUUtil",
        "----- ------ ----- -------",
        "1     a-ver+ x         10%",
    ]
    assert cli("-j1", "-p", "-oJobID,JobName%3").out == "JobID|JobName|\n1|a-very-long-name|\n"
    assert cli("-j1", "-nP", "--delimiter=;", "-oJobID,Elapsed,Start").out == "1;600;2026-09-22T14:13:20+00:00\n"
    assert cli("-j1", "-P", "--format=+Power").out.splitlines()[0].endswith("|MemMax|Idle|Power")
    assert max(map(len, cli("-a", "-S2026-01-01").out.splitlines())) <= 80
    assert cli("-j1", "-P", "-oALL").out.count("|") == 2 * (len(all_fields()) - 3)  # not Finding or LostHours
    assert len(cli("--helpformat").out.splitlines()) == len(all_fields()) + 1
    assert cli("--version").out.split()[:2] == ["sgpu", __version__]


@pytest.mark.usefixtures("ids")
def test_a_range_of_tasks_is_summed_up_like_an_array(cli):
    found = cli("3_[8-11]", "--json").json
    assert [each["id"] for each in found["jobs"] + found["groups"]] == ["3_9", "3_10", "3_[8-11]"]


@pytest.mark.usefixtures("ids")
def test_reports_take_the_same_habits(cli, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 12)
    for arguments in ("--account B", "--part Q -M TEST", "--me", "-u -1 -q High"):
        rows = cli("report", "users", "--start=2026-01-01", "--js", *arguments.split()).json["rows"]
        assert [row["user"] for row in rows] == ["y"]


def test_the_request_and_its_units(cli, monkeypatch):
    request = {"req_mem": "4096M", "req_tres": "cpu=4,mem=4096M", "max_rss_bytes": 1234 * 1024.0, "reservation": "r"}
    cli.store.sync(accounted(submit=int(START) - 60, eligible=int(START) - 30, **request))
    fields = ("-j7", "-n", "-oReqMem,MaxRSS,ReqTRES,ElapsedRaw")
    assert cli(*fields).out.split() == ["4G", "1234K", "cpu=4,mem=4G", "600"]
    assert cli(*fields, "-P").out == "4294967296|1263616|cpu=4,mem=4096M|600\n"
    assert cli(*fields, "-P", "--units=M").out == "4096M|1.21M|cpu=4,mem=4096M|600\n"
    [job] = cli(7, "--json").json["jobs"]
    assert (job["req_mem_bytes"], job["max_rss_bytes"], job["reservation"]) == (2**32, 1263616, "r")
    assert (job["submit"], job["eligible"]) == ("2026-09-21T14:12:20+00:00", "2026-09-21T14:12:50+00:00")
    assert cli(7, "-lP").out.startswith("JobID|JobIDRaw|JobName|Partition|MaxRSS|")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    assert cli(7, "-nPoSubmit").out == "2026-09-21T14:12:20+00:00\n"


def test_truncating_counts_no_hour_twice(cli):
    cli.store.deliver(node_record(seconds=3600, loads=(0,)))
    cli.store.sync(accounted(seconds=3600))
    fields = ("-aTnP", "-oElapsed,GPUHours,IdleHours,GPUs")
    assert cli(*fields, f"-Suts{START - 9:.0f}", f"-Euts{START + 900:.0f}").out == "900|0.25||1\n"
    assert cli(*fields, f"-Suts{START + 900:.0f}").out == "2700|0.75||1\n"
    assert cli(*fields, f"-Suts{START:.0f}").out == "3600|1|1|1\n"


def test_a_job_that_was_suspended_in_the_window(cli):
    cli.store.sync(accounted(7, suspended_seconds=60))
    cli.store.sync(accounted(8))
    assert cli("-anPoJobID", "-sS", "-S2026-01-01", "-Enow").out == "7\n"


def test_an_empty_list_is_explained_where_sacct_would_differ(cli):
    assert "squeue" in cli("-sPD").err
    assert "no user 'ROOT'" in cli("-uROOT").err
    assert cli("-uroot").err == ""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("99", 1, "job 99 was not found"),
        ("-oGPUUtl", 2, "did you mean GPUUtil?"),
        ("-oJobID%x", 2, "no usable width"),
        ("-Ssoon", 2, "is not a time"),
        ("-Snow -Enow-1hour", 2, "is after"),
        ("--sta 1", 2, "it could be --starttime, --state"),
        ("--con x", 2, "lacks sacct's --constraints"),
        ("--inst", 2, "No such option"),
        ("--units=X", 2, "choose K, M"),
        ("-T --json", 2, "whole runs"),
        ("-oMaxVMSize", 2, "sacct may have it"),
        ("3_[1-3]", 1, "3_[1-3] was not found"),
        ("3_[0-10000]", 2, "more than 10,000 tasks"),
        ("--jsn", 2, "--json"),
        ("--json --csv", 2, "choose one"),
        ("reprot", 2, "did you mean report?"),
        ("report user", 2, "users"),
        ("report users --month 13", 2, "like 2026-11"),
        ("report users --by usr", 2, "did you mean user?"),
        ("report nodes -ux", 2, "about cards"),
        ("7 --config /absent", 2, "cannot read the settings"),
        ("admin prune --runs 30", 2, "a unit"),
        ("admin sync", 3, "cannot run scontrol"),
    ],
)
def test_an_error_is_one_line(cli, arguments, status, words):
    out, err = cli(*arguments.split(), status=status)
    assert (out, len(err.splitlines()), words in err) == ("", 1, True)


def test_colour_only_on_a_terminal_and_ascii_where_the_locale_is(site):
    Store(f"sqlite:///{site.folder}/sgpu.db").deliver(node_record(name="größe"))
    for variables, coloured in (({}, True), ({"NO_COLOR": 1}, False)):
        with site.on_terminal(7, **variables) as screen:
            pass
        assert ("\x1b[" in screen.text, "█" in screen.text) == (coloured, True)
    assert "\x1b" not in site.sgpu(7).stdout
    assert site.sgpu(7, "--plot", LANG="C").stdout.isascii() and site.sgpu("-j7", LC_ALL="POSIX").stdout.isascii()


@pytest.mark.parametrize("arguments", [["7"], ["-j7"], ["--help"], ["report", "users", "--json"]])
def test_silence_on_a_closed_pipe(site, arguments):
    Store(f"sqlite:///{site.folder}/sgpu.db").deliver(node_record())
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(site.command(*arguments), env=site.environment(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_shell_completion(site):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
        return site.sgpu(_SGPU_COMPLETE="complete_bash", **words).stdout.split()

    assert [complete(f"sgpu {line}") for line in ("rep", "--helpf", "admin doc")] == [
        ["report"],
        ["--helpformat"],
        ["doctor"],
    ]
