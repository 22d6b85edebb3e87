"""Plays back what `watch nvidia-smi >log` records: one screen, and then only the characters that changed."""

import re
from collections.abc import Iterable, Iterator

_CODE = r"\x1b(?:\[([?\d;]{0,40})([@-~])|[()].|[^\[()\n])"
_CODES = re.compile(_CODE)
_TOKEN = re.compile(_CODE + r"|([\r\n\b\t])|([^\x00-\x1f]+)")
_SETUP = re.compile(r"\x1b\[1;\d+r")  # curses begins by making the whole screen scroll
_MOST_ROWS, _MOST_COLUMNS = 300, 500
_LONGEST_CODE = 44
_FRAMES_AT_ONCE = 50


def is_recording(start: str) -> bool:
    return bool(_SETUP.search(start)) and "NVIDIA-SMI" in start


def without_codes(text: str) -> str:
    """The text without colours and the like."""
    return _CODES.sub("", text) if "\x1b" in text else text


def frames(texts: Iterable[str]) -> Iterator[str]:
    """The text of the screen after each time that it was drawn."""
    screen, rest = _Screen(), ""
    for text in texts:
        text = rest + text
        cut = text.rfind("\x1b", -_LONGEST_CODE)  # a code may go on in the next piece
        text, rest = (text, "") if cut < 0 else (text[:cut], text[cut:])
        yield from screen.play(text)
    yield from screen.play(rest)
    yield screen.text()


class _Screen:
    """As much of a terminal as curses uses to draw. Lines that it scrolls are below the table, and do not matter."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._row = self._column = self._row_drawn = 0
        self._last_character = " "
        self._frames: list[str] = []

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def play(self, text: str) -> Iterator[str]:
        for token in _TOKEN.finditer(text):
            arguments, code, control, letters = token.groups()
            if letters:
                self._write(letters)
            elif control:
                across = {"\r": 0, "\b": self._column - 1, "\t": self._column // 8 * 8 + 8}
                self._move(self._row + (control == "\n"), across.get(control, self._column))
            elif code and "?" not in arguments:
                self._obey(code, *(min(int(number or 0), _MOST_COLUMNS) for number in f"{arguments};".split(";")[:2]))
            if len(self._frames) >= _FRAMES_AT_ONCE:
                yield self._take_frames()
        yield self._take_frames()

    def _take_frames(self) -> str:
        text, self._frames = "".join(self._frames), []
        return text

    def _obey(self, code: str, first: int, second: int) -> None:
        row, column, count = self._row, self._column, first or 1
        moves = {
            "H": (count - 1, second - 1),
            "d": (count - 1, column),
            "G": (row, count - 1),
            "A": (row - count, column),
            "B": (row + count, column),
            "C": (row, column + count),
            "D": (row, column - count),
        }
        if code in moves:
            self._move(*moves[code])
        elif code == "b":
            self._write(self._last_character * count)
        elif code == "X":
            self._replace(column, column + count, " " * count)
        elif code == "P":
            self._replace(column, column + count, "")
        elif code == "@":
            self._replace(column, column, " " * count)
        elif code == "K" and first == 1:
            self._replace(0, column + 1, " " * (column + 1))
        elif code in "KJ":
            self._replace(0 if first else column, _MOST_COLUMNS, "")
            if code == "J":
                del self._lines[0 if first else row + 1 :]

    def _move(self, row: int, column: int) -> None:
        self._row, self._column = max(0, min(row, _MOST_ROWS)), max(0, min(column, _MOST_COLUMNS))

    def _write(self, letters: str) -> None:
        self._replace(self._column, self._column + len(letters), letters)
        self._move(self._row, self._column + len(letters))
        self._last_character = letters[-1]

    def _replace(self, start: int, stop: int, letters: str) -> None:
        if self._row < self._row_drawn:  # each screen is drawn from the top down
            self._frames.append(self.text())
        self._row_drawn = self._row
        self._lines += [""] * (self._row + 1 - len(self._lines))
        line = self._lines[self._row]
        self._lines[self._row] = (line[:start].ljust(start) + letters + line[stop:])[:_MOST_COLUMNS]
