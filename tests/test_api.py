"""The Python API gives the commands' answers."""

import csv
import io
import os
import pkgutil
import re
import subprocess
import sys
import time
from datetime import UTC, date, datetime

import pytest

import slurm_gpustats as sgpu
from slurm_gpustats.gpu.simulated import Load
from support.machine import CHECKOUT
from support.measuring import START, accounted, node_record, with_host

SEPTEMBER = {"start": "2026-09-01", "all_users": True}


@pytest.fixture
def stored(cli, capfd):
    for job_id, task, user in ((8, 3, "u"), (7, 4, "v")):
        cli.store.deliver(with_host(node_record(job_id, loads=(10 * task,), user=user), (600, 2, 3)))
        cli.store.sync(accounted(job_id, array_job_id=7, array_task_id=task, user=user, account=f"of-{user}"))
    cli.store.sync(
        accounted(9, START + 5 * 86400, state="FAILED", name="other", qos="high", partition="q", node_list="n2")
    )
    yield cli
    assert capfd.readouterr() == ("", "")


def is_plain(value):
    if type(value) is dict:
        return all(map(is_plain, (*value, *value.values())))
    return all(map(is_plain, value)) if type(value) is list else type(value) in (str, int, float, bool, type(None))


def test_each_function_gives_its_commands_json_in_plain_types(stored):
    for ours, command, key in (
        ([sgpu.job("7_3")], "7_3", "jobs"),
        ([sgpu.job(8)], "8", "jobs"),
        (sgpu.timeline(7), "7 --timeline", "rows"),
        (sgpu.timeline(["7_3", "7_4"]), "7 --timeline", "rows"),
        (sgpu.report("users", by="account", month="2026-09"), "report users --by account --month 2026-09", "rows"),
        (sgpu.report("idle", limit=1, start="2026-09-01"), "report idle --limit 1 -S 2026-09-01", "rows"),
    ):
        assert ours and is_plain(ours) and ours == stored(*command.split(), "--json").json[key], command


def test_jobs_are_the_lists_csv_with_numbers_as_numbers(stored):
    jobs = sgpu.jobs(**SEPTEMBER)
    table = list(csv.DictReader(io.StringIO(stored("-aS2026-09-01", "-oALL", "--csv").out)))
    assert is_plain(jobs) and [list(job) for job in jobs] == [list(row) for row in table]
    assert not any(isinstance(value, dict | list) for job in jobs for value in job.values())
    assert [job["gpu_util_percent.mean"] for job in jobs] == [pytest.approx(30), pytest.approx(40), None]
    assert sgpu.jobs(ids="7_3", fields=["JobID", "Elapsed", "Finding"]) == [
        {"id": "7_3", "elapsed_seconds": 600, "finding": stored("7_3", "-nPoFinding").out.strip()}
    ]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"user": "v"}, "7_4"),
        ({"user": 1000, "sort": "-JobID"}, "9 7_4 7_3"),
        ({"account": ["of-u", "OF-V"]}, "7_3 7_4"),
        ({"partition": "q"}, "9"),
        ({"qos": "high,low"}, "9"),
        ({"state": "F"}, "9"),
        ({"name": "other"}, "9"),
        ({"ids": [9, "7_3"]}, "7_3 9"),
        ({"nodes": "n[2-3]"}, "9"),
        ({"cluster": "elsewhere"}, ""),
        ({"start": date(2026, 9, 23), "user": None}, "9"),
        ({"start": START + 700}, "9"),
        ({"end": datetime(2026, 9, 22, 1, 2, 3, 456, UTC), "state": "CD,F"}, "7_3 7_4"),
    ],
)
def test_filters(stored, filters, expected):
    assert " ".join(job["id"] for job in sgpu.jobs(**SEPTEMBER | filters)) == expected


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: sgpu.job(99), sgpu.JobNotFoundError, "99 was not found"),
        (lambda: sgpu.timeline("99"), sgpu.JobNotFoundError, "99 was not found"),
        (lambda: sgpu.job(7), sgpu.InputError, "names 2 jobs; choose one, such as 7_3"),
        (lambda: sgpu.job("seven"), sgpu.InputError, "not a job id"),
        (lambda: sgpu.job(None), sgpu.InputError, "is empty"),
        (lambda: sgpu.job(8, config="/absent.toml"), sgpu.InputError, "cannot read the settings"),
        (lambda: sgpu.jobs(start="soon"), sgpu.InputError, "not a time"),
        (lambda: sgpu.jobs(user=[]), sgpu.InputError, "user is empty"),
        (lambda: sgpu.jobs(users="u"), TypeError, "did you mean user"),
        (lambda: sgpu.report("user"), sgpu.InputError, "choose one of accounts, users"),
        (lambda: sgpu.report("cluster", by="user"), sgpu.InputError, "belongs to"),
        (lambda: sgpu.report("idle", limit=0), sgpu.InputError, "from 1 to"),
    ],
)
def test_errors(stored, call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_database_that_is_gone_is_unreachable(cli):
    cli.config.write_text(f'database = "sqlite:///{cli.folder}/absent/sgpu.db"')
    with pytest.raises(sgpu.UnreachableError):
        sgpu.jobs()


def test_a_steps_id_is_a_warning(stored):
    with pytest.warns(sgpu.SgpuWarning, match="whole job's figures"):
        assert [job["id"] for job in sgpu.jobs(ids="9.1")] == ["9"]


def test_a_missing_timeline_is_a_warning(stored):
    with pytest.warns(sgpu.SgpuWarning, match="job 9 has no timeline"):
        assert sgpu.timeline(9) == []


def test_importing_loads_only_the_marks_and_no_module_hides_a_function():
    script = "import atexit, os, sys; known = set(sys.modules); import slurm_gpustats; print(*set(sys.modules) - known)"
    loaded = subprocess.check_output([sys.executable, "-S", "-c", script], env={"PYTHONPATH": f"{CHECKOUT}/src"})
    assert sorted(loaded.split()) == [b"slurm_gpustats", b"slurm_gpustats.counting", b"slurm_gpustats.marks"]
    assert {module.name for module in pkgutil.iter_modules(sgpu.__path__)}.isdisjoint(sgpu.__all__)
    assert set(sgpu.__all__) <= set(dir(sgpu)) and not hasattr(sgpu, "jobz")


@pytest.mark.slow
def test_a_type_checker_sees_the_installed_functions(venv, tmp_path):
    script = 'import slurm_gpustats as s\ns.jobs(user="u", start=1)[0]["id"]\ns.job([7])\ns.jobs(usr="u")\ns.jobz()'
    command = [sys.executable, "-m", "mypy", "--strict", f"--python-executable={venv}/bin/python", "-c", script]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r":(\d+): error", errors) == ["3", "4", "5"], errors


@pytest.mark.slow
def test_the_documented_example_runs(cli, capsys):
    own = {"uid": os.geteuid(), "start": time.time() // 1 - 3600}
    cli.store.deliver(node_record(1, loads=(92,), name="good", **own))
    cli.store.deliver(
        with_host(node_record(2, loads=([Load(300), Load(300, 80, 8)],), name="late", **own), (600, 2, 3))
    )
    [example] = re.findall(
        r"(?s)```python\n(import pandas.*?)```", (CHECKOUT / "docs/researchers/python.md").read_text()
    )
    names = {}
    exec(example, names)
    assert names["jobs"]["gpu_util_percent.mean"].tolist() == pytest.approx([92, 40], abs=0.5)
    assert (names["worst"], names["by_minute"]["gpu_util_percent"].iloc[[0, -1]].tolist()) == ("2", [0, 80])
    assert "slow_start" in capsys.readouterr().out
