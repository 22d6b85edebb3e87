"""A log's bytes as numbered lines of text, in flat memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import filetype
import webencodings

from slurm_gpustats.errors import InputError

LONGEST_LINE = 2**20
_MARK_BYTES = 3  # the longest byte order mark


class Lines:
    """Iterates over a file's lines, whether it is plain or gzipped, in UTF-8 or UTF-16."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.number = 0
        self.is_unfinished = False
        """Whether the current line is a last one without a line end, and so perhaps cut short."""
        self.gzip_cut_short = False

    def __iter__(self) -> Iterator[str]:
        try:
            text = _open_text(self._file)
            while line := text.readline(LONGEST_LINE + 1):
                self.number += 1
                self.is_unfinished = not line.endswith("\n")
                # A crash leaves NULs in a file, and files that were joined have byte order marks inside.
                line = line.removesuffix("\n").replace("\0", "").replace("\ufeff", "")
                if len(line) > LONGEST_LINE:
                    raise InputError(f"line {self.number} is longer than 1 MiB, so this is no GPU log")
                yield line
        except EOFError:
            self.gzip_cut_short = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"its gzip data is damaged after line {self.number} ({error})") from None


def _open_text(file: BinaryIO) -> io.TextIOWrapper:
    """Detects gzip by the content and not the name, since a browser may unpack x.gz and keep its name."""
    stream: Any = file
    stream = io.BufferedReader(stream)  # so that the first bytes can be looked at, even in a pipe
    if filetype.guess_extension(stream.peek()) == "gz":
        stream = gzip.GzipFile(fileobj=stream)
    _, encoding = webencodings.decode(stream.peek(_MARK_BYTES)[:_MARK_BYTES], webencodings.UTF8)
    return io.TextIOWrapper(stream, encoding.codec_info.name, errors="replace")
