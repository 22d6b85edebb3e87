"""The one place that turns the bytes of a user's file into text."""

import io
import json


def open_text(file: io.BufferedReader, errors: str = "replace", by_mark_only: bool = False) -> io.TextIOWrapper:
    """Returns the file as a stream of text, in UTF-8, UTF-16 or UTF-32. Its line ends are left as they are.

    The first four bytes tell the encoding. A file that may start with NULs needs `by_mark_only`: its first three
    bytes are enough for a byte order mark, and too few for the NULs to pass for UTF-32.
    """
    count = 3 if by_mark_only else 4
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(count)[:count]), errors, newline="")
