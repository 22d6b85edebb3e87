"""Starts a sampler again when it dies, and tells the new one which driver call the old one crashed in.

The watchdog is a shell that waits on a pipe from the sampler. If the pipe closes with no line sent, the sampler died,
and the shell becomes the next one. Two files in memory pass from each sampler to the next: what it chose to hand over,
and the traceback that Python's faulthandler writes at a crash.
"""

import faulthandler
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_gpustats.codec import decode, encode
from slurm_gpustats.gpu.call_guard import GUARD, BadCall, crashed_call
from slurm_gpustats.gpu.vendors import local_vendor
from slurm_gpustats.model.cards import CardSums
from slurm_gpustats.node.sampler.memory_file import memory_file

MOST_RESTARTS = 20
_FILES_VARIABLE = "SGPU_WATCHDOG_FILES"
_SCRIPT = 'read -r _ || exec "$@"'
_LARGEST_FILE = 2**20


class Handover(NamedTuple):
    """What a sampler passes to the one that replaces it, beside the checkpoint."""

    restarts: int = 0
    bad_calls: list[BadCall] = []
    in_card_hours: dict[str, CardSums] = {}
    """What has been added to the cards' hourly sums so far, by UUID."""


class Watchdog:
    def __init__(self, arguments: Sequence[str], keep: Sequence[int]) -> None:
        """Starts the shell. The next sampler runs Python with `arguments`, and inherits the descriptors in `keep`."""
        inherited = os.environ.pop(_FILES_VARIABLE, None)
        if inherited:
            self._handover_file, self._crash_file = map(int, inherited.split(","))
            self.handover = self._take_over()
        else:
            self._handover_file, self._crash_file = memory_file("sgpu-handover"), memory_file("sgpu-crash")
            self.handover = Handover()
        self._keep = (*keep, self._handover_file, self._crash_file)
        for descriptor in self._keep:
            os.set_inheritable(descriptor, False)  # the courier, above all, must not hold the run's lock
        self.save(self.handover)
        GUARD.bad_calls = self.handover.bad_calls
        faulthandler.enable(self._crash_file, all_threads=False)
        self._shell = self._start_shell(arguments) if self.handover.restarts < MOST_RESTARTS else None

    def save(self, handover: Handover) -> None:
        """Writes the handover as one line in one write, so that a kill cannot tear it.

        The file is not truncated, so the end of an earlier, longer line may follow. Readers ignore it.
        """
        self.handover = handover
        os.pwrite(self._handover_file, json.dumps(encode(handover)).encode() + b"\n", 0)

    def dismiss(self) -> None:
        """Tells the shell to exit without a restart, since this sampler is ending on purpose."""
        if self._shell and self._shell.stdin:
            with suppress(OSError):
                os.write(self._shell.stdin.fileno(), b"\n")

    @property
    def can_restart(self) -> bool:
        return self._shell is not None and self._shell.poll() is None

    def restart_without(self, call: BadCall) -> None:
        """Exits, so that a new sampler starts and avoids this call.

        Nothing else gets a hung thread out of the driver.
        """
        self.save(self.handover._replace(bad_calls=[*self.handover.bad_calls, call]))
        # A thread that is stuck in the kernel would keep the descriptors open after the exit.
        if self._shell and self._shell.stdin:
            self._shell.stdin.close()
        for descriptor in self._keep:
            os.close(descriptor)
        os._exit(0)

    def _take_over(self) -> Handover:
        """Reads the previous sampler's handover, and adds this restart and the call that crashed, if any."""
        handover = Handover()
        with suppress(ValueError):  # the package may have been upgraded since
            handover = decode(Handover, json.loads(os.pread(self._handover_file, _LARGEST_FILE, 0).partition(b"\n")[0]))
        traceback = os.pread(self._crash_file, _LARGEST_FILE, 0).decode(errors="replace")
        crash = crashed_call(traceback, local_vendor().rules.DRIVER_FUNCTION)
        os.ftruncate(self._crash_file, 0)
        os.lseek(self._crash_file, 0, os.SEEK_SET)
        bad_calls = [*handover.bad_calls, crash] if crash else list(handover.bad_calls)
        return handover._replace(restarts=handover.restarts + 1, bad_calls=bad_calls)

    def _start_shell(self, arguments: Sequence[str]) -> "subprocess.Popen[bytes] | None":
        environment = {**os.environ, _FILES_VARIABLE: f"{self._handover_file},{self._crash_file}"}
        command = ["/bin/sh", "-c", _SCRIPT, "sgpu-watchdog", sys.executable, *arguments]
        try:
            return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, pass_fds=self._keep)
        except OSError:  # measuring without a watchdog is better than not measuring
            return None
