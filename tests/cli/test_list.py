"""sacct's habits."""

import os
import subprocess
import time

import pytest

from slurm_gpustats import __version__
from slurm_gpustats.views.fields import all_fields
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
    assert cli("-j1", "-P", "-oALL").out.count("|") == 2 * (len(all_fields()) - 1)
    assert len(cli("--helpformat").out.splitlines()) == len(all_fields()) + 1
    assert cli("--version").out == f"sgpu {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("99", 1, "job 99 was not found"),
        ("-oGPUUtl", 2, "did you mean GPUUtil?"),
        ("-oJobID%x", 2, "no usable width"),
        ("-Ssoon", 2, "is not a time"),
        ("-Snow -Enow-1hour", 2, "is after"),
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
