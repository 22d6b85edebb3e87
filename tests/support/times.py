"""`pytest --times` says where the time goes: wall and CPU seconds by folder, by file and by test."""

import contextlib
import ctypes
import os
from collections import defaultdict
from pathlib import Path

import pytest

from support import machine

_PR_SET_CHILD_SUBREAPER = 36
_ROWS = 30


class Times:
    def __init__(self):
        # Samplers, couriers and slurmstepd leave their parents. This keeps them below us, where they are counted.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._before, self._reports = (0, 0), []

    def pytest_collection_finish(self):
        self._before = _cpu_seconds()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        now = _cpu_seconds()
        report.cpu_seconds = [later - earlier for earlier, later in zip(self._before, now, strict=True)]
        self._before = now
        return report

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    def pytest_terminal_summary(self, terminalreporter):
        keys = {
            "all": lambda report: "tests",
            "folder": lambda report: os.path.dirname(report.fspath),
            "file": lambda report: report.fspath,
            "test": lambda report: report.nodeid,
        }
        for title, key in keys.items():
            sums = defaultdict(lambda: [0, 0, 0])
            for report in self._reports:
                for column, seconds in enumerate((report.duration, *getattr(report, "cpu_seconds", ()))):
                    sums[key(report)][column] += seconds
            terminalreporter.section(f"seconds, {title}: wall, CPU of pytest, CPU of what it started", "-")
            for name in sorted(sums, key=lambda name: -sums[name][0])[:_ROWS]:
                terminalreporter.write_line("{:7.1f} {:7.1f} {:7.1f}  {}".format(*sums[name], name))


def _cpu_seconds():
    """Of this process, and of all below it, living or ended."""
    own = sum(os.times()[:2])
    return own, _ticks_from(os.getpid()) / os.sysconf("SC_CLK_TCK") - own


def _ticks_from(pid):
    ticks = sum(map(int, (machine.stat_of(pid) or ())[11:15]))  # utime, stime, cutime and cstime
    with contextlib.suppress(OSError):  # it has just ended
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                ticks += sum(map(_ticks_from, children.read_text().split()))
    return ticks
