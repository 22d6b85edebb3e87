"""Profiling metrics and link rates: from GPM on Hopper and later, else from DCGM and NVML's older calls."""

from functools import partial
from typing import Any

from slurm_gpustats.core.metrics import DRAM_ACTIVITY, SM_ACTIVITY, UTIL
from slurm_gpustats.core.readings import Missing, Point, Reading, Span
from slurm_gpustats.core.settings import SamplerSettings
from slurm_gpustats.gpu.dcgm import DcgmMonitor
from slurm_gpustats.gpu.device import NOT_SUPPORTED, GpuError, Identity, Probe, Read, first_supported
from slurm_gpustats.gpu.nvml_calls import call, error_for, field, new_gpm_request, optional
from slurm_gpustats.gpu.nvml_probes import counter_rate

_MIB = 2.0**20
_PCIE = ("pcie_tx_bytes_per_second", "pcie_rx_bytes_per_second")
_NVLINK = ("nvlink_tx_bytes_per_second", "nvlink_rx_bytes_per_second")
_ENGINES = {
    "graphics_activity_percent": 1,
    SM_ACTIVITY: 2,
    "sm_occupancy_percent": 3,
    "tensor_activity_percent": 5,
    DRAM_ACTIVITY: 10,
    "fp64_activity_percent": 11,
    "fp32_activity_percent": 12,
    "fp16_activity_percent": 13,
}
_LINKS = {_PCIE[0]: 20, _PCIE[1]: 21, _NVLINK[0]: 61, _NVLINK[1]: 60}
_ALL_LINKS = 0xFFFFFFFF
_SHORTEST_SPAN = 0.11  # GPM wants its two samples more than 100 ms apart
_START_UP_SECONDS = 2.0


def profiling_probes(card: Any, identity: Identity, settings: SamplerSettings, dcgm: DcgmMonitor | None) -> list[Probe]:
    # NVML has no utilisation for a slice, so the graphics engine's activity stands in for it.
    engines = _ENGINES | {UTIL: 1} if identity.instance else _ENGINES
    support = optional("GpmQueryDeviceSupport", card)
    if support and support.isSupportedDevice:
        metrics = engines | _LINKS
        return [Probe(tuple(metrics), _Gpm(card, identity, metrics).read)]
    needs_dcgm = _refusal("needs_dcgm", "before Hopper this takes DCGM, which the setting sampler.dcgm turns on")
    probes = [Probe(tuple(engines), dcgm.read if dcgm else needs_dcgm)]
    if identity.instance:
        return [*probes, Probe((*_PCIE, *_NVLINK), _refusal(NOT_SUPPORTED, "this card cannot tell a slice's traffic"))]
    return [*probes, _pcie_probe(card, settings), *map(partial(_nvlink_probe, card), _NVLINK, (138, 139), (202, 204))]


class _Gpm:
    def __init__(self, card: Any, identity: Identity, metrics: dict[str, int]) -> None:
        self._card, self._instance, self._metrics = card, identity.instance, metrics
        self._samples: list[Any] = []
        self._since: float | None = None
        self._request = new_gpm_request()
        ids = sorted(set(metrics.values()))
        self._request.numMetrics = len(ids)
        self._results = {metric_id: self._request.metrics[position] for position, metric_id in enumerate(ids)}
        for metric_id, result in self._results.items():
            result.metricId = metric_id

    def read(self, now: float) -> list[Reading]:
        if self._since is not None and now - self._since < _SHORTEST_SPAN:
            return []
        self._samples = self._samples or [call("GpmSampleAlloc"), call("GpmSampleAlloc")]
        if self._instance:
            call("GpmMigSampleGet", self._card, self._instance[0], self._samples[0])
        else:
            call("GpmSampleGet", self._card, self._samples[0])
        self._samples.reverse()  # the newer one starts the next span, so there are no gaps
        since, self._since = self._since, now
        if since is None:
            return []
        self._request.sample1, self._request.sample2 = self._samples
        call("GpmMetricsGet", self._request)
        # The first span also stands for the moment that the sampler took to start.
        return [self._reading(key, 0.0 if since < _START_UP_SECONDS else since, now) for key in self._metrics]

    def _reading(self, key: str, start: float, end: float) -> Reading:
        result = self._results[self._metrics[key]]
        if result.nvmlReturn:
            return Missing(key, error_for(result.nvmlReturn).reason)
        return Span(key, start, end, result.value * (_MIB if key in _LINKS else 1), "gpm")


def _pcie_probe(card: Any, settings: SamplerSettings) -> Probe:
    def read(now: float) -> list[Reading]:
        rates = [call("DeviceGetPcieThroughput", card, direction) for direction in (0, 1)]
        return [Point(key, -1 if kib == 2**32 - 1 else kib * 1024) for key, kib in zip(_PCIE, rates, strict=True)]

    if not settings.pcie_polling:
        return Probe(_PCIE, _refusal(NOT_SUPPORTED, "the setting sampler.pcie_polling is off"))
    return Probe(_PCIE, read, "slow")


def _nvlink_probe(card: Any, key: str, kib_field: int, byte_field: int) -> Probe:
    in_kib = counter_rate(key, partial(field, card, kib_field, _ALL_LINKS), 1024)
    return Probe((key,), first_supported(in_kib, counter_rate(key, partial(field, card, byte_field, _ALL_LINKS), 1)))


def _refusal(code: str, message: str) -> Read:
    def refuse(now: float) -> list[Reading]:
        raise GpuError(code, message)

    return refuse
