"""Writes to the terminal, and to files that the user names."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO

from slurm_gpustats.atomic_file import write_atomically
from slurm_gpustats.errors import InputError
from slurm_gpustats.render.forms import Forms, OutputOptions, render
from slurm_gpustats.render.terminal import detect_terminal, printable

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


def present(forms: Forms, wanted: OutputOptions, stream: TextIO | None = None) -> None:
    """Writes a result's page if one is wanted, and prints the result in the wanted form."""
    stream = stream or sys.stdout
    if wanted.html and forms.page:
        write_file(wanted.html, forms.page())
    # Indenting makes the json module use its slow pure-Python encoder, so it is done only for a terminal.
    for text in render(forms, wanted, detect_terminal(stream), indented=stream.isatty()):
        emit(text, stream)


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
