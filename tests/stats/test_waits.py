"""The rules at their edges, and the sums. tests/zoo holds the same rules against real programs."""

import pytest
from pytest import approx

from slurm_gpustats.gpu.simulated import Load, Script, SimulatedCard
from slurm_gpustats.model.looks import Look, ProcessLook
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.replay import ScriptedHost, SegmentScript, replay
from slurm_gpustats.settings.site import Settings
from slurm_gpustats.stats.gpu_waits import GpuUse, GpuWaits, HostLooks
from slurm_gpustats.stats.host_timeline import HostTimeline
from slurm_gpustats.stats.segment_sums import Counted
from slurm_gpustats.stats.wait_reasons import WORKER_NAME, verdict_on

MAIN = ProcessLook(10, 1, "python")
PEGGED = MAIN._replace(running=1.0, cores=1.0)
HELPER = PEGGED._replace(pid=11, parent=10, name="xz")
SAVING = MAIN._replace(running=0.5, cores=0.5, written=3e8)


def workers(count, running=1.0, parent=10, **more):
    return [ProcessLook(parent + 1 + n, parent, WORKER_NAME, running, cores=running, **more) for n in range(count)]


def look(*processes, start=0, end=5, **more):
    return Look(start, end, list(processes), 16, sum(each.cores for each in processes))._replace(**more)


CASES = {
    "a spin for as long as the GPU works": (look(MAIN._replace(running=0.3, cores=0.3)), 0.3, "unknown"),
    "a spin in a poll that was mostly work": (look(PEGGED), 0.7, "unknown"),
    "a pegged thread beside a starved GPU": (look(PEGGED), 0.1, "single_thread"),
    "a pegged thread among busy threads": (look(PEGGED._replace(cores=6.0)), 0.1, "unknown"),
    "a decoder that feeds a pipe": (look(MAIN._replace(waits_in="anon_pipe_read"), HELPER), 0.1, "single_thread"),
    "a helper that nothing waits for": (look(MAIN._replace(waits_in="hrtimer_nanosleep"), HELPER), 0.1, "unknown"),
    "validation's workers sleep": (look(MAIN, *workers(2), *workers(4, 0.0, 20)), 0.1, "too_few_workers"),
    "a worker for each core": (look(MAIN, *workers(4), cores=4), 0.1, "too_few_cores"),
    "neighbours starve enough workers": (look(MAIN, *workers(2, 0.2, queueing=0.8)), 0.15, "unknown"),
    "too few even without them": (look(MAIN, *workers(2, 0.2, queueing=0.8)), 0.02, "too_few_workers"),
    "one rank saves while this one spins": (look(PEGGED, SAVING._replace(pid=30)), 0.0, "writing"),
    "a copy is no checkpoint": (look(SAVING._replace(read=3e8)), 0.0, "unknown"),
    "blocked in the driver": (look(MAIN._replace(state="D", waits_in="os_acquire_rwlock")), 0.0, "unknown"),
    "stopped": (look(MAIN._replace(state="T")), 0.0, "unknown"),
    "asleep": (look(MAIN), 0.0, "asleep"),
    "work that only the cgroup saw": (look(MAIN, used_cores=1.0), 0.0, "unknown"),
    "processes were left out": (look(MAIN, is_whole=False), 0.0, "unknown"),
    "no process": (look(), 0.0, "unknown"),
    "typing at a terminal": (look(MAIN._replace(waits_in="wait_woken", wakeups=3)), 0.0, "asleep"),
}


@pytest.mark.parametrize(("seen", "busy", "reason"), CASES.values(), ids=CASES)
def test_a_reason_needs_its_evidence(seen, busy, reason):
    assert verdict_on(seen, {MAIN.pid}, busy, low=0.35).reason == reason


def test_each_gpu_goes_by_its_own_processes():
    seen = look(MAIN, *workers(2), MAIN._replace(pid=30, in_storage=1.0))
    assert [verdict_on(seen, {pid}, 0.1, 0.35).reason for pid in (10, 30)] == ["too_few_workers", "storage"]


def test_time_falls_to_its_reason_and_phase_and_suspended_time_to_none():
    loads = [Load(100, 0, 1), Load(100, 90, 1), Load(100, 14, 1), Load(100, 0, 1)]
    script = SegmentScript(marks=[(0, "save"), (100, "train"), (200, "starve")], suspensions=[(300, 400)])
    processes = [[SAVING], [PEGGED], workers(2, parent=0), [MAIN]]
    host = ScriptedHost(lambda start, end: look(*processes[int(start // 100)], start=start, end=end), HostTimeline())
    card = SimulatedCard(Script("GPU-a", loads))
    gpu = replay(card, "n1", "0", VirtualClock(0.0), 400, Settings(), script=script, host=host)
    assert {reason: each.seconds for reason, each in gpu.waits.items() if each.seconds > 2} == approx(
        {"writing": 100, "too_few_workers": 100 * (1 - 14 / 70)}, abs=2
    )
    assert {
        phase.label: [reason for reason, each in phase.sums.waits.items() if each.seconds > 2]
        for phase in gpu.phases
        if phase.label
    } == {"save": ["writing"], "train": [], "starve": ["too_few_workers"]}


def waits_after(seen, util, low_power=(), seconds=5, other=None):
    host = HostLooks(HostTimeline())
    host.uses["1"] = other or GpuUse()
    if seen:
        host.add(seen)
    gpu = GpuWaits(host, "0", Settings())
    gpu.pids = frozenset([MAIN.pid])
    gpu.add(Counted([], [], [(0, seconds, seconds, util > 0, util)], list(low_power), []))
    return gpu.waits


def test_busy_time_at_low_power_keeps_its_reason_and_is_no_loss():
    assert waits_after(look(SAVING), 100, [(0, 5)]) == {"writing": (0, {}, 5, 5 * 3e8)}


def test_a_gpu_that_its_process_leaves_aside_is_not_waiting_for_the_host():
    assert list(waits_after(look(PEGGED), 0, other=GpuUse(frozenset([MAIN.pid]), True))) == ["unknown"]


def test_readings_do_not_pile_up_while_the_host_gives_no_answer():
    assert waits_after(None, 0, seconds=1000)["unknown"].seconds == 850
