"""Stands in for the driver with a recording's answers, matched by function, arguments and time."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pynvml
import pytest

from slurm_gpustats.gpu.device import GpuError
from slurm_gpustats.gpu.nvidia.cuda_load import Kernel, Load
from slurm_gpustats.gpu.nvidia.nvml import NvmlDriver
from slurm_gpustats.gpu.nvidia.nvml_calls import VALUE_MEMBERS
from slurm_gpustats.gpu.nvidia.recorder import DRIVER_CALL, Answer
from slurm_gpustats.gpu.nvidia.recording import VERSION, Recording
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.replay import replay
from support.measuring import SETTINGS, START

_ALWAYS_SUCCEED = ("Init", "InitWithFlags", "Shutdown", "GpmSampleFree", "EventSetFree")


def parse_recording(text):
    header, *answers = map(json.loads, text.splitlines())
    if header.get("recording") != VERSION:
        raise ValueError(f"it is not a recording of version {VERSION}")
    load = header["load"] | {"kernels": [Kernel(*each) for each in header["load"]["kernels"]]}
    return Recording(header["uuid"], Load(**load), [Answer(*each) for each in answers])


def play_back(recording):
    """The GPU's record, as today's sampler makes it from what the driver said then."""
    clock = VirtualClock(START)
    player = Player(recording.answers, clock)
    with pytest.MonkeyPatch.context() as patch:
        for name, function in list(vars(pynvml).items()):
            if (match := DRIVER_CALL.fullmatch(name)) and callable(function) and not isinstance(function, type):
                patch.setattr(pynvml, name, getattr(player, match[1], None) or partial(player.answer, match[1]))
        driver, devices = NvmlDriver(), {}
        for index in range(driver.start()[0]):
            try:
                card = driver.card(index)
            except GpuError:  # the recording has only the cards that were opened
                continue
            devices |= {device.identity.uuid: device for device in (card, *card.slices)}
        return replay(devices[recording.uuid], "n1", "0", clock, recording.load.seconds, SETTINGS)


class Player:
    """Handles are their labels. A call that was never recorded is not supported. Methods bear NVML's names."""

    def __init__(self, answers, clock):
        self._clock, self._answers, self._gpm_samples = clock, defaultdict(list), {}
        for answer in answers:
            # A ring's cursor and an event wait's arguments do not choose the answer.
            kept = 2 if answer.function == "DeviceGetSamples" else 0 if "EventSetWait" in answer.function else None
            self._answers[_key(answer.function, answer.arguments[:kept])].append(answer)

    def answer(self, function, *arguments):
        if function in _ALWAYS_SUCCEED:
            return None
        if "EventSetWait" in function:
            return self._next_event(function)
        return json.loads(json.dumps(self._nearest(function, arguments).value), object_hook=_as_struct)

    def DeviceGetTotalEnergyConsumption(self, handle):
        return self._count("DeviceGetTotalEnergyConsumption", [handle], lambda value: value)

    def DeviceGetFieldValues(self, handle, fields):
        entries = (pynvml.c_nvmlFieldValue_t * len(fields))()
        for entry, field in zip(entries, fields, strict=True):
            entry.fieldId, entry.scopeId = (field, 0) if isinstance(field, int) else field
            asked = ("DeviceGetFieldValues", [handle, entry.fieldId, entry.scopeId])
            if not self._answers[_key(*asked)]:
                entry.nvmlReturn = pynvml.NVML_ERROR_NOT_SUPPORTED
                continue
            entry.nvmlReturn, entry.valueType, value = self._nearest(*asked).value
            if value is not None:
                is_counter = entry.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
                value = self._count(*asked, lambda recorded: recorded[2]) if is_counter else value
                setattr(entry.value, VALUE_MEMBERS[entry.valueType], value)
        return entries

    def DeviceGetSamples(self, handle, kind, cursor):
        answers = self._answers[_key("DeviceGetSamples", [handle, kind])]
        good = [answer for answer in answers if not answer.code]
        with suppress(pynvml.NVMLError_NotFound):  # nothing was new to that caller, but any other error holds
            self._nearest("DeviceGetSamples", [handle, kind])
        seen = {stamp: value for answer in good if answer.at <= self._clock.now() for stamp, value in answer.value[1]}
        ring = sorted(seen.items())[-max((len(answer.value[1]) for answer in good), default=0) :]
        if not (fresh := [(stamp, value) for stamp, value in ring if stamp > cursor]):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        value_type, samples = good[0].value[0], (pynvml.c_nvmlSample_t * len(fresh))()
        for sample, (stamp, value) in zip(samples, fresh, strict=True):
            sample.timeStamp = stamp
            setattr(sample.sampleValue, VALUE_MEMBERS[value_type], value)
        return value_type, list(samples)

    def GpmSampleAlloc(self):
        return pynvml.c_nvmlGpmSample_t(pynvml.c_nvmlGpmSample_t._type_())

    def GpmSampleGet(self, handle, sample):
        return self._take_sample("GpmSampleGet", [handle], sample)

    def GpmMigSampleGet(self, handle, instance, sample):
        return self._take_sample("GpmMigSampleGet", [handle, instance], sample)

    def GpmMetricsGet(self, request):
        """Each metric is the mean of the recorded spans, weighted by their overlap with this one."""
        (source, start), (_, end) = (self._gpm_samples[bytes(each)] for each in (request.sample1, request.sample2))
        nearest = self._nearest("GpmMetricsGet", source).value["metrics"]
        spans = [answer for answer in self._answers[_key("GpmMetricsGet", source)] if not answer.code]
        overlaps = [(min(end, each.at) - max(start, each.at - each.value["seconds"]), each.value) for each in spans]
        for entry in request.metrics[: request.numMetrics]:
            metric = str(entry.metricId)
            entry.nvmlReturn, value = nearest.get(metric, (pynvml.NVML_ERROR_NOT_SUPPORTED, None))
            parts = [(seconds, span["metrics"].get(metric, (0, None))[1]) for seconds, span in overlaps if seconds > 0]
            if parts := [part for part in parts if part[1] is not None]:
                value = sum(seconds * each for seconds, each in parts) / sum(seconds for seconds, _ in parts)
            if not entry.nvmlReturn:
                entry.value = value
        return request

    def _take_sample(self, function, source, sample):
        self._nearest(function, source)
        self._gpm_samples[bytes(sample)] = (source, self._clock.now())
        return sample

    def _nearest(self, function, arguments):
        answers = self._answers[_key(function, arguments)]
        # Times are rounded, and of two answers with the same time the later one holds.
        answer = min(reversed(answers), key=lambda each: abs(each.at - self._clock.now()), default=None)
        if answer is None or answer.code:
            raise pynvml.NVMLError(answer.code if answer else pynvml.NVML_ERROR_NOT_SUPPORTED)
        return answer

    def _count(self, function, arguments, count_in):
        """A counter between two readings. The nearest alone would make its rate jump."""
        nearest, now = count_in(self._nearest(function, arguments).value), self._clock.now()
        points = [(each.at, count_in(each.value)) for each in self._answers[_key(function, arguments)] if not each.code]
        before, after = [each for each in points if each[0] <= now], [each for each in points if each[0] > now]
        if not (before and after):
            return nearest
        (start, first), (end, second) = before[-1], after[0]
        if first is None or second is None or second < first:
            return nearest
        return first + round((second - first) * (now - start) / (end - start))

    def _next_event(self, function):
        waiting = self._answers[_key(function, [])]
        while waiting and waiting[0].at <= self._clock.now():
            if not (answer := waiting.pop(0)).code:
                return _as_struct(answer.value)
        raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)


def _key(function, arguments):
    return function, *map(repr, arguments)


def _as_struct(members):
    return SimpleNamespace(**members)
