"""Profiling metrics for cards before Hopper, from a `dcgmi dmon` that runs beside the job."""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from slurm_gpustats.formats import dcgmi
from slurm_gpustats.gpu.device import GpuError, Identity
from slurm_gpustats.model.enums import ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import GRAPHICS_ACTIVITY, UTIL
from slurm_gpustats.model.readings import Missing, Reading, Span
from slurm_gpustats.settings.site import SamplerSettings

_BLANK = Reason(ReasonCode.NO_DATA, "DCGM gave no value")
_KEYS = [key for _, _, key in dcgmi.PROFILING_FIELDS]
_INTERVAL_SECONDS = 1.0
_OPTIONS: dict[str, Any] = {
    "stdin": subprocess.DEVNULL,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "errors": "replace",
    "start_new_session": True,
}


class DcgmMonitor:
    """Starts `dcgmi dmon` for one device at the first `read`, and queues its rows between reads."""

    def __init__(self, settings: SamplerSettings, identity: Identity) -> None:
        self._program, self._identity = settings.dcgmi, identity
        # With this variable set, dcgmi prints a warning and may print nothing else.
        self._environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        self._rows: deque[tuple[float, float, list[float | None]]] = deque(maxlen=256)
        self._failure: str | None = None
        self._reader: threading.Thread | None = None
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._closed = False

    def read(self, now: float) -> list[Reading]:
        if self._reader is None:
            self._reader = threading.Thread(target=self._follow, daemon=True)
            self._reader.start()
        if self._failure and not self._rows:
            raise GpuError(ReasonCode.DCGM_FAILED, self._failure)
        origin = time.monotonic() - now
        readings: list[Reading] = []
        while self._rows:
            start, end, ratios = self._rows.popleft()
            values = dict(zip(_KEYS, ratios, strict=True))
            if self._identity.instance:
                values[UTIL] = values[GRAPHICS_ACTIVITY]
            readings += [
                Span(key, start - origin, end - origin, ratio * 100, ReadingSource.DCGM)
                for key, ratio in values.items()
                if ratio is not None
            ]
            blank = [key for key, ratio in values.items() if ratio is None]
            readings += [Missing(key, _BLANK, end - origin) for key in blank]
        return readings

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process:
                self._process.terminate()  # never SIGKILL: killing a DCGM client that way has frozen a card

    def _follow(self) -> None:
        try:
            fields = ",".join(str(field_id) for field_id, _, _ in dcgmi.PROFILING_FIELDS)
            delay = f"{_INTERVAL_SECONDS * 1000:.0f}"
            command = [self._program, "dmon", "-e", fields, "-i", self._entity(), "-d", delay]
            with self._lock:
                if self._closed:
                    return
                self._process = subprocess.Popen(command, env=self._environment, **_OPTIONS)
            self._failure = f"dcgmi dmon ended: {self._collect(self._process.stdout or ())}"
        except (OSError, subprocess.TimeoutExpired) as error:
            self._failure = f"cannot use {self._program}: {error}"

    def _collect(self, lines: Iterable[str]) -> str:
        """Queues rows until dcgmi ends. Returns the last message that it printed, as the likely reason."""
        last_message, since = "it gave no reason", 0.0
        for line in lines:
            row = dcgmi.parse_row(line, len(_KEYS))
            if row:
                now = time.monotonic()
                start = since if now - since < 2 * _INTERVAL_SECONDS else now - _INTERVAL_SECONDS
                self._rows.append((start, now, row.values))
                since = now
            elif len(line.split()) > 1 and not dcgmi.parse_header(line):
                last_message = line.strip()[:200]
        return last_message

    def _entity(self) -> str:
        """DCGM's own id for the device, in the form that dmon's -i takes."""
        card, instance = self._identity.card_uuid, self._identity.instance
        command = [self._program, "discovery", "-c" if instance else "-l"]
        text = subprocess.run(command, env=self._environment, timeout=20, **_OPTIONS).stdout
        found = dcgmi.instance_ids(text).get((card, instance[0])) if instance else dcgmi.gpu_ids(text).get(card)
        if found is None:
            raise OSError(f"it does not list this GPU; is nv-hostengine running? It said: {text.strip()[:100]}")
        return f"i:{found}" if instance else str(found)
