"""Looks things up in the driver's raw answers."""

from itertools import pairwise
from typing import Any, NamedTuple

import pynvml

from slurm_gpustats.gpu.nvidia.recorder import Answer


def polled_watts(answers: list[Answer], seconds: float) -> float | None:
    """Returns the mean of the power polls during the run. Those are all of the card under test."""
    draws = [
        (each.at, each.value / 1000)
        for each in answers
        if each.function == "DeviceGetPowerUsage" and not each.code and 0 <= each.at <= seconds
    ]
    if len(draws) < 2:
        return None
    joules: float = sum((end - start) * (first + second) / 2 for (start, first), (end, second) in pairwise(draws))
    return joules / (draws[-1][0] - draws[0][0])


class RawAnswers(NamedTuple):
    answers: list[Answer]
    card: str
    device: str
    """`card` and `device` are the recorder's labels for the handles. They differ only for a MIG slice."""

    def of_card(self, function: str, *arguments: int) -> list[tuple[float, Any]]:
        """The time and value of each good answer to a call that starts with these arguments."""
        asked = [self.card, *arguments]
        return [
            (each.at, each.value)
            for each in self.answers
            if each.function == function and not each.code and each.arguments[: len(asked)] == asked
        ]

    def field(self, field_id: int) -> list[tuple[float, float]]:
        """The time and value of each good reading of one of NVML's fields."""
        entries = self.of_card("DeviceGetFieldValues", field_id)
        return [(at, value) for at, (_, _, value) in entries if value is not None]

    def ring_stamps(self) -> list[tuple[float, list[int]]]:
        """The timestamps in each fetch from the utilisation ring."""
        fetches = self.of_card("DeviceGetSamples", pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        return [(at, sorted(stamp for stamp, _ in samples)) for at, (_, samples) in fetches if samples]

    def codes(self, *functions: str) -> set[int]:
        """The return codes that these functions gave."""
        return {each.code for each in self.answers if each.function in functions}

    def lists_mps_client(self, pid: int) -> bool:
        lists = [each.value for each in self.answers if "MPSCompute" in each.function and each.value]
        return any(entry["pid"] == pid for entries in lists for entry in entries)
