"""A simulated card that plays a script. Only the demo uses it, and its model's name says what it is."""

import bisect
import itertools
from typing import NamedTuple

from slurm_gpustats.gpu.device import Identity, Probe
from slurm_gpustats.model.enums import GpuMode, ReadingSource, ReasonCode
from slurm_gpustats.model.figures import Reason
from slurm_gpustats.model.metrics import (
    ENERGY,
    MEMORY,
    MEMORY_TOTAL,
    POWER,
    SM_ACTIVITY,
    TEMPERATURE,
    UTIL,
    VIDEO_KEYS,
    XIDS,
)
from slurm_gpustats.model.readings import Fact, Missing, Point, Reading, RunningProcess, Span, Total, XidEvents
from slurm_gpustats.model.settings import SamplerSettings

GIB = 2.0**30


class Phase(NamedTuple):
    """A stretch of steady load. `watts` and `sm_activity` follow from `util` unless they are given."""

    seconds: float
    util: float = 0.0
    memory_gib: float = 0.0
    watts: float | None = None
    sm_activity: float | None = None
    heat_slowdown: float = 0.0
    xid: int | None = None


class Script(NamedTuple):
    """A simulated card and its load. The phases repeat for as long as the job lasts."""

    uuid: str
    phases: list[Phase]
    model: str = "Simulated A100"
    memory_gib: float = 80.0
    power_limit_watts: float = 400.0


class SimulatedDriver:
    def __init__(self, scripts: list[Script]) -> None:
        self._scripts = scripts

    def start(self) -> tuple[int, str | None]:
        return len(self._scripts), "simulated"

    def card(self, index: int) -> "SimulatedCard":
        return SimulatedCard(self._scripts[index], index)

    def stop(self) -> None:
        """There is nothing to let go of."""


class SimulatedCard:
    slices = ()

    def __init__(self, script: Script, minor: int = 0) -> None:
        self._script = script
        self._ends = list(itertools.accumulate(phase.seconds for phase in script.phases))
        self._until = self._joules = 0.0
        self._occurrence = -1
        self.identity = Identity(
            script.uuid, script.uuid, script.model, GpuMode.FULL, minor, script.memory_gib * GIB, card_index=minor
        )

    def probes(self, settings: SamplerSettings, since: float = 0.0) -> list[Probe]:
        facts = [Fact(MEMORY_TOTAL, self._script.memory_gib * GIB)]
        facts.append(Fact("power_limit_watts", self._script.power_limit_watts))
        no_video = [Missing(key, Reason(ReasonCode.NOT_SUPPORTED, "it is not simulated")) for key in VIDEO_KEYS]
        return [
            Probe((MEMORY_TOTAL, *VIDEO_KEYS), lambda now: [*facts, *no_video], "once"),
            Probe((UTIL, POWER, XIDS), self._read),
        ]

    def processes(self) -> list[RunningProcess]:
        held = self._phase_at(self._until)[0].memory_gib * GIB
        return [RunningProcess(0, held, "simulated")] if held else []

    def close(self) -> None:
        """There is nothing to release."""

    def _read(self, now: float) -> list[Reading]:
        readings: list[Reading] = [XidEvents({})]
        phase = self._phase_at(self._until)[0]
        while self._until < now:
            phase, occurrence, phase_end = self._phase_at(self._until)
            start, self._until = self._until, min(now, phase_end)
            self._joules += self._watts(phase) * (self._until - start)
            sm_activity = phase.util * 0.85 if phase.sm_activity is None else phase.sm_activity
            values = {UTIL: phase.util, SM_ACTIVITY: sm_activity, "throttle_thermal_percent": phase.heat_slowdown}
            readings += [Span(key, start, self._until, value, ReadingSource.SIMULATED) for key, value in values.items()]
            if phase.xid and occurrence != self._occurrence:
                readings.append(XidEvents({phase.xid: 1}))
            self._occurrence = occurrence
        load = self._watts(phase) / self._script.power_limit_watts
        return [
            *readings,
            Point(MEMORY, phase.memory_gib * GIB),
            Total(ENERGY, self._joules),
            Point(POWER, self._watts(phase)),
            Point(TEMPERATURE, 28 + 45 * load + 0.3 * phase.heat_slowdown),
            Point("sm_clock_mhz", 1410 - 5 * phase.heat_slowdown if phase.util else 210),
        ]

    def _phase_at(self, moment: float) -> tuple[Phase, int, float]:
        """The phase at this moment, how many phases have gone before it, and when it ends."""
        rounds, within = divmod(moment + 1e-6, self._ends[-1])
        index = bisect.bisect_right(self._ends, within)
        occurrence = int(rounds) * len(self._ends) + index
        return self._script.phases[index], occurrence, rounds * self._ends[-1] + self._ends[index]

    def _watts(self, phase: Phase) -> float:
        usual = self._script.power_limit_watts * (0.14 + 0.0075 * phase.util)
        return usual if phase.watts is None else phase.watts
