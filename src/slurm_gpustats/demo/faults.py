"""The last days of a few old nodes, which have one of each case that `sgpu report health` tells apart."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from slurm_gpustats.accounting.clocks import gpu_less
from slurm_gpustats.gpu.device import Identity
from slurm_gpustats.gpu.simulated import GIB, Load, Script, SimulatedCard
from slurm_gpustats.model.cards import Card, CardSums
from slurm_gpustats.model.enums import Ending, GpuMode, RunSource
from slurm_gpustats.model.figures import XidCount
from slurm_gpustats.model.health import NO_RECOVERY, Condition, Drain
from slurm_gpustats.model.job_info import JobInfo
from slurm_gpustats.model.node_record import Gpu, NodeRecord, NodeRun
from slurm_gpustats.node.sampler.clock import VirtualClock
from slurm_gpustats.node.sampler.replay import replay
from slurm_gpustats.node.spool.card_hours import HOUR, CardHours, Contribution
from slurm_gpustats.settings.site import SamplerSettings, Settings
from slurm_gpustats.store.card_writer import deliver_cards
from slurm_gpustats.store.locations import open_for_writing
from slurm_gpustats.store.node_health import store_drains
from slurm_gpustats.store.writer import Writer

_NODES, _SLOTS = [f"old{number}" for number in range(1, 7)], (0, 1)
_MODEL, _GIB, _WATTS = "Simulated A30", 24.0, 165.0
_FIRST_JOB, _DAYS, _SECONDS, _UTIL = 9000, 5, 900.0, 90.0
_FAILING_NODE, _SLOW_CARD, _CRASHING_CARD, _DYING_CARD = "old4", ("old2", 1), ("old3", 0), ("old1", 1)
_WITNESSES = {(1, "user3"), (2, "user5"), (3, "user7")}
_BUGGY_USER = "user8"


class _Job(NamedTuple):
    user: str
    node: str
    start: float
    has_failed: bool = False
    xids: dict[int, tuple[int, ...]] = {}
    """By the slot of the GPU that raised them."""


def add_faults(settings: Settings, cluster: str, accounts: dict[str, str], end: float) -> None:
    """Stores the jobs of these users in the days before `end`, with the nodes' cards and a drain."""
    jobs = list(_jobs(sorted(accounts), end))
    last = jobs[-1]
    reason = "NHC: GPU 1 has fallen off the bus"
    with open_for_writing(settings).connect() as connection:
        records = [_record(cluster, job_id, job, accounts.get(job.user)) for job_id, job in enumerate(jobs, _FIRST_JOB)]
        Writer(connection, settings).deliver(*records)
        for node in _NODES:
            deliver_cards(connection, _hours(cluster, node, jobs, end).record())
        drain = Drain(cluster, last.node, last.start + _SECONDS + 120, None, "DRAIN", reason)
        store_drains(connection, cluster, [drain], end)


def _jobs(users: list[str], end: float) -> Iterator[_Job]:
    """Each user runs on three nodes a day. All goes well, but for the cases that the constants name."""
    sound = [node for node in _NODES if node != _FAILING_NODE]
    for day in range(_DAYS):
        morning = end - (_DAYS + 1 - day) * 24 * HOUR
        for turn, user in enumerate(users):
            start = morning + turn * HOUR
            yield _Job(user, sound[(day + turn) % len(sound)], start)
            yield _Job(user, sound[(day + turn + 2) % len(sound)], start)
            yield _Job(user, _FAILING_NODE, start, has_failed=True)
            if (day, user) in _WITNESSES:
                yield _Job(user, _CRASHING_CARD[0], start + HOUR / 2, True, {_CRASHING_CARD[1]: (13,)})
        if day % 2:
            yield _Job(_BUGGY_USER, f"old{5 + day // 2}", morning - HOUR, True, dict.fromkeys(_SLOTS, (31,)))
    yield _Job(users[0], _DYING_CARD[0], end - 20 * HOUR, True, {_DYING_CARD[1]: (48, 79)})


def _uuid(node: str, slot: int) -> str:
    return f"GPU-sim-{node}-{slot}"


@cache
def _measured(is_slow: bool) -> Gpu:
    card = SimulatedCard(Script("model", [Load(_SECONDS, _UTIL, 18)], _MODEL, _GIB, _WATTS))
    gpu = replay(card, "", "", VirtualClock(0.0), _SECONDS, Settings(sampler=SamplerSettings(interval_seconds=300)))
    clock = gpu.figures.gauges["sm_clock_mhz"]
    slower = {"sm_clock_mhz": clock._replace(mean=1110.0, min=1110.0, max=1110.0, last=1110.0)} if is_slow else {}
    return gpu._replace(figures=gpu.figures._replace(gauges=gpu.figures.gauges | slower), days={})


def _gpu(job: _Job, slot: int) -> Gpu:
    gpu, uuid = gpu_less(_measured((job.node, slot) == _SLOW_CARD), -job.start), _uuid(job.node, slot)
    moment, codes = job.start + _SECONDS - 5, job.xids.get(slot, ())
    figures = gpu.figures._replace(xids={str(code): XidCount(1, moment, moment) for code in codes})
    sound = Condition(f"SIM13200{job.node[-1]}{slot}", NO_RECOVERY, 0, 0, False, False)
    broken = sound._replace(recovery_action="reboot the node", remapped_uncorrectable_rows=1, remap_pending=True)
    gpu = gpu._replace(node=job.node, slot=str(slot), uuid=uuid, card_uuid=uuid, figures=figures)
    return gpu._replace(at_start=sound, at_end=broken if 48 in codes else sound)


def _record(cluster: str, job_id: int, job: _Job, account: str | None) -> NodeRecord:
    start, end, uid = int(job.start), job.start + _SECONDS, 60000 + int(job.user[-1])
    info = JobInfo(cluster, job_id, start, 0, uid, job.user, account or "physics", "old", "normal", "short-test")
    info = info._replace(node_count=1, node_list=job.node, submit=start, eligible=start, slurm_end=int(end))
    info = info._replace(state="FAILED" if job.has_failed else "COMPLETED", alloc_tres="node=1,gres/gpu:a30=2")
    node_run, gpus = NodeRun(job.node, job.start, end, Ending.EPILOG), [_gpu(job, slot) for slot in _SLOTS]
    return NodeRecord(f"demo.{job_id}.{job.node}", 0, RunSource.DEMO, info, node_run, gpus)


def _hours(cluster: str, node: str, jobs: list[_Job], end: float) -> CardHours:
    cards = [
        Card(_uuid(node, slot), node, cluster, slot, _MODEL, GpuMode.FULL, _GIB * GIB, [], "simulated", end)
        for slot in _SLOTS
    ]
    held = [
        Contribution(
            Identity(card.uuid, card.uuid),
            *(job.start, job.start + _SECONDS),
            CardSums(_SECONDS, _SECONDS, _UTIL * _SECONDS),
            released=True,
        )
        for card in cards
        for job in jobs
        if job.node == node
    ]
    return CardHours().plus(cards, held)
