"""Turns a GPU log into a run, with the sampler's own statistics."""

import hashlib
import os
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from slurm_gpustats.accounting.reconcile import run_id_for
from slurm_gpustats.formats.logs import columns
from slurm_gpustats.formats.logs.layout import RowReader
from slurm_gpustats.formats.logs.text import Lines
from slurm_gpustats.formats.logs.timing import Timed, Timing
from slurm_gpustats.model.enums import Ending, GpuMode, ReadingSource, ReasonCode, RunSource
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import MEMORY, MEMORY_TOTAL, METRICS, POWER, UTIL, VIDEO_KEYS
from slurm_gpustats.model.node_record import Gpu, Host, NodeRecord, NodeRun
from slurm_gpustats.model.readings import Fact, Missing, Reading, Span, Total
from slurm_gpustats.model.settings import Settings
from slurm_gpustats.model.units import plural
from slurm_gpustats.slurm.hook_environment import storable
from slurm_gpustats.standalone.owner import own_info
from slurm_gpustats.stats.accumulator import Accumulator

_NODE = "gpu"
_NOT_IN_LOG = Reason(ReasonCode.NOT_RECORDED, "the log has no such column")
_BLANK = Reason(ReasonCode.NO_DATA, "the log has no value for it")
_GRAPHICS = "graphics_activity_percent"
# The accumulator relates utilisation to the video engines, and power and memory to utilisation, so order matters.
_ORDER = dict.fromkeys(VIDEO_KEYS, -1) | {POWER: 1, MEMORY: 1}


class LogOptions(NamedTuple):
    columns: str | None = None
    interval: float | None = None
    gpus: int | None = None
    date_order: str | None = None


class Imported(NamedTuple):
    record: NodeRecord
    warnings: list[str]


def import_log(name: str, file: BinaryIO, options: LogOptions, settings: Settings) -> Imported:
    lines = Lines(file)
    reader = RowReader(lines, options.columns, options.date_order)
    timing = Timing(reader, options.interval, options.gpus)
    origin = time.time() if timing.origin is None else timing.origin
    logged: dict[str, _LoggedGpu] = {}
    for timed in timing:
        gpu = logged.get(timed.gpu) or logged.setdefault(timed.gpu, _LoggedGpu(origin, settings))
        gpu.add(timed, reader.layout.source if reader.layout else ReadingSource.LOG)

    in_order = sorted(logged.items(), key=lambda item: (len(item[0]), item[0]))
    gpus = [gpu.result(label, position) for position, (label, gpu) in enumerate(in_order)]
    length = max(gpu.until for gpu in logged.values())
    node_run = NodeRun(_NODE, origin, origin + length, Ending.LOG, Host(unavailable=_NOT_IN_LOG))
    info = own_info()._replace(name=storable(os.path.basename(name)), undated=timing.origin is None or None)
    # The id comes from the values and not the file's bytes, so the same log, compressed or saved anew, is the same run.
    run_id = run_id_for(timing.origin, round(length, 3), [gpu.fingerprint() for _, gpu in in_order])
    return Imported(
        NodeRecord(run_id, 0, RunSource.IMPORT, info, node_run, gpus, run_id),
        [*timing.notes, *_warnings(lines, reader)],
    )


class _LoggedGpu:
    def __init__(self, origin: float, settings: Settings) -> None:
        self._accumulator = Accumulator(origin, settings, _NOT_IN_LOG)
        self._digest = hashlib.sha256()
        self._labels: dict[str, str] = {}
        self._held: dict[str, float | None] = {}
        self._source = ReadingSource.LOG
        self._since = self.until = 0.0

    def add(self, timed: Timed, source: ReadingSource) -> None:
        """Adds a row. Logs often poll faster than the sensors change, so up to a second of equal rows is joined."""
        if timed.row.values != self._held or timed.start != self.until or timed.end - self._since > 1:
            self._flush()
            self._held, self._since, self._source = timed.row.values, timed.start, source
        self._labels, self.until = timed.row.labels, timed.end

    def fingerprint(self) -> str:
        return self._digest.hexdigest()

    def result(self, label: str, position: int) -> Gpu:
        self._flush()
        uuid, is_slice = storable(self._labels.get(columns.UUID)), label.startswith(("GPU-I", "GPU-CI"))
        number = label.replace("GPU-", "").replace("GPU", "").replace(" ", "")
        slot = number if columns.INDEX in self._labels else str(position)
        model = storable(self._labels.get(columns.MODEL))
        return self._accumulator.result(
            Gpu(_NODE, storable(slot) or "0", uuid, model, GpuMode.MIG if is_slice else GpuMode.FULL)
        )

    def _flush(self) -> None:
        if self._held:
            self._digest.update(repr(sorted(self._held.items())).encode())
            self._accumulator.add(self._readings(dict(self._held)), self.until, 0.0)
        self._held = {}

    def _readings(self, values: dict[str, float | None]) -> Iterator[Reading]:
        used, free, reserved = values.get(MEMORY), values.pop(columns.FREE, None), values.pop(columns.RESERVED, None)
        if values.get(MEMORY_TOTAL) is None and used is not None and free is not None:
            values[MEMORY_TOTAL] = used + free + (reserved or 0)
        if values.get(UTIL) is None and _GRAPHICS in values:
            values[UTIL] = values[_GRAPHICS]
        for key in sorted(values, key=lambda key: _ORDER.get(key, 0)):
            value, kind = values[key], METRICS[key].kind
            if value is None:
                yield Missing(key, _BLANK)
            elif kind == "fact":
                yield Fact(key, value)
            else:
                yield (
                    Total(key, value) if kind == "counter" else Span(key, self._since, self.until, value, self._source)
                )


def _warnings(lines: Lines, reader: RowReader) -> list[str]:
    warnings = []
    if reader.first_skipped:
        number, text = reader.first_skipped
        warnings.append(f"skipped {plural(reader.skipped, 'line')}, the first being line {number}: {text!r}")
    if lines.gzip_cut_short:
        warnings.append("its gzip data is cut short; what came before is used")
    if reader.stamps.guessed:
        warnings.append(
            f"{reader.stamps.guessed} may have the day or the month first; if the date is wrong, give --date-order"
        )
    return warnings
