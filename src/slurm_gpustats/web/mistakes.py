"""Mistakes in a form. The page keeps what was entered, and shows the message beside its field."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from flask import g

from slurm_gpustats.errors import InputError

# The queries word their errors for the command line.
_NAMES_OF_FLAGS = {"-S": "From", "-E": "Until", "--month": "Month", "--by": "Group by", "-A": "Account"}
_NAMES_OF_FLAGS |= {"-r": "Partition", "-M": "Cluster", "-N": "Nodes", "-s": "State", "-u": "User"}
_NAMES_OF_FLAGS |= {"--workdir": "Folder", "--search": "Part of a name", "-j": "Job ids"}


class FieldError(InputError):
    """A mistake in one parameter."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def in_field(name: str) -> Iterator[None]:
    """Puts any bad input in its block down to this field."""
    try:
        yield
    except InputError as error:
        raise FieldError(name, str(error)) from None


@contextmanager
def form_kept() -> Iterator[None]:
    """Ends its block at bad input, so that the route goes on to show its form. The answer's status is then 400.

    The macros of fields.html show the message, from `g.mistake`.
    """
    try:
        yield
    except InputError as error:
        g.mistake = {"field": error.field if isinstance(error, FieldError) else None, "message": sentence(error)}


def sentence(error: Exception) -> str:
    """Returns an error as a sentence, with the forms' labels in place of flags."""
    message = re.sub(r"(?<![\w'-])--?[A-Za-z]+\b", lambda flag: _NAMES_OF_FLAGS.get(flag[0], flag[0]), str(error))
    return message[:1].upper() + message[1:] + ("" if message.endswith("?") else ".")
