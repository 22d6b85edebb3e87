"""The files in the spool through which the hooks, a sampler and the courier coordinate one run. No pid is ever used.

NAME.claim       made by the Prolog, with the job's variables; locked for as long as the sampler lives
NAME.json        the latest checkpoint
NAME.stop        made by the Epilog, which then wakes the sampler through NAME.fifo. If the disk can take no
                 further file, the Epilog makes NAME.claim executable instead
NAME.stale       made by the sampler of a later run of the same job
NAME.question    made by the courier, which then wakes the sampler, when the policy asks whether the job is idle
NAME.answer      the sampler's answer to that
NAME.card-UUID   the run holds shards of this GPU; the file is not empty if another run has held some meanwhile
"""

import os
from contextlib import suppress

from slurm_gpustats.atomic_file import remove_file
from slurm_gpustats.codec import DecodeError
from slurm_gpustats.model.node_record import NodeRecord
from slurm_gpustats.model.questions import Answer
from slurm_gpustats.node.spool.folders import Spool
from slurm_gpustats.node.spool.record_file import NODE_RECORD, NewerRecordError, RecordKind, pack, read_file, write_file
from slurm_gpustats.node.spool.wake_fifo import wake

# Sequence numbers of final records. A running job's record has its age in milliseconds, so these two outrank it.
CLOSED_BY_COURIER = 2**60
FINISHED_BY_SAMPLER = CLOSED_BY_COURIER + 1
_ANSWER = RecordKind("Answer", Answer)


class RunFiles:
    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._folder, self.name = os.path.split(stem)
        self.path, self.wake_fifo, self.checkpoint = f"{stem}.claim", f"{stem}.fifo", f"{stem}.json"

    @property
    def from_epilog_alone(self) -> bool:
        """Whether the Epilog made these files, because no Prolog had."""
        return self.name.rpartition(".")[2].startswith("epilog")

    def record_id(self, made_at: float) -> str:
        return f"{self.name[-170:]}.{round(made_at * 1000)}"

    def made_at(self) -> float | None:
        """When the hook wrote the .claim file, or None if it is gone."""
        return _modified(self.path)

    def stopped_at(self) -> float | None:
        """When the Epilog came, or None if it has not."""
        with suppress(OSError):
            if (status := os.stat(self.path)).st_mode & 0o100:
                return status.st_ctime
        return _modified(f"{self._stem}.stop")

    def is_stale(self) -> bool:
        """Whether a later run of the same job has started on this node."""
        return os.path.exists(f"{self._stem}.stale")

    def environment(self) -> dict[str, str]:
        """The variables that the hook saved. On a full disk it saved none, but the file's name still gives the job."""
        with open(self.path, "rb") as file:
            pairs = [os.fsdecode(entry).partition("=") for entry in file.read(2**20).split(b"\0")]
        cluster, _, node_and_job = self.name.rpartition(".")[0].partition(".")
        node, _, job_id = node_and_job.rpartition(".")
        named = {"SLURM_CLUSTER_NAME": cluster, "SLURMD_NODENAME": node, "SLURM_JOB_ID": job_id}
        return named | {name: value for name, _, value in pairs if value}

    def read_checkpoint(self) -> NodeRecord | None:
        try:
            return read_file(self.checkpoint, NODE_RECORD)
        except FileNotFoundError:
            return None

    def ask(self, nonce: str) -> None:
        with suppress(OSError):
            write_file(f"{self._stem}.question", nonce.encode(), durable=False)
            wake(self.wake_fifo)

    def take_question(self) -> str | None:
        """Returns the nonce of the question that waits, if any."""
        with suppress(OSError), open(f"{self._stem}.question") as file:
            os.remove(file.name)
            return file.read()
        return None

    def give_answer(self, answer: Answer) -> None:
        if self.made_at() is not None:  # else the run has just ended, and nobody would remove the file
            write_file(f"{self._stem}.answer", pack(_ANSWER, answer), durable=False)

    def answer_to(self, nonce: str) -> Answer | None:
        with suppress(OSError, DecodeError, NewerRecordError):
            answer = read_file(f"{self._stem}.answer", _ANSWER)
            return answer if answer.nonce == nonce else None
        return None

    def outdate_earlier_runs(self) -> None:
        """Marks this job's other runs as stale if they had no Epilog, and wakes their samplers."""
        job = self.name.rpartition(".")[0]
        for other in list_run_files(self._folder):
            if other.name != self.name and other.name.rpartition(".")[0] == job and other.stopped_at() is None:
                _append(f"{other._stem}.stale")
                wake(other.wake_fifo)

    def announce_card(self, uuid: str) -> None:
        """Notes that this run holds the GPU.

        If another running job does too, it marks both as sharing it. Each run makes its own file before it looks for
        others, so of two that overlap at least one sees the other.
        """
        suffix = _card_suffix(uuid)
        _append(self._stem + suffix)
        for name in os.listdir(self._folder):
            if name.endswith(suffix) and name != self.name + suffix:
                other = RunFiles(os.path.join(self._folder, name.removesuffix(suffix)))
                if other.made_at() is not None and other.stopped_at() is None and not other.is_stale():
                    _append(other._stem + suffix, b"x")
                    _append(self._stem + suffix, b"x")

    def shares_card(self, uuid: str) -> bool:
        with suppress(OSError):
            return os.path.getsize(self._stem + _card_suffix(uuid)) > 0
        return False

    def remove(self) -> None:
        """Removes the run's files. The .claim file goes last, so that a crash leaves no other file without it."""
        for name in os.listdir(self._folder):
            if name.startswith(f"{self.name}.") and name != f"{self.name}.claim":
                remove_file(os.path.join(self._folder, name))
        remove_file(self.path)


def list_run_files(folder: str) -> list[RunFiles]:
    with suppress(FileNotFoundError):
        names = sorted(os.listdir(folder))
        return [
            RunFiles(os.path.join(folder, name.removesuffix(".claim"))) for name in names if name.endswith(".claim")
        ]
    return []


def held_devices(spool: Spool) -> set[str | None]:
    """The UUIDs of the GPUs that running jobs hold, as far as their checkpoints can be read."""
    held: set[str | None] = set()
    for files in (*list_run_files(spool.live), *list_run_files(spool.spare.live)):
        with suppress(OSError, DecodeError, NewerRecordError):
            record = files.read_checkpoint()
            held |= {gpu.uuid for gpu in (record.gpus if record else ())}
    return held


def _card_suffix(uuid: str) -> str:
    return ".card-" + uuid.replace("/", "_")


def _modified(path: str) -> float | None:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return None


def _append(path: str, content: bytes = b"") -> None:
    with suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(content)
