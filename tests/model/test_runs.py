"""mypy keeps the three forms of a run apart."""

import re
import subprocess
import sys

import pytest

from support.machine import CHECKOUT

MISTAKES = """\
from slurm_gpustats.accounting.credit import credit
from slurm_gpustats.model.runs import RecordedRun, RunRow
def use(recorded: RecordedRun, row: RunRow) -> None:
    credit(recorded).usage, row.usage
    credit(credit(recorded))
    recorded.usage
    credit(row)
    row.gpus
"""


@pytest.mark.slow
def test_crediting_twice_and_reading_what_is_not_there_are_refused(tmp_path):
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", "--config-file=", "--command", MISTAKES]
    done = subprocess.run(command, env={"MYPYPATH": str(CHECKOUT / "src")}, capture_output=True, text=True)
    assert re.findall(r"(?m)^<string>:(\d+): error", done.stdout) == ["5", "6", "7", "8"], done.stdout
