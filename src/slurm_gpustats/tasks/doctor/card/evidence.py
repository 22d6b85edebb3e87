"""Looks things up in the driver's raw answers."""

from typing import Any, NamedTuple

import pynvml

from slurm_gpustats.gpu.recorder import Answer


class Evidence(NamedTuple):
    answers: list[Answer]
    card: str
    device: str
    """The labels of the two handles, which differ for a MIG slice."""

    def of_card(self, function: str, *arguments: int) -> list[tuple[float, Any]]:
        """The time and value of each good answer to a call that starts with these arguments."""
        asked = [self.card, *arguments]
        return [
            (each.at, each.value)
            for each in self.answers
            if each.function == function and not each.code and each.arguments[: len(asked)] == asked
        ]

    def field(self, field_id: int) -> list[tuple[float, float]]:
        entries = self.of_card("DeviceGetFieldValues", field_id)
        return [(at, value) for at, (_, _, value) in entries if value is not None]

    def ring_stamps(self) -> list[tuple[float, list[int]]]:
        """The timestamps in each fetch from the utilisation ring."""
        fetches = self.of_card("DeviceGetSamples", pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        return [(at, sorted(stamp for stamp, _ in samples)) for at, (_, samples) in fetches if samples]

    def codes(self, *functions: str) -> set[int]:
        return {each.code for each in self.answers if each.function in functions}

    def lists_mps_client(self, pid: int) -> bool:
        lists = [each.value for each in self.answers if "MPSCompute" in each.function and each.value]
        return any(entry["pid"] == pid for entries in lists for entry in entries)
