"""The node's folder of records that have not reached the database. Only its owner, root, can enter it.

live/      a claim and a checkpoint for each running job
outbox/    finished records
cards/     the node's inventory and its cards' sums for the latest hours
freed/     the cards whose jobs have just ended
rejected/  files that are not records, set aside for the admin
"""

import errno
import fcntl
import os
import stat
import sys
import time
from contextlib import suppress

from slurm_gpustats.core.records import CardRecord, NodeRecord
from slurm_gpustats.core.spawn import spawn
from slurm_gpustats.node.envelope import CARD_RECORD, NODE_RECORD, pack, write_file

_FOLDERS = ("live", "outbox", "cards", "freed", "rejected")
_TIMELINES_UNTIL = 0.8  # of the size limit


class Spool:
    def __init__(self, path: str, limit_mib: float) -> None:
        self.path = path
        self.limit_bytes = limit_mib * 2**20
        self.live, self.outbox, self.cards, self.freed, self.rejected = (os.path.join(path, name) for name in _FOLDERS)
        self.courier_lock = os.path.join(path, "courier.lock")
        self.courier_bell = os.path.join(path, "courier.fifo")

    def create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        if os.lstat(self.path).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user", self.path)
        for folder in (self.live, self.outbox, self.cards, self.freed, self.rejected):
            os.makedirs(folder, 0o700, exist_ok=True)

    def post(self, name: str, record: NodeRecord | CardRecord) -> None:
        """Near the size limit a record loses its timelines, which are most of it; at the limit it is refused."""
        used = self.outbox_bytes()
        if used > self.limit_bytes * _TIMELINES_UNTIL and isinstance(record, NodeRecord):
            record = record._replace(gpus=[gpu._replace(timeline=None) for gpu in record.gpus])
        content = pack(NODE_RECORD if isinstance(record, NodeRecord) else CARD_RECORD, record)
        if used + len(content) > self.limit_bytes:
            raise OSError(errno.EDQUOT, "it has reached spool_limit_mib")
        write_file(self.outbox_path(name), content)

    def outbox_path(self, name: str) -> str:
        return os.path.join(self.outbox, f"{name}.json")

    def undelivered(self) -> list[str]:
        """Oldest first."""
        return [path for path, _ in sorted(_files(self.outbox), key=lambda file: file[1].st_mtime)]

    def outbox_bytes(self) -> int:
        return sum(status.st_size for _, status in _files(self.outbox))

    def ledgers(self) -> dict[str, float]:
        """Each node's ledger, with the time of its last change."""
        return {path: status.st_mtime for path, status in _files(self.cards) if path.endswith(".json")}

    def set_aside(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.rename(path, os.path.join(self.rejected, f"{time.time_ns()}.{os.path.basename(path)[-200:]}"))

    def sweep(self) -> None:
        """Removes what a killed writer, or a hook that lost a race, left an hour ago."""
        for folder in (self.live, self.outbox, self.cards, self.freed):
            for name in os.listdir(folder):
                path = os.path.join(folder, name)
                ownerless = name.endswith((".stop", ".fifo", ".stale")) and not os.path.exists(
                    path.rpartition(".")[0] + ".claim"
                )
                with suppress(OSError):
                    if (name.endswith(".tmp") or ownerless) and time.time() - os.lstat(path).st_mtime > 3600:
                        os.unlink(path)

    def call_courier(self, settings_path: str) -> None:
        """Wakes the courier, or starts one. Call it after writing, or a courier that is leaving may miss the work."""
        lock = try_lock(self.courier_lock)
        if lock is None:
            ring(self.courier_bell)
            return
        os.close(lock)
        spawn(courier_command(settings_path, self.path))


def courier_command(settings_path: str, spool_path: str) -> list[str]:
    return [sys.executable, "-I", "-m", "slurm_gpustats.tasks.courier", settings_path, spool_path]


def try_lock(path: str, create: bool = True) -> int | None:
    """A descriptor that holds the file's lock until it is closed, or None if another has it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (os.O_CREAT if create else 0), 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def wait_for_lock(path: str, seconds: float) -> int:
    """As `try_lock`, but it waits, and then raises TimeoutError."""
    deadline = time.monotonic() + seconds
    while (lock := try_lock(path)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} stayed locked")
        time.sleep(0.005)
    return lock


def open_bell(path: str) -> int:
    """A FIFO to wait on. It is opened for writing too, so that neither side ever blocks."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def ring(path: str) -> None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.write(descriptor, b"x")
        finally:
            os.close(descriptor)


def _files(folder: str) -> list[tuple[str, os.stat_result]]:
    files = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if not entry.name.startswith("."):
                    files.append((entry.path, entry.stat(follow_symlinks=False)))
    return files
