"""The order of a job's findings."""

from itertools import permutations

from slurm_gpustats.findings import findings_for, ranked
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.settings.site import FindingSettings
from support.judging import GIB, L4, gpu, job, unused, xids


def test_errors_come_first_then_the_most_hours_then_warnings_before_notes():
    order = [
        Finding("hardware_fault", "error", 0),
        Finding("possible_hang", "note", 5),
        Finding("slow_start", "warning", 2),
        Finding("throttled", "warning", 0),
        Finding("oversized_gpu", "note", 0),
    ]
    assert all(ranked(list(shuffled)) == order for shuffled in permutations(order))


def test_a_hardware_fault_leads_a_jobs_findings_though_it_costs_no_hours():
    worker = gpu(60, startup=360, tail=720, xids=xids(31, 79), memory_used_bytes=GIB, memory_total_bytes=80 * GIB)
    found = findings_for(job(worker, unused()), FindingSettings(), lambda: [L4])
    assert [each.code for each in found] == [
        *("hardware_fault", "application_fault"),
        *("unused_gpus", "idle_tail", "slow_start", "oversized_gpu"),
    ]
    assert found[0].message == "A hardware or driver fault hit n1:0: Xid 79."
