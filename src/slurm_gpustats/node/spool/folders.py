"""The node's folder of records that have not reached the database. Only its owner, root, can enter it.

live/      each running job's files, such as its checkpoint (see run_files.py)
outbox/    finished records
delivered/ the same, once they are in the database; kept for some days, to be sent again after a restore
cards/     the node's inventory and its cards' sums for the latest hours
freed/     the cards whose jobs have just ended
rejected/  files that are not records, set aside for the admin
"""

import errno
import os
import time
from contextlib import suppress

from slurm_gpustats.atomic_file import remove_file
from slurm_gpustats.model.cards import CardRecord
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.spool.record_file import CARD_RECORD, NODE_RECORD, pack, write_file

_FOLDERS = ("live", "outbox", "cards", "freed", "rejected", "delivered")
_TIMELINES_UNTIL = 0.8  # of the size limit
_DELIVERED_UNTIL = 0.5
_LEAST_FREE_BYTES, _LEAST_FREE_INODES = 64 * 2**20, 1000


class Spool:
    def __init__(self, path: str, limit_mib: float) -> None:
        self.path = path
        self.limit_bytes = limit_mib * 2**20
        self._folders = [os.path.join(path, name) for name in _FOLDERS]
        self.live, self.outbox, self.cards, self.freed, self.rejected, self.delivered = self._folders
        self.courier_lock = os.path.join(path, "courier.lock")
        self.courier_fifo = os.path.join(path, "courier.fifo")

    @property
    def spare(self) -> "Spool":
        """The spool in memory, for a job or a record that the node's own cannot take."""
        memory = f"{os.environ.get('SGPU_MARKS_DIR') or '/run/sgpu'}-spool"
        if self.path.startswith(f"{memory}/"):
            return self
        return Spool(memory + os.path.normpath(self.path), self.limit_bytes / 2**20)

    def create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        if os.lstat(self.path).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user", self.path)
        for folder in self._folders[:-1]:  # the last is made when it is needed, so that a full disk can do without
            os.makedirs(folder, 0o700, exist_ok=True)

    def post(self, name: str, record: NodeRecord | CardRecord) -> None:
        """Writes a record to the outbox.

        Near the size limit it loses its timelines, which are most of it. At the limit it is refused with an OSError.
        """
        used = self.outbox_bytes()
        if used > self.limit_bytes * _TIMELINES_UNTIL and isinstance(record, NodeRecord):
            gpus = [gpu._replace(timeline=None) for gpu in record.gpus]
            record = record._replace(gpus=gpus, node_run=record.node_run._replace(host_timeline=None))
        content = pack(NODE_RECORD if isinstance(record, NodeRecord) else CARD_RECORD, record)
        if used + len(content) > self.limit_bytes:
            raise OSError(errno.EDQUOT, "it has reached spool_limit_mib")
        write_file(self.outbox_path(name), content)

    def take_from_spare(self) -> None:
        """Moves the spare spool's records to this one while it has room, since a reboot would lose them there."""
        spare = self.spare
        with suppress(OSError):
            if spare is not self and (paths := spare.undelivered()):
                spare.create()  # it refuses a folder of another user's
                room = self.limit_bytes - self.outbox_bytes()
                for path in paths:
                    if (room := room - os.lstat(path).st_size) < 0:
                        return
                    with open(path, "rb") as file:
                        write_file(os.path.join(self.outbox, os.path.basename(path)), file.read())
                    remove_file(path)

    def outbox_path(self, name: str) -> str:
        return os.path.join(self.outbox, f"{name}.json")

    def undelivered(self) -> list[str]:
        """The paths of the outbox's files, oldest first."""
        return [path for path, _ in sorted(_files(self.outbox), key=lambda file: file[1].st_mtime)]

    def outbox_bytes(self) -> int:
        return sum(status.st_size for _, status in _files(self.outbox))

    def card_hours_files(self) -> dict[str, float]:
        """The path of each node's card-hours file, with its modification time."""
        return {path: status.st_mtime for path, status in _files(self.cards) if path.endswith(".json")}

    def keep_delivered(self, path: str) -> None:
        """Takes a file out of the outbox, now that the database has its record."""
        try:
            os.makedirs(self.delivered, 0o700, exist_ok=True)
            os.utime(path)
            os.replace(path, os.path.join(self.delivered, os.path.basename(path)))
        except OSError:
            remove_file(path)

    def trim_delivered(self, days: float) -> None:
        """Removes the delivered records that are older than this, and the oldest of those that crowd new ones."""
        room = 0.0 if self.shortage() else self.limit_bytes * _DELIVERED_UNTIL - self.outbox_bytes()
        oldest = time.time() - days * 86400
        for path, status in sorted(_files(self.delivered), key=lambda file: -file[1].st_mtime):
            room -= status.st_size
            if room < 0 or status.st_mtime <= oldest:
                remove_file(path)

    def shortage(self) -> str | None:
        """What the spool's disk has almost run out of: "space" or "inodes"."""
        disk = os.statvfs(self.path)
        if disk.f_blocks and disk.f_bfree * disk.f_frsize < min(_LEAST_FREE_BYTES, disk.f_blocks * disk.f_frsize / 4):
            return "space"
        return "inodes" if disk.f_ffree < min(_LEAST_FREE_INODES, disk.f_files / 4) else None

    def resend(self) -> None:
        """Moves the delivered records back to the outbox."""
        for path, _ in _files(self.delivered):
            with suppress(FileNotFoundError):
                if not os.path.exists(target := os.path.join(self.outbox, os.path.basename(path))):
                    os.replace(path, target)

    def rejected_count(self) -> int:
        return len(_files(self.rejected))

    def set_aside(self, path: str) -> None:
        """Moves a file to rejected/."""
        with suppress(FileNotFoundError):
            os.rename(path, os.path.join(self.rejected, f"{time.time_ns()}.{os.path.basename(path)[-200:]}"))

    def sweep(self) -> None:
        """Removes stray files over an hour old, left by a killed writer or by a hook that lost a race."""
        for folder in (self.live, self.outbox, self.cards, self.freed):
            for name in os.listdir(folder):
                path = os.path.join(folder, name)
                ownerless = name.endswith((".stop", ".fifo", ".stale")) and not os.path.exists(
                    path.rpartition(".")[0] + ".claim"
                )
                with suppress(OSError):
                    if (name.endswith(".tmp") or ownerless) and time.time() - os.lstat(path).st_mtime > 3600:
                        os.unlink(path)


def _files(folder: str) -> list[tuple[str, os.stat_result]]:
    files = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if not entry.name.startswith("."):
                    files.append((entry.path, entry.stat(follow_symlinks=False)))
    return files
