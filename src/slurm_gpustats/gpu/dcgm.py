"""Profiling metrics for cards before Hopper, from a `dcgmi dmon` that runs beside the job."""

import os
import threading
import time
from collections import deque
from contextlib import suppress

from slurm_gpustats.core.metrics import GRAPHICS_ACTIVITY, UTIL
from slurm_gpustats.core.readings import Missing, Reading, Span
from slurm_gpustats.core.records import Reason
from slurm_gpustats.core.settings import SamplerSettings
from slurm_gpustats.core.spawn import capture, spawn_piped
from slurm_gpustats.formats import dcgmi
from slurm_gpustats.gpu.device import GpuError, Identity

_SIGTERM = 15  # SIGKILL of a DCGM client has frozen a card
_BLANK = Reason("no_data", "DCGM gave no value")
_KEYS = [key for _, _, key in dcgmi.PROFILING_FIELDS]
_INTERVAL_SECONDS = 1.0


class DcgmMonitor:
    def __init__(self, settings: SamplerSettings, identity: Identity) -> None:
        self._program, self._identity = settings.dcgmi, identity
        # With this variable set, dcgmi prints a warning and may print nothing else.
        self._environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        self._rows: deque[tuple[float, float, list[float | None]]] = deque(maxlen=256)
        self._failure: str | None = None
        self._reader: threading.Thread | None = None
        self._lock = threading.Lock()
        self._pid: int | None = None
        self._closed = False

    def read(self, now: float) -> list[Reading]:
        if self._reader is None:
            self._reader = threading.Thread(target=self._follow, daemon=True)
            self._reader.start()
        if self._failure and not self._rows:
            raise GpuError("dcgm_failed", self._failure)
        origin = time.monotonic() - now
        readings: list[Reading] = []
        while self._rows:
            start, end, ratios = self._rows.popleft()
            values = dict(zip(_KEYS, ratios, strict=True))
            if self._identity.instance:
                values[UTIL] = values[GRAPHICS_ACTIVITY]
            readings += [
                Span(key, start - origin, end - origin, ratio * 100, "dcgm")
                for key, ratio in values.items()
                if ratio is not None
            ]
            blank = [key for key, ratio in values.items() if ratio is None]
            readings += [Missing(key, _BLANK, end - origin) for key in blank]
        return readings

    def close(self) -> None:
        with self._lock, suppress(ProcessLookupError):
            self._closed = True
            if self._pid:
                os.kill(self._pid, _SIGTERM)

    def _follow(self) -> None:
        try:
            fields = ",".join(str(field_id) for field_id, _, _ in dcgmi.PROFILING_FIELDS)
            delay = f"{_INTERVAL_SECONDS * 1000:.0f}"
            command = [self._program, "dmon", "-e", fields, "-i", self._entity(), "-d", delay]
            with self._lock:
                if self._closed:
                    return
                self._pid, output = spawn_piped(command, self._environment)
            self._failure = f"dcgmi dmon ended: {self._collect(output)}"
        except OSError as error:
            self._failure = f"cannot use {self._program}: {error}"

    def _collect(self, output: int) -> str:
        """Queues rows until dcgmi ends, and returns its last other words."""
        last_words, since = "it gave no reason", 0.0
        with open(output, errors="replace") as lines:
            for line in lines:
                if row := dcgmi.parse_row(line, len(_KEYS)):
                    now = time.monotonic()
                    start = since if now - since < 2 * _INTERVAL_SECONDS else now - _INTERVAL_SECONDS
                    self._rows.append((start, now, row.values))
                    since = now
                elif len(line.split()) > 1 and not dcgmi.parse_header(line):
                    last_words = line.strip()[:200]
        return last_words

    def _entity(self) -> str:
        card, instance = self._identity.card_uuid, self._identity.instance
        _, text = capture([self._program, "discovery", "-c" if instance else "-l"], 20, self._environment)
        found = dcgmi.instance_ids(text).get((card, instance[0])) if instance else dcgmi.gpu_ids(text).get(card)
        if found is None:
            raise OSError(f"it does not list this GPU; is nv-hostengine running? It said: {text.strip()[:100]}")
        return f"i:{found}" if instance else str(found)
