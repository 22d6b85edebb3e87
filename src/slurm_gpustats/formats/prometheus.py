"""Prometheus's text format, as node_exporter's textfile collector reads it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Family(NamedTuple):
    """A metric, with its samples as pairs of labels and a value."""

    name: str
    help: str
    samples: Sequence[tuple[Mapping[str, str | None], float | None]]


def exposition(families: list[Family]) -> str:
    """The text for these metrics, all as gauges. An unknown value has no sample, rather than a zero."""
    lines = []
    for name, meaning, samples in families:
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
        lines += [f"{name}{_labels(labels)} {float(value)!r}" for labels, value in samples if value is not None]
    return "\n".join(lines) + "\n"


def _labels(labels: Mapping[str, str | None]) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items() if value)
    return f"{{{pairs}}}" if pairs else ""
