"""One line of JSON each way. A request names a query and holds it as data; an answer holds records or an error.

A request is checked field by field. An answer can be large and comes from the service, so its records travel as plain
lists. That is why both sides must have the same records, which `protocol_version` checks.
"""

import binascii
import json
from functools import cache
from typing import Any, get_args

from slurm_gpustats import __version__
from slurm_gpustats.codec import decode_trusted, encode
from slurm_gpustats.model import queries
from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.card_summary import CardReport
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.queue import DemandQuery, DemandRow
from slurm_gpustats.model.runs import RecordedRun, RunRow

LARGEST_REQUEST_BYTES = 2**20
# For each method of a DataSource, the types of its query and of its answer.
METHODS: dict[str, tuple[Any, Any]] = {
    "about": (None, queries.About),
    "runs": (queries.RunQuery, list[RecordedRun]),
    "rows": (queries.RowQuery, list[RunRow]),
    "job_ids": (Filter, list[int | None]),
    "sync_state": (queries.SyncQuery, queries.SyncState | None),
    "merged_into": (list[str], dict[str, str]),
    "usage": (queries.UsageQuery, list[queries.UsageRow]),
    "losses": (queries.LossQuery, list[queries.LossRow]),
    "cards": (Filter, CardReport),
    "faults": (Filter, list[queries.GpuFault]),
    "loads": (Filter, list[queries.GpuLoad]),
    "demand": (DemandQuery, list[DemandRow]),
    "actions": (Filter, list[Action]),
}


@cache
def protocol_version() -> str:
    """Returns the release, with a checksum of the records' fields.

    It changes with any of them, so that a service that was started before an upgrade is never misread.
    """
    layout = repr([_layout(kind) for kinds in METHODS.values() for kind in kinds])
    return f"{__version__}+{binascii.crc32(layout.encode()):08x}"


@cache
def _layout(kind: Any) -> object:
    if hasattr(kind, "_fields"):
        return kind._fields, *map(_layout, kind.__annotations__.values())
    return tuple(map(_layout, get_args(kind)))


def pack_result(result: Any, warning: str | None = None) -> bytes:
    answer = {"result": result, "warning": warning}
    return json.dumps(answer, separators=(",", ":"), check_circular=False, default=encode).encode()


def unpack_result(method: str, result: Any) -> Any:
    return decode_trusted(METHODS[method][1], result)
