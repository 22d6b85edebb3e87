"""Bytes to lines, whatever the compression, encoding and line ends, in flat memory."""

import codecs
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from slurm_gpustats.core.errors import InputError

LONGEST_LINE = 2**20
_CHUNK = 2**16
_NOT_TEXT = {b"PK\x03\x04": "a zip or spreadsheet file", b"\xfd7zX": "an xz file", b"\x28\xb5\x2f\xfd": "a zstd file"}
_NOT_TEXT |= {b"\xd0\xcf\x11\xe0": "a spreadsheet file", b"BZh9": "a bzip2 file"}


class Lines:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.number = 0
        self.is_unfinished = False
        """Whether the current line is a last one without a line end, and so perhaps cut short."""
        self.gzip_cut_short = False

    def __iter__(self) -> Iterator[str]:
        rest, after_return = "", False
        for text in self._texts():
            text = text.replace("\0", "").replace("\ufeff", "")  # a crash leaves NULs; joined files have inner BOMs
            if not text:
                continue
            text, after_return = text.removeprefix("\n") if after_return else text, text.endswith("\r")
            *lines, rest = (rest + text.replace("\r\n", "\n").replace("\r", "\n")).split("\n")
            if len(rest) > LONGEST_LINE or (lines and len(lines[0]) > LONGEST_LINE):
                raise InputError(f"line {self.number + 1} is longer than 1 MiB, so this is no GPU log")
            for line in lines:
                self.number += 1
                yield line
        if rest:
            self.number, self.is_unfinished = self.number + 1, True
            yield rest

    def _texts(self) -> Iterator[str]:
        head, chunks = _peek(iter(self._chunks))
        if head.startswith(b"\x1f\x8b"):
            head, chunks = _peek(self._inflated(chunks))
        if kind := _NOT_TEXT.get(head[:4]):
            raise InputError(f"this is {kind}; unpack it, or save it as CSV")
        encoding = "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
        return map(codecs.getincrementaldecoder(encoding)("replace").decode, chunks)

    def _inflated(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        for chunk in chunks:
            while chunk:
                if inflater.eof:  # several gzip files, joined
                    if not (chunk := chunk.lstrip(b"\0")):
                        break
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
                try:
                    yield inflater.decompress(chunk, _CHUNK)
                except zlib.error as error:
                    raise InputError(f"its gzip data is damaged after line {self.number} ({error})") from None
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
        self.gzip_cut_short = not inflater.eof


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        if len(head := head + chunk) >= 4:
            break
    return head, chain([head], chunks)
