"""One line of JSON each way. A request names a query and holds it as data; an answer holds records or an error.

A request is checked field by field. An answer can be large and comes from the service, so its records travel as plain
lists. That is why both sides must have the same records, which `protocol_version` checks.
"""

import binascii
import json
from functools import cache
from typing import Any, get_args

from slurm_gpustats import __version__
from slurm_gpustats.codec import encode
from slurm_gpustats.store.data_source import QUERIES

LARGEST_REQUEST_BYTES = 2**20


@cache
def protocol_version() -> str:
    """Returns the release, with a checksum of the queries' names and their records' fields.

    It changes with any of them, so that a service that was started before an upgrade is never misread.
    """
    layout = repr([(name, _layout(each.argument_type), _layout(each.answer_type)) for name, each in QUERIES.items()])
    return f"{__version__}+{binascii.crc32(layout.encode()):08x}"


@cache
def _layout(kind: Any) -> object:
    if hasattr(kind, "_fields"):
        return kind._fields, *map(_layout, kind.__annotations__.values())
    return tuple(map(_layout, get_args(kind)))


def pack_result(result: Any, warning: str | None = None) -> bytes:
    answer = {"result": result, "warning": warning}
    return json.dumps(answer, separators=(",", ":"), check_circular=False, default=encode).encode()
