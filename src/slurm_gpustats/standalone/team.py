"""The tasks of a step that measure a node's GPUs together, since each may see only some, or end before the rest.

They meet in a private temporary folder. The first task with each view of the GPUs starts a sampler. Every task holds a
FIFO open while its command runs, and the samplers stop when the last one closes it. That task reports for all, so no
task waits for another's command.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slurm_gpustats.standalone.task_binding import Binding

_LATECOMER_SECONDS = 10.0


class Team:
    """One task's membership. A step may measure several commands, and each has a team. Methods raise OSError."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._meeting = Path(tempfile.gettempdir(), f"sgpu-step-{binding.step}")
        member = f"task.{binding.task}"
        with self._turn():
            teams = [team for team in sorted(self._meeting.iterdir()) if not (team / "closed").exists()]
            self.folder = next((team for team in teams if not (team / member).exists()), None) or self._new_folder()
            self._running = os.open(self.folder / "running", os.O_RDWR)
            self._member = self.folder / member
            self._member.touch()
            view = self.folder / f"view.{hashlib.sha256(binding.view.encode()).hexdigest()}"
            self.needs_sampler = not view.exists()
            if self.needs_sampler:
                view.write_text(f"{binding.task:06}.json")
            self.record_path = str(self.folder / view.read_text())
            """Where the sampler of this task's GPUs writes."""
        start, self.token = self.folder.name.split("-")
        self.origin = int(start) / 1e9

    def stop_pipe(self) -> int:
        """A new descriptor that comes to its end when no task's command is running."""
        return os.open(self.folder / "running", os.O_RDONLY | os.O_NONBLOCK)

    def leave(self, status: int) -> bool:
        """Returns whether this task is the last. If so, the team is closed and `folder` is this task's to `remove`."""
        # A command can end before another task has even started.
        while len(self._members()) < self._binding.task_count and 0 <= time.time() - self.origin < _LATECOMER_SECONDS:
            time.sleep(0.02)
        with self._turn():
            with suppress(OSError):
                self._member.write_text(str(status))
            os.close(self._running)
            pipe = self.stop_pipe()
            try:
                os.read(pipe, 1)
            except BlockingIOError:
                return False
            finally:
                os.close(pipe)
            (self.folder / "closed").touch()
        return True

    def worst_status(self) -> int:
        """As srun judges its tasks: a signal before an exit status, and then the highest."""
        statuses = [int(text) for member in self._members() if (text := member.read_text())]
        return max(statuses, key=lambda status: (status < 0, abs(status)), default=0)

    def remove(self) -> None:
        with suppress(OSError), self._turn():
            shutil.rmtree(self.folder, ignore_errors=True)
            self._meeting.rmdir()

    def _members(self) -> list[Path]:
        return list(self.folder.glob("task.*"))

    def _new_folder(self) -> Path:
        folder = self._meeting / f"{time.time_ns()}-{os.urandom(8).hex()}"
        folder.mkdir()
        os.mkfifo(folder / "running")
        return folder

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Locks the step's folder, and makes it if it is missing or the last team has just removed it."""
        while True:
            with suppress(FileExistsError):
                os.mkdir(self._meeting, 0o700)
            try:
                folder = os.open(self._meeting, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:
                continue
            try:
                if (status := os.fstat(folder)).st_uid != os.geteuid() or status.st_mode & 0o077:
                    raise PermissionError(f"{self._meeting} is not private")
                fcntl.flock(folder, fcntl.LOCK_EX)
                if os.path.exists(self._meeting) and os.path.samestat(status, os.stat(self._meeting)):
                    yield
                    return
            finally:
                os.close(folder)
