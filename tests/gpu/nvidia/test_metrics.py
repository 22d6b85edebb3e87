"""Each model gives all that it supports and a reason for the rest, and wrong values never count."""

import json
import os

import pytest

from slurm_gpustats.job_views.fields.job_json import gpu_json, job_json
from slurm_gpustats.model.metrics import ALL_KEYS
from slurm_gpustats.model.readings import Processes, RunningProcess
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.processes import MAX_PROCESSES, ProcessLog
from support import gpus
from support.gpus import FOREVER, GIB, MIB, a100, fault, geforce, h100, l40s, v100, with_slices
from support.measuring import SETTINGS

PROFILING = {
    *(f"{name}_activity_percent" for name in ("graphics", "sm", "tensor", "fp16", "fp32", "fp64", "dram")),
    *("sm_occupancy_percent", "memory_bandwidth_estimate_bytes_per_second", "tensor_peak_percent"),
}
NVLINK = {"nvlink_tx_bytes_per_second", "nvlink_rx_bytes_per_second"}
PCIE = {"pcie_tx_bytes_per_second", "pcie_rx_bytes_per_second"}
APPLICATION_CLOCKS = {"application_sm_clock_mhz", "application_memory_clock_mhz"}
ECC = {"ecc_single_bit_count", "ecc_double_bit_count"}
NO_HBM = NVLINK | {"memory_temperature_celsius"}
NOT_ON_SLICES = {"memory_activity_percent", "encoder_util_percent", "decoder_util_percent", "energy_joules"}
WAITING = {"low_power_busy_seconds", "longest_low_power_busy_seconds", "low_power_busy_now_seconds"}
FROM_UTILISATION = {
    *("gpu_util_percent", "idle_seconds", "short_gap_count", "short_gap_seconds", "quiet_seconds"),
    *(*WAITING, "memory_working_peak_bytes"),
}


def with_process(bench, devices, uuid, size, seconds=60):
    """As `bench.job`, with this process on one of the devices."""
    driver, _ = bench.open(devices)
    with open(f"{bench.scenario}.processes", "w") as file:
        file.write(f"{uuid} {os.getpid()} {size}\n")
    return bench.job_on(driver.card(0), seconds)


@pytest.mark.parametrize(
    ("card", "lacking"),
    [
        (v100("GPU-a", util=50), PROFILING),
        (a100("GPU-a", util=50), PROFILING),
        (h100("GPU-a", util=50), APPLICATION_CLOCKS),
        (l40s("GPU-a", util=50), PROFILING | NO_HBM | APPLICATION_CLOCKS),
        (geforce("GPU-a", util=50), PROFILING | NO_HBM | ECC | APPLICATION_CLOCKS),
        (
            with_slices(a100("GPU-a"), ("MIG-a", 3, 40, {})),
            PROFILING | NOT_ON_SLICES | FROM_UTILISATION | PCIE | NVLINK,
        ),
        (
            with_slices(h100("GPU-a"), ("MIG-a", 3, 40, {})),
            APPLICATION_CLOCKS | NOT_ON_SLICES | WAITING | PCIE | NVLINK,
        ),
    ],
    ids=["V100", "A100", "H100", "L40S", "GeForce", "A100 with MIG", "H100 with MIG"],
)
def test_profiles(bench, card, lacking):
    gpu = gpu_json(with_process(bench, [card], (card.slices or [card])[0].uuid, GIB).gpus[0])
    assert {key for key in ALL_KEYS if gpu[key] is None} == gpu["unavailable"].keys() == lacking
    assert {reason["code"] for reason in gpu["unavailable"].values()} <= {"not_supported", "needs_dcgm", "shared_card"}


def test_an_old_driver(site, tmp_path):
    counters = {f"field_rate{field}": None for field in range(74, 80)} | {"violation_rate1": 0.25e9}
    site.play([v100("GPU-a", util=50, memory=GIB, memory_reserved=None, reasons=4, temperature0=55, **counters)])
    old = gpus.build_library(tmp_path, old_driver=True)
    done = site.sgpu("run", "--json", "--no-save", "/bin/sleep", 3, LD_LIBRARY_PATH=old)
    [gpu] = json.loads(done.stderr)["jobs"][0]["gpus"]
    assert [gpu[key]["max"] for key in ("gpu_util_percent", "memory_used_bytes", "temperature_celsius")] == [
        50,
        GIB,
        55,
    ]
    assert (gpu["throttle_power_percent"], gpu["throttle_thermal_percent"]) == (100, pytest.approx(25, abs=5))
    assert (gpu["process_count"], gpu["unavailable"]["throttle_reliability_percent"]["code"]) == (0, "not_supported")


def test_dcgms_job_report(bench):
    card = a100(
        "GPU-a",
        watts=[(50, 100), (50, 300)],
        memory=[(50, GIB), (20, 9 * GIB), (30, GIB)],
        clock1=[(50, 1000), (50, 1400)],
        encoder=20,
        decoder=30,
        field_rate74=0.4e9,
        field_rate79=1e9,
        reasons=0x8,
    )
    gpu = bench.gpu(card, 99.9)
    assert [gpu["power_watts"][part] for part in ("mean", "min", "max")] == pytest.approx([200, 100, 300], abs=1)
    assert (gpu["memory_used_bytes"]["max"], gpu["memory_total_bytes"]) == (9 * GIB, 80 * GIB)
    assert (gpu["sm_clock_mhz"]["min"], gpu["sm_clock_mhz"]["max"], gpu["application_sm_clock_mhz"]) == (
        1000,
        1400,
        1275,
    )
    assert (gpu["encoder_util_percent"]["mean"], gpu["decoder_util_percent"]["mean"]) == (20, 30)
    assert [gpu[key]["mean"] for key in sorted(PCIE | NVLINK)] == pytest.approx(
        [3072e3, 1024e3, 2048e3, 1024e3], rel=0.01
    )
    slowed = [gpu[f"throttle_{cause}_percent"] for cause in ("power", "thermal", "reliability", "hardware")]
    assert slowed == pytest.approx([40, 0, 100, 100], abs=0.1)
    assert gpu["health"] == "warning"


def test_gpm_is_not_confused_with_utilisation(bench):
    gpu = bench.gpu(h100("GPU-a", util=100, memory=GIB, gpm2=[(1, 10), (1, 30)]), 60)
    assert (gpu["gpu_util_percent"]["mean"], gpu["sm_activity_percent"]["mean"]) == (100, pytest.approx(20))
    names = ("graphics_activity", "sm_occupancy", "tensor_activity", "dram_activity", "fp64_activity", "fp16_activity")
    assert [gpu[f"{name}_percent"]["mean"] for name in names] == [11, 13, 15, 20, 21, 23]
    assert [gpu[key]["mean"] / MIB for key in sorted(PCIE | NVLINK)] == [70, 71, 31, 30]


def test_the_bandwidth_estimate_follows_the_memory_clock(bench):
    gpu = bench.gpu(h100("GPU-a", gpm10=50, clock2=[(500, 2619), (FOREVER, 1000)]), 1000)
    estimate, per_mhz = gpu["memory_bandwidth_estimate_bytes_per_second"], 1e6 * 5120 / 8 * 2
    assert gpu["memory_bandwidth_peak_bytes_per_second"] == 2619 * per_mhz
    assert (estimate["min"], estimate["max"], estimate["source"]) == (500 * per_mhz, 1309.5 * per_mhz, "estimate")
    assert estimate["mean"] == pytest.approx(904.75 * per_mhz, rel=0.01)


@pytest.mark.parametrize(("model", "rated"), [("NVIDIA H100 80GB HBM3", 1830), ("NVIDIA H100 NVL", 1980)])
def test_the_share_of_the_tensor_peak_is_multiplied_at_each_poll(bench, model, rated):
    card = h100("GPU-a", util=90, gpm5=[(500, 80), (FOREVER, 10)], clock1=[(500, 1200), (FOREVER, 1980)])
    card.name = model
    gpu = bench.gpu(card, 1000)
    assert gpu["tensor_peak_percent"]["mean"] == pytest.approx((80 * 1200 + 10 * 1980) / 2 / rated, rel=0.02)


def test_20_s_at_247_5_watts(bench):
    assert bench.gpu(a100("GPU-a", watts=247.5), 20)["energy_joules"] == pytest.approx(4950, rel=0.001)
    assert bench.gpu(a100("GPU-a", watts=247.5, energy_base=None), 20)["energy_joules"] == pytest.approx(4950)


def test_the_energy_counter_restarts(bench):
    gpu = bench.gpu(a100("GPU-a", watts=200, energy_base=[(50, 1e6), (FOREVER, -200 * 50)]), 100)
    assert gpu["energy_joules"] == pytest.approx(20_000, rel=0.001)


def test_the_drivers_reserve_is_not_used_memory(bench):
    assert bench.gpu(a100("GPU-a", memory=0, memory_reserved=308_000_000), 10)["memory_used_bytes"]["max"] == 0


def test_errors_of_this_job_alone(bench):
    rising = [(30, 7), (FOREVER, 9)]
    gpu = bench.gpu(a100("GPU-a", ecc0=rising, ecc1=[(10, 7), (10, -1), (FOREVER, 7)], replays=rising), 60)
    assert (gpu["ecc_single_bit_count"], gpu["pcie_replay_count"], gpu["ecc_double_bit_count"]) == (2, 2, 0)


def test_a_counter_that_went_back_adds_nothing(bench):
    assert bench.gpu(a100("GPU-a", replays=[(10, 500), (10, 0), (FOREVER, 3)]), 60)["pcie_replay_count"] == 3


def test_two_billion_percent_is_dropped(bench):
    gpu = bench.gpu(a100("GPU-a", util=[(20, 50), (20, 2e9), (20, 70)], clock1=2**32 - 1), 60)
    assert (gpu["gpu_util_percent"]["mean"], gpu["gpu_util_percent"]["max"]) == (pytest.approx(60, abs=0.2), 70)
    assert gpu["coverage"] == pytest.approx(2 / 3, abs=0.01)
    assert gpu["unavailable"]["sm_clock_mhz"]["code"] == "invalid_value"


def test_a_field_that_always_fails_is_unknown(bench):
    gpu = bench.gpu(a100("GPU-a", util=50), 5000, [fault("Temperature", 999)])
    assert (gpu["temperature_celsius"], gpu["unavailable"]["temperature_celsius"]["code"]) == (None, "driver_error")
    assert gpu["coverage"] == 1


def test_an_h100_slice_takes_its_utilisation_from_gpm(bench):
    card = with_slices(h100("GPU-a"), ("MIG-a", 3, 40, {"gpm1": 63, "memory": 30 * GIB}), ("MIG-b", 1, 10, {"gpm1": 5}))
    job = bench.job([card], 3600)
    gpu = gpu_json(job.gpus[0])
    assert (gpu["mode"], gpu["gpu_util_percent"]["mean"], gpu["gpu_util_percent"]["source"]) == ("mig", 63, "gpm")
    assert gpu["memory_peak_percent"] == pytest.approx(100 * 30 / 39.5, abs=0.01)
    assert job.usage.allocated / 3600 == pytest.approx(4 / 7)
    assert (gpu["energy_joules"], job_json(job)["summary"]["energy_joules"]) == (None, None)
    assert "power_watts" in gpu["whole_card_metrics"]


def test_an_a100_slice_with_a_process_is_not_idle(bench):
    card = with_slices(a100("GPU-a"), ("MIG-a", 3, 40, {"memory": 10 * GIB}), ("MIG-b", 1, 10, {}))
    used, empty = map(gpu_json, with_process(bench, [card], "MIG-a", 10 * GIB).gpus)
    assert (used["gpu_util_percent"], used["idle_seconds"], used["process_count"]) == (None, None, 1)
    assert used["memory_used_bytes"]["max"] == used["processes"][0]["peak_memory_bytes"] == 10 * GIB
    assert used["processes"][0]["lifetime_seconds"] == 60
    assert (empty["gpu_util_percent"], empty["idle_seconds"]["unused"]) == (None, 60)


def test_a_vgpu_is_named_so(bench):
    assert bench.gpu(l40s("GPU-a", virtualization=2), 5)["mode"] == "vgpu"


def test_processes_are_bounded_in_number():
    log = ProcessLog()
    for pid in range(5000):
        log.add(Processes([RunningProcess(pid, pid % 1000, "worker")]), pid, 1)
    assert (log.count, len(log.largest()), log.largest()[0].peak_memory_bytes) == (5000, MAX_PROCESSES, 999)


def test_pcie_polling_can_be_turned_off(bench):
    settings = Settings(sampler=SETTINGS.sampler._replace(pcie_polling=False))
    reason = bench.gpu(a100("GPU-a"), 5, settings=settings)["unavailable"]["pcie_tx_bytes_per_second"]
    assert "sampler.pcie_polling" in reason["message"]
