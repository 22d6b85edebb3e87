"""The node's folder of records that have not reached the database. Only its owner, root, can enter it.

live/      each running job's files, such as its checkpoint (see run_files.py)
outbox/    finished records
cards/     the node's inventory and its cards' sums for the latest hours
freed/     the cards whose jobs have just ended
rejected/  files that are not records, set aside for the admin
"""

import errno
import os
import time
from contextlib import suppress

from slurm_gpustats.model.cards import CardRecord
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.node.spool.record_file import CARD_RECORD, NODE_RECORD, pack, write_file

_FOLDERS = ("live", "outbox", "cards", "freed", "rejected")
_TIMELINES_UNTIL = 0.8  # of the size limit


class Spool:
    def __init__(self, path: str, limit_mib: float) -> None:
        self.path = path
        self.limit_bytes = limit_mib * 2**20
        self.live, self.outbox, self.cards, self.freed, self.rejected = (os.path.join(path, name) for name in _FOLDERS)
        self.courier_lock = os.path.join(path, "courier.lock")
        self.courier_fifo = os.path.join(path, "courier.fifo")

    def create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        if os.lstat(self.path).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user", self.path)
        for folder in (self.live, self.outbox, self.cards, self.freed, self.rejected):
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
