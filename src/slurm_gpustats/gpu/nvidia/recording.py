"""The file that `sgpu admin doctor --record` writes: a known load, and what the driver said meanwhile."""

import json
from typing import NamedTuple

from slurm_gpustats.gpu.nvidia.cuda_load import Load
from slurm_gpustats.gpu.nvidia.recorder import Answer

VERSION = 1


class Recording(NamedTuple):
    uuid: str
    load: Load
    answers: list[Answer]
    """Their times count from the start of the load's run."""


def recording_text(recording: Recording) -> str:
    """The file's text, as JSON lines that the admin can check before sharing: a header, then each answer."""
    header = {"recording": VERSION, "uuid": recording.uuid, "load": recording.load._asdict()}
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (header, *recording.answers))
