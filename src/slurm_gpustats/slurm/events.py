"""The times in which Slurm had nodes drained or down."""

import re

from slurm_gpustats.model.health import Drain
from slurm_gpustats.slurm.commands import run_slurm

_SECONDS = 30.0
_OUT_OF_SERVICE = ("DRAIN", "DRNG", "DOWN", "FAIL")


def read_drains(cluster: str, since: float) -> list[Drain]:
    """Returns those that lasted beyond this time.

    Raises UnreachableError, as it does for anyone but an operator where slurmdbd has PrivateData=events.
    """
    command = ["sacctmgr", "-nP", "show", "event", "Event=Node", f"Clusters={cluster}", f"Start=uts{max(1, since):.0f}"]
    output = run_slurm([*command, "format=NodeName,Start,End,State,Reason"], _SECONDS)
    # A reason can hold bars and line breaks, and sacctmgr has no other delimiter.
    _, *cells = re.split(r"^([^|\s]+)\|(\d{1,10})\|(\d{1,10}|Unknown)\|([^|\s]*)\|", output, flags=re.MULTILINE)
    events = (cells[first : first + 5] for first in range(0, len(cells), 5))
    return [
        Drain(cluster, node, float(start), float(end) if end.isdigit() else None, state, " ".join(reason.split()))
        for node, start, end, state, reason in events
        if state.startswith(_OUT_OF_SERVICE)
    ]
