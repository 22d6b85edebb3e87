"""Feeds a parser damaged copies of sound inputs. It must give a result or an error of its own, and soon."""

import copy
import itertools
import json
import random
import signal
import time

_PIECES = [
    *"[](){},-_+.:%=#*/\\\"' \t\n\0",
    "0",
    "9" * 10,
    "9" * 5000,
    "1e999",
    "nan",
    "-1",
    "é",
    "٣",
    "²",
    "\udcff",
    "[1-99999]",
]
_VALUES = [
    None,
    True,
    0,
    -1,
    2**31,
    2**63 - 1,
    2**64,
    1e-300,
    3e10,
    1e18,
    -1e18,
    1e308,
    "",
    "x",
    "\0",
    "\ud800",
    "é" * 300,
]
_VALUES += ["9999-12-31", "2026-02-30", [], [[]], [None], [0] * 300, {}, {"": 1}]
_CPU_SECONDS = 5


class TooSlow(BaseException):
    """Not an Exception, so that the parser cannot take it for bad input."""


class Fuzzer:
    def __init__(self, seconds):
        """Without `seconds`, it makes a fixed number of tries from a fixed seed."""
        self._seconds, self._chance = seconds, random.Random(None if seconds else 1)

    def made_by(self, make, parse, errors, tries):
        """`make` is given the source of chance, and returns an input."""
        self._run(parse, lambda: make(self._chance), errors, tries)

    def texts(self, parse, sound, errors, tries=1500):
        self._run(parse, lambda: self._damaged_text(self._chance.choice(sound), sound), errors, tries)

    def documents(self, parse, sound, errors, tries=150):
        """`sound` are JSON texts. Most copies are still JSON, with a few odd values."""
        documents = list(map(json.loads, sound))

        def damaged():
            if self._chance.random() < 0.1:
                return self._damaged_text(self._chance.choice(sound), sound).encode(errors="surrogateescape")
            document = copy.deepcopy(self._chance.choice(documents))
            for _ in range(self._chance.choice((1, 1, 2, 3))):
                self._damage(document)
            return json.dumps(document).encode()

        self._run(parse, damaged, errors, tries)

    def _run(self, parse, new_input, errors, tries):
        def interrupt(number, frame):
            raise TooSlow

        previous, deadline, results = (
            signal.signal(signal.SIGPROF, interrupt),
            time.monotonic() + (self._seconds or 0),
            0,
        )
        try:
            for count in itertools.count(1):
                given = new_input()
                signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
                try:
                    parse(given)
                    results += 1
                except errors:
                    pass
                except BaseException as error:
                    raise AssertionError(f"{error!r:.200} for {given!r:.3000}") from error
                if count >= tries and time.monotonic() > deadline:
                    break
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
        print(f"{count:,} inputs, of which {results:,} gave a result")
        assert results > count / 100, "nearly all is refused, so little of the parser is tried"

    def _damaged_text(self, text, others):
        chance = self._chance
        for _ in range(chance.choice((1, 1, 2, 3, 8))):
            start = chance.randrange(len(text) + 1)
            end, other = start + chance.choice((0, 0, 1, 2, 10)), chance.choice(others)
            piece = chance.choice(
                (
                    chance.choice(_PIECES),
                    "",
                    other[chance.randrange(len(other)) :][:20],
                    text[start:end] * chance.choice((2, 999)),
                )
            )
            text = text[:start] + piece + text[end:]
        return text

    def _damage(self, value):
        chance = self._chance
        while value:
            key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
            if isinstance(value[key], dict | list) and value[key] and chance.random() < 0.93:
                value = value[key]
                continue
            if chance.random() < 0.1:
                del value[key]
            elif isinstance(value, dict) and chance.random() < 0.1:
                value[str(chance.choice(_VALUES))] = value.pop(key)
            else:
                alike = [each for each in _VALUES if isinstance(each, str) == isinstance(value[key], str)]
                value[key] = copy.deepcopy(chance.choice(chance.choice((alike, alike, _VALUES))))
            return
