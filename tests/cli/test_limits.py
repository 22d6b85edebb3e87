"""Input past a limit gets one line, under a cap on memory and CPU time. Input just below it gets its answer."""

import resource
import subprocess
import sys

import pytest

from support.measuring import node_record

RANGES = ",".join(f"n{number}x[1-199999]" for number in range(100))
REFUSED = {
    "nodes": (["-N", RANGES], "too long"),
    "nodes, option by option": ([word for each in RANGES.split(",") for word in ("-N", each)], "too long"),
    "long names": (["-N", "x" * 100_000 + "[1-99999]"], "too long"),
    "names in all": (["-N", "n[1-15001]"], "15,000"),
    "accounts": ([word for each in RANGES.split(",") for word in ("-A", each)], "2,000"),
    "ids": ([f"-j{','.join(map(str, range(first, first + 15000)))}" for first in range(0, 105000, 15000)], "100,000"),
    "tasks": (["7_[1-999999999]"], "10,000"),
    "days": (["report", "users", "--by=day", "-S1971-01-01"], "4,000"),
    "time": (["-S", "9" * 100_000], "not a time"),
    "a device as settings": (["--config", "/dev/zero"], "256 KiB"),
}
SETTINGS = ["a = " + "[" * 5000 + "]" * 5000, "a = " + "{a = " * 5000, "a." * 100_000 + "a = 1", "a = " + "9" * 9999]


def sgpu(*arguments, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    command = [sys.executable, "-m", "slurm_gpustats", *arguments]
    return subprocess.run(command, preexec_fn=cap, stderr=subprocess.PIPE, text=True, **options)


def assert_refused(done, words):
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr, len(done.stderr) < 1000) == (
        2,
        1,
        True,
        True,
    )


@pytest.mark.parametrize("name", REFUSED)
def test_too_much(cli, name):
    arguments, words = REFUSED[name]
    assert_refused(sgpu(*arguments), words)


@pytest.mark.parametrize("text", SETTINGS, ids=range(len(SETTINGS)))
def test_settings_that_are_too_deep_or_too_long(cli, text):
    cli.config.write_text(text)
    assert_refused(sgpu("7"), "sgpu.toml: ")


@pytest.mark.parametrize("arguments", [["-aS2026-01-01"], ["7", "--json"], ["--help"]])
def test_output_to_a_full_disk(cli, arguments):
    cli.store.deliver(node_record())
    with open("/dev/full", "w") as full:
        assert_refused(sgpu(*arguments, stdout=full), "cannot write the output: No space left")


def test_the_most_that_is_allowed_works_on_each_database(cli, store):
    cli.use(store)
    store.deliver(
        node_record(7, "n9999", array_job_id=1200, array_task_id=3), node_record(8, array_job_id=1, array_task_id=4)
    )
    tasks = f"-j{','.join(f'{array}_3' for array in range(1, 5001))},{','.join(map(str, range(9000, 49000)))}"
    for words in ([tasks], ["-Nn[2-14000]"]):
        assert cli("-aS2026-01-01", "-nPoJobID", *words).out == "1200_3\n"
        assert [row["jobs"] for row in cli("report", "users", "-S2026-01-01", "--json", *words).json["rows"]] == [1]


def test_a_name_that_is_not_utf8_finds_its_job(cli, store):
    cli.use(store)
    store.deliver(node_record(7, name="a\ufffdb"), node_record(8, name="ab"))
    assert cli("-aS2026-01-01", "-nPoJobID", "--name=a\udcffb").out == "7\n"


def test_a_fault_of_our_own_is_one_line_too(cli, monkeypatch):
    monkeypatch.delenv("SGPU_DEBUG")
    monkeypatch.setattr("slurm_gpustats.cli.show.results_for", lambda *_: 1 / 0)
    assert cli(7, status=70).err.startswith("sgpu: a fault in sgpu itself: ZeroDivisionError")
