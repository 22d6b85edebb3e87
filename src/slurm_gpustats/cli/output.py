"""Writes to the terminal, and to files that the user names."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from slurm_gpustats.atomic_file import write_atomically
from slurm_gpustats.errors import InputError
from slurm_gpustats.render.terminal import detect_terminal, printable

SCHEMA = 1
_LONGEST_MESSAGE = 900


def show(lines: Sequence[str], stream: TextIO | None = None) -> None:
    """Prints lines for people, in the characters that the terminal can show."""
    stream = stream or sys.stdout
    if lines:
        emit(detect_terminal(stream).finished(lines), stream)


def emit(text: str, stream: TextIO | None = None) -> None:
    """Writes text as it is, in UTF-8 whatever the locale."""
    stream = stream or sys.stdout
    stream.flush()
    stream.buffer.write(text.encode(errors="backslashreplace"))
    stream.buffer.flush()


def json_text(document: dict[str, Any], stream: TextIO | None = None) -> str:
    # Indenting makes the json module use its slow pure-Python encoder, so it is done only for a terminal.
    return json_dump(document, indented=(stream or sys.stdout).isatty())


def json_dump(document: dict[str, Any], indented: bool) -> str:
    return json.dumps({"schema": SCHEMA, **document}, indent=2 if indented else None) + "\n"


def emit_json_jobs(jobs: Iterable[dict[str, Any]], rest: dict[str, Any]) -> None:
    """Writes what `json_text` would of {"jobs": jobs, **rest}, one job at a time."""
    indented, has_begun = sys.stdout.isatty(), False
    head, between, tail = json_dump({"jobs": [None, None], **rest}, indented).split("null")
    for job in jobs:
        text = json.dumps(job, indent=2 if indented else None).replace("\n", between[1:])
        emit((between if has_begun else head) + text)
        has_begun = True
    emit(tail if has_begun else json_dump({"jobs": [], **rest}, indented))


def complain(message: str) -> None:
    """Prints a message on stderr, as one line. A very long one repeats the user's input, so it loses its middle."""
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    show([f"sgpu: {printable(' '.join(message.splitlines()))}"], sys.stderr)


def warn(message: str) -> None:
    complain(f"warning: {message}")


def write_file(path: str, text: str) -> None:
    """Writes to a path, or to stdout for "-".

    A plain file is replaced in one step, since a collector or a browser may be reading it.
    """
    if path == "-":
        emit(text)
        return
    target = os.path.realpath(path)
    in_place = os.path.exists(path) and not (os.path.isfile(target) and os.access(os.path.dirname(target), os.W_OK))
    content = text.encode(errors="backslashreplace")
    try:
        if in_place:  # a pipe or a device, or a file in a folder that is not ours
            with open(path, "wb") as file:
                file.write(content)
        else:
            write_atomically(target, content, mode=None, durable=False)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from None
