"""A job's options for resources, as sbatch spells them."""

import math
import re
from typing import NamedTuple

Options = dict[str, str]
"""Values by the options' long names, without dashes. An option that takes no value has an empty one."""

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_PLAIN_VALUE = re.compile(r"[\w.,:+=/@%-]*", re.ASCII)


class Change(NamedTuple):
    """A new value for one option."""

    name: str
    before: str | None
    """None if the job had left it to the site's default."""
    after: str
    on_command_line: bool = False
    """If so, a line in the script would not change it."""


def option_words(options: Options) -> list[str]:
    """Returns the options as arguments for sbatch."""
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]


def options_of(words: list[str]) -> Options:
    """The reverse of `option_words`."""
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def memory_text(count: float) -> str:
    mebibytes = math.ceil(count / 2**20)
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def memory_bytes(text: str) -> float | None:
    """Returns the bytes in a value of --mem, which is in MiB unless it has a unit. None for 0, or for other text."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)B?", text.upper())
    return float(found[1]) * 1024 ** " KMGTP".index(found[2] or "M") or None if found else None


def time_seconds(text: str) -> float | None:
    """Returns the seconds in a value of --time, which Slurm rounds up to minutes. None for 0, or for other text."""
    found = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text)
    if not found:
        return None
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / 60) * 60 or None


def time_text(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return (f"{hours // 24}-" if hours >= 24 else "") + f"{hours % 24:02}:{minutes:02}:00"


def quoted(option: str) -> str:
    """An option as it is written in a script or at a prompt, both of which take single quotes."""
    name, _, value = option.partition("=")
    return option if _PLAIN_VALUE.fullmatch(value) else name + "='" + value.replace("'", "'\\''") + "'"


def directive(options: list[str]) -> str:
    return " ".join(("#SBATCH", *map(quoted, options)))
