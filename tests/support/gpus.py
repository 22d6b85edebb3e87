"""Scenarios for the C library, and profiles of what real cards support."""

import subprocess
import time
from dataclasses import dataclass, field
from importlib.metadata import files
from pathlib import Path

MIB, GIB = 2**20, 2**30
FOREVER = 1e9
WHOLE_CARD = 2**32 - 1


def build_library(folder, old_driver=False):
    header = next(path for path in files("nvidia-nvml-dev") if path.name == "nvml.h").locate()
    folder.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-Wno-deprecated-declarations"]
    command += [f"-I{header.parent}", "-Wl,-soname,libnvidia-ml.so.1", *["-DOLD_DRIVER"] * old_driver]
    sources = sorted((Path(__file__).parent / "nvml").glob("*.c"))
    subprocess.run([*command, *sources, "-lm", "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


@dataclass
class Device:
    """A series is a constant, or steps of (seconds, value) that repeat. One that is None is not supported."""

    uuid: str
    name: str
    series: dict
    minor: int | None = None
    instance: int = -1
    compute_slices: int = 0
    slices: list = field(default_factory=list)
    xids: list = field(default_factory=list)

    def lines(self, minor):
        yield f"device {self.uuid} {minor} {self.instance} {self.compute_slices} {self.name}"
        for name, steps in self.series.items():
            if steps is not None:
                steps = steps if isinstance(steps, list) else [(FOREVER, steps)]
                yield f"series {name} {len(steps)} " + " ".join(f"{seconds!r} {value!r}" for seconds, value in steps)
        for at, code, count, *instance in self.xids:
            yield f"xid {at} {code} {count} {instance[0] if instance else WHOLE_CARD}"
        for each in self.slices:
            yield from each.lines(minor)


def fault(function, action, uuid="*", start=-FOREVER, until=FOREVER):
    """The action is an NVML error code, "hang" or "crash". The function is matched as part of a name."""
    return f"fault {function} {uuid} {start} {until} {action}"


def write_scenario(path, devices, faults=(), start_now=False):
    """Its time starts at each nvmlInit, or with `start_now` at this call."""
    lines = [f"epoch {time.monotonic()}"] * start_now
    lines += [
        line for index, each in enumerate(devices) for line in each.lines(index if each.minor is None else each.minor)
    ]
    unfinished = path.with_suffix(".new")
    unfinished.write_text("\n".join([*lines, *faults]) + "\n")
    unfinished.replace(path)
    processes = Path(f"{path}.processes")
    processes.write_text("")
    processes.chmod(0o666)


_COMMON = {
    "util": 0,
    "memory_activity": 0,
    "ring_spacing": 1 / 6,
    "ring_origin": 1000,
    "memory": 0,
    "watts": 60,
    "energy_base": 1e6,
    "temperature0": 40,
    "clock1": 1400,
    "clock3": 1200,
    "max_clock1": 1410,
    "reasons": 0,
    "replays": 0,
    "events": 1,
    "pcie0": 1000,
    "pcie1": 2000,
    "encoder": 0,
    "decoder": 0,
    **{f"field_rate{field_id}": 0 for field_id in range(74, 80)},
}
_ECC = {"ecc0": 0, "ecc1": 0}
_HBM = {"field82": 45, "field_rate138": 1000, "field_rate139": 3000}
_GPM = {f"gpm{number}": 10 + number for number in (1, 2, 3, 5, 10, 11, 12, 13, 20, 21, 60, 61)}


def _model(name, gib, limit, memory_mhz, bus_bits, **own):
    sizes = {"memory_total": gib * GIB, "memory_reserved": 308_000_000, "power_limit_mw": limit * 1000}
    defaults = {**_COMMON, **sizes, "clock2": memory_mhz, "max_clock2": memory_mhz, "bus_width": bus_bits, **own}

    def card(uuid, minor=None, xids=(), **series):
        return Device(uuid, name, defaults | series, minor, xids=list(xids))

    return card


v100 = _model("Tesla V100-SXM2-32GB", 32, 300, 877, 4096, **_ECC, **_HBM, app_clock1=1290, app_clock2=877)
a100 = _model("NVIDIA A100-SXM4-80GB", 80, 400, 1593, 5120, **_ECC, **_HBM, mig=0, app_clock1=1275, app_clock2=1593)
h100 = _model("NVIDIA H100 80GB HBM3", 80, 700, 2619, 5120, **_ECC, **_HBM, **_GPM, mig=0, gpm=1)
l40s = _model("NVIDIA L40S", 45, 350, 9001, 384, **_ECC, app_clock1=2520, app_clock2=9001)
geforce = _model("NVIDIA GeForce RTX 3090", 24, 350, 9751, 384, field82=0)


def with_slices(card, *slices):
    """Each slice is (uuid, compute slices, GiB, its series). Their slots are sparse, as on real cards."""
    card.series |= {"mig": 1, "util": None, "encoder": None, "decoder": None}
    profiling = {name: value for name, value in _GPM.items() if card.series.get("gpm") and int(name[3:]) < 20}
    for position, (uuid, compute, gib, series) in enumerate(slices):
        own = {"memory_total": (gib - 0.25) * GIB, "memory": 0, **profiling, **series}
        card.slices.append(Device(uuid, f"{card.name} MIG {compute}g.{gib}gb", own, None, 2 * position + 1, compute))
    return card
