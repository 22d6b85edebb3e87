"""Cards that read as real ones did, at rest and under load.

The readings are from the nvidia-smi captures in utkuozdemir/nvidia_gpu_exporter (MIT). The pids are made up.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

from support.gpus import MIB, Process, geforce, h100, h200, l40s, rtx4080, with_slices


class State(NamedTuple):
    activity: tuple | None  # GPU, memory and encoder; None in MIG mode
    mib: int
    watts: float
    celsius: tuple  # GPU and memory
    mhz: tuple  # SM, memory and video
    reasons: int
    pcie_kib: tuple  # sent and received
    processes: tuple = ()  # each one's MiB, then the lists that it is in
    power_cap_share: float = 0
    slice_mib: tuple = ()


class Slice(NamedTuple):
    gpu_instance: int
    compute_instance: int
    instance_slices: int
    compute_slices: int
    gib: int


class Capture(NamedTuple):
    model: Callable
    driver: str
    at_rest: State
    under_load: State
    persistence: int = 1
    slices: tuple = ()
    loaded_slice: int = 0

    def idle(self, uuid):
        return self._card(uuid, self.at_rest, working=False)

    def loaded(self, uuid):
        return self._card(uuid, self.under_load, working=True)

    def _card(self, uuid, state, working):
        card = self.model(uuid, persistence=self.persistence, **_series(state))
        processes = _processes(uuid, state)
        if card.series.get("gpm"):
            sent, received = state.pcie_kib
            links = {"gpm20": sent / 1024, "gpm21": received / 1024, "gpm60": 0, "gpm61": 0}
            card.series |= _profiling(working) | links | {"field_rate138": 0, "field_rate139": 0}
        if not self.slices:
            card.processes = processes
            return card
        busy_instance, slices = self.slices[self.loaded_slice].gpu_instance, []
        for number, (each, mib) in enumerate(zip(self.slices, state.slice_mib, strict=True)):
            series = {name: getattr(each, name) for name in ("gpu_instance", "compute_instance", "instance_slices")}
            series |= _profiling(working and each.gpu_instance == busy_instance)
            series |= {"memory": mib * MIB, "processes": processes if number == self.loaded_slice else []}
            slices.append((f"MIG-{uuid}-{number}", each.compute_slices, each.gib, series))
        return with_slices(card, *slices)


def _series(state):
    series = dict(zip(("util", "memory_activity", "encoder"), state.activity or (None,) * 3, strict=True))
    series |= zip(("temperature0", "field82"), state.celsius, strict=True)
    series |= zip(("clock1", "clock2", "clock3"), state.mhz, strict=True)
    series |= zip(("pcie0", "pcie1"), state.pcie_kib, strict=True)
    return series | {
        "memory": state.mib * MIB,
        "watts": state.watts,
        "reasons": state.reasons,
        "field_rate74": state.power_cap_share * 1e9,
    }


def _processes(uuid, state):
    first = 4_000_001 + 10 * (zlib.crc32(uuid.encode()) % 19_000)
    return [
        Process(first + number, mib * MIB, kind=kind)
        for number, (mib, *kinds) in enumerate(state.processes)
        for kind in kinds
    ]


def _profiling(working):
    """Made up, as nvidia-smi shows no GPM: about what gpu-burn's FP32 matrix products would give. So is NVLink's 0."""
    busy = {"gpm1": 100, "gpm2": 97, "gpm3": 25, "gpm5": 0, "gpm10": 7, "gpm11": 0, "gpm12": 85, "gpm13": 0}
    return busy if working else dict.fromkeys(busy, 0)


def _compute(*mibs):
    return tuple((mib, "compute") for mib in mibs)


_GNOME = ((176, "graphics"), (3, "graphics"))
_PLASMA = ((25, "compute", "graphics"), *((mib, "graphics") for mib in (200, 4, 120, 3)))
_REST_H100, _LOAD_H100 = (345, 2619, 765), (1980, 2619, 1545)
_REST_H200, _LOAD_H200 = (345, 3201, 765), (1980, 3201, 1545)
_SMALL_SLICES = (Slice(3, 0, 2, 2, 20), Slice(9, 0, 1, 1, 10), Slice(10, 0, 1, 1, 10))

# A power-cap share is the counter's rise between the two readings. It goes to the idle state: the load ran uncapped.
CAPTURES = {
    "h100": Capture(
        h100,
        "590.48.01",
        State((0, 0, 0), 0, 69.85, (41, 48), _REST_H100, 1, (352, 329)),
        State((100, 11, 0), 19818, 631.95, (59, 54), _LOAD_H100, 0, (3092, 6346), _compute(2566, 1542, 15690)),
    ),
    "h200": Capture(
        h200,
        "590.48.01",
        State((0, 0, 0), 0, 77.71, (28, 32), _REST_H200, 1, (371, 337)),
        State((100, 7, 0), 32362, 627.40, (52, 40), _LOAD_H200, 0, (4217, 8691), _compute(2566, 1542, 28234)),
    ),
    "h100_mig": Capture(
        h100,
        "590.48.01",
        State(None, 59, 71.15, (42, 48), _REST_H100, 1, (359, 329), slice_mib=(26, 17, 9, 9)),
        State(None, 11125, 433.78, (53, 59), _LOAD_H100, 0, (9139, 19191), _compute(2296, 1272, 7484))._replace(
            slice_mib=(11091, 17, 9, 9)
        ),
        slices=(Slice(2, 0, 3, 3, 40), *_SMALL_SLICES),
    ),
    "h200_mig": Capture(
        h200,
        "590.48.01",
        State(None, 55, 78.28, (28, 32), _REST_H200, 1, (376, 337), slice_mib=(22, 22, 17, 9, 9)),
        State(None, 16959, 295.01, (36, 39), _LOAD_H200, 0, (5136, 36408), _compute(2194, 1170, 13526))._replace(
            slice_mib=(16925, 16925, 17, 9, 9)
        ),
        slices=(
            *(Slice(2, 0, 3, 1, 71), Slice(2, 1, 3, 2, 71)),
            *(each._replace(gib=gib) for each, gib in zip(_SMALL_SLICES, (35, 18, 18), strict=True)),
        ),
        loaded_slice=1,
    ),
    # At rest it is stuck at 100%, with no process and no memory.
    "l40s": Capture(
        l40s,
        "595.80",
        State((100, 9, 0), 0, 144.97, (63, None), (2520, 9001, 1965), 0, (585, 244), power_cap_share=0.266),
        State((9, 2, 60), 1235, 110.23, (54, None), (2520, 9001, 1965), 0, (259423, 2012109), _compute(538, 681)),
        persistence=0,
    ),
    # Both GeForce cards drive a desktop. This one's power-cap counter runs while it is idle.
    "rtx2080": Capture(
        geforce,
        "595.71.05",
        State((0, 9, 0), 214, 39.32, (40, 0), (765, 810, 705), 4, (732, 390), _GNOME, power_cap_share=0.591),
        State((8, 3, 100), 819, 111.50, (45, 0), (2055, 7500, 1905), 0, (115820, 1199755), _GNOME + _compute(370, 230)),
        persistence=0,
    ),
    "rtx4080": Capture(
        rtx4080,
        "595.71.05",
        State((0, 23, 0), 596, 26.20, (43, 0), (210, 405, 1185), 1, (488, 537), _PLASMA),
        State(
            (7, 2, 72), 1474, 84.24, (46, 0), (2805, 11251, 2145), 0, (174169, 1436230), _PLASMA + _compute(503, 360)
        ),
        persistence=0,
    ),
}
