"""The file that `sgpu admin doctor --record` writes: a known load, and what the driver said meanwhile."""

import json
from typing import NamedTuple

from slurm_gpustats.gpu.nvidia.cuda_load import Kernel, Load
from slurm_gpustats.gpu.nvidia.recorder import Answer

_VERSION = 1


class Recording(NamedTuple):
    uuid: str
    load: Load
    answers: list[Answer]
    """Their times count from the start of the load's run."""


def recording_text(recording: Recording) -> str:
    """The file's text, as JSON lines that the admin can check before sharing: a header, then each answer."""
    header = {"recording": _VERSION, "uuid": recording.uuid, "load": recording.load._asdict()}
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (header, *recording.answers))


def parse_recording(text: str) -> Recording:
    header, *answers = map(json.loads, text.splitlines())
    if header.get("recording") != _VERSION:
        raise ValueError(f"it is not a recording of version {_VERSION}")
    load = header["load"] | {"kernels": [Kernel(*each) for each in header["load"]["kernels"]]}
    return Recording(header["uuid"], Load(**load), [Answer(*each) for each in answers])
