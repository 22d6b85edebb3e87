"""A spool file: one record in JSON, with its kind and the version of its format."""

import json
import os
from contextlib import suppress
from typing import Any, TypeVar

from slurm_gpustats.core.codec import DecodeError, decode, encode
from slurm_gpustats.core.records import RECORD_VERSION

T = TypeVar("T")
_LARGEST_BYTES = 16 * 2**20


class NewerRecordError(Exception):
    """A later release wrote it, so it is left for that release."""


def pack(record: Any) -> bytes:
    """A list's items are written one by one: all of a node's GPUs at once would add a twentieth to a sampler."""
    fields = [
        b'"%b":%b' % (name.encode(), b"[%b]" % b",".join(map(_text, value)) if type(value) is list else _text(value))
        for name, value in record._asdict().items()
    ]
    return b'{"version":%d,"kind":%b,"record":{%b}}' % (RECORD_VERSION, _text(type(record).__name__), b",".join(fields))


def _text(value: Any) -> bytes:
    return json.dumps(encode(value), separators=(",", ":")).encode()


def unpack(content: bytes, *kinds: type[T]) -> T:
    try:
        envelope = json.loads(content)
    except (ValueError, RecursionError):
        raise DecodeError("it is not whole JSON") from None
    version = envelope.get("version") if isinstance(envelope, dict) else None
    if type(version) is int and version > RECORD_VERSION:
        raise NewerRecordError(f"it has format {version}, and this release reads up to {RECORD_VERSION}; upgrade sgpu")
    for kind in kinds:
        if version == RECORD_VERSION and envelope.get("kind") == kind.__name__:
            return decode(kind, envelope.get("record"))
    raise DecodeError("it is not a record of sgpu's")


def read_file(path: str, *kinds: type[T]) -> T:
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise DecodeError("it is not a plain file")
    with open(path, "rb") as file:
        return unpack(file.read(_LARGEST_BYTES), *kinds)


def write_file(path: str, content: bytes) -> None:
    """Whole or not at all, even if the power fails."""
    folder, name = os.path.split(path)
    unfinished = os.path.join(folder, f".{name}.{os.getpid()}.tmp")
    try:
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fdatasync(file.fileno())
        os.replace(unfinished, path)
    except OSError:
        remove_file(unfinished)
        raise


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
