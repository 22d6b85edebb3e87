"""One line of JSON each way. A request names a query and holds it as data; an answer holds records or an error.

A request is checked field by field. An answer can be large and comes from the service, so its records travel as plain
lists. That is why both sides must have the same records, which `protocol_version` checks.
"""

import binascii
import json
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

from slurm_gpustats import __version__
from slurm_gpustats.core import query
from slurm_gpustats.core.records import Job

LARGEST_REQUEST_BYTES = 2**20
# For each method of a Source, the types of its query and of its answer.
METHODS: dict[str, tuple[Any, Any]] = {
    "about": (None, query.About),
    "jobs": (query.JobQuery, list[Job]),
    "usage": (query.UsageQuery, list[query.UsageRow]),
    "losses": (query.LossQuery, list[query.LossRow]),
    "cards": (query.Filter, query.CardReport),
    "health": (query.Filter, query.HealthReport),
}


@cache
def protocol_version() -> str:
    """It changes with any record's fields, so that a service that was started before an upgrade is never misread."""
    layout = repr([_layout(kind) for kinds in METHODS.values() for kind in kinds])
    return f"{__version__}+{binascii.crc32(layout.encode()):08x}"


@cache
def _layout(kind: Any) -> object:
    if hasattr(kind, "_fields"):
        return kind._fields, *map(_layout, kind.__annotations__.values())
    return tuple(map(_layout, get_args(kind)))


def pack_result(result: Any) -> bytes:
    return json.dumps({"result": result}, separators=(",", ":"), check_circular=False, default=_base64).encode()


def unpack_result(method: str, result: Any) -> Any:
    return (_builder(METHODS[method][1]) or list)(result)


def _base64(content: bytes) -> str:
    return binascii.b2a_base64(content, newline=False).decode()


@cache
def _builder(kind: Any) -> Callable[[Any], Any] | None:
    """None for what JSON already gives as it is."""
    origin, parts = get_origin(kind), get_args(kind)
    if hasattr(kind, "_fields"):
        return _record_builder(kind)
    if origin is tuple:
        return tuple
    if origin is None:
        return binascii.a2b_base64 if kind is bytes else None
    inner = _builder(parts[1] if origin is dict else parts[0])
    if inner is None:
        return None
    if origin is UnionType:
        return lambda value: None if value is None else inner(value)
    if origin is dict:
        return lambda value: dict(zip(value, map(inner, value.values()), strict=True))
    return lambda value: list(map(inner, value))


def _record_builder(kind: Any) -> Callable[[Any], Any]:
    builders = enumerate(map(_builder, kind.__annotations__.values()))
    nested = [(position, builder) for position, builder in builders if builder]

    def build(values: list[Any]) -> Any:
        for position, builder in nested:
            values[position] = builder(values[position])
        return tuple.__new__(kind, values)

    return build
