"""Puts a run together from its nodes' records and Slurm's word. All that is derived comes from here."""

from collections import Counter
from typing import NamedTuple

from slurm_gpustats.analysis import settle
from slurm_gpustats.analysis.summary import summarise, summarise_hosts
from slurm_gpustats.core.calendar import Calendar
from slurm_gpustats.core.metrics import ENERGY, UTIL
from slurm_gpustats.core.records import Gpu, Job, NodeRecord, Reason, Stay, Usage
from slurm_gpustats.slurm import hostlist
from slurm_gpustats.slurm.tres import parse_allocation


class DayUsage(NamedTuple):
    day: str
    model: str | None
    usage: Usage
    energy_joules: float | None


def job_of(record: NodeRecord) -> Job:
    """A run that is one record, as from `sgpu run` or a log."""
    run_id = record.run_id or record.record_id
    return assemble(Job(run_id, record.source, record.info, stays=[record.stay], gpus=record.gpus))


def with_times(job: Job) -> Job:
    """Slurm's times where it has given them, else the hooks'."""
    info, start, end, seen = job.info, job.start, job.end, job.seen
    if job.stays:
        start = min((stay.start for stay in job.stays if stay.start is not None), default=None)
        seen = max(stay.seen for stay in job.stays)
        end = seen if all(stay.ending for stay in job.stays) else None
    start, end = info.slurm_start or start, info.slurm_end or end
    return job._replace(start=start, end=end, seen=max(seen, end or 0.0, start or 0.0))


def assemble(recorded: Job, why_unreported: Reason = settle.NO_RECORD) -> Job:
    """Takes a job whose GPUs are as the nodes recorded them. It must not be given its own result."""
    job = with_times(recorded)
    allocation, stays = parse_allocation(job.info.alloc_tres), {stay.node: stay for stay in job.stays}
    gpus = [settle.settle_sharing(gpu, allocation, len(job.gpus)) for gpu in job.gpus]
    gpus = [_settle_time(gpu, job, stays.get(gpu.node or "")) for gpu in gpus]
    # Slurm counts a MIG slice as a GPU, so the two counts compare.
    gpus += [
        settle.placeholder(slot, allocation.gpu_type, why_unreported) for slot in range(len(gpus), allocation.gpus)
    ]
    if allocation.shards and not gpus:
        gpus = [settle.placeholder(0, allocation.gpu_type, why_unreported)._replace(shared=True)]
    models = Counter(gpu.model for gpu in gpus if gpu.model)
    job = job._replace(
        gpus=gpus,
        gpu_count=len(gpus),
        model=models.most_common(1)[0][0] if models else None,
        nodes=job.info.node_list or hostlist.compress(stays) or None,
        summary=summarise(gpus),
        host=summarise_hosts([stay.host for stay in job.stays]),
    )
    return job._replace(usage=add_usage([gpu_usage(gpu, job.elapsed or 0.0) for gpu in gpus]))


def add_usage(parts: list[Usage]) -> Usage:
    return Usage(*map(sum, zip(*parts, strict=True))) if parts else Usage()


def gpu_usage(gpu: Gpu, elapsed: float) -> Usage:
    """Scaled so that the parts never exceed the allocation, whose times Slurm rounds."""
    figures = gpu.figures
    if not gpu.has_known_share:  # a share of unknown size counts as none, rather than as a whole card
        return Usage()
    allocated = elapsed * gpu.share
    if gpu.shared or not figures.seconds(UTIL):
        unused = min(elapsed, figures.idle.unused) * gpu.share if figures.idle else 0.0
        return Usage(allocated, unused, 0.0, unused, unused)
    measured = allocated * figures.coverage
    idle_share = min(1.0, figures.idle.total / figures.seconds(UTIL)) if figures.idle else 0.0
    busy = measured * (figures.mean(UTIL) or 0.0) / 100
    video = max(0.0, measured * figures.video_percent / 100 - busy)
    return Usage(allocated, measured, busy, measured * idle_share, measured if figures.idle else 0.0, video)


def usage_by_day(job: Job, calendar: Calendar) -> list[DayUsage]:
    """An assembled job's usage, dealt out to the days on which it happened. The days add up to `job.usage`."""
    start = job.seen if job.start is None else job.start
    held = dict(calendar.split(start, job.seen if job.end is None else job.end)) or {calendar.day(start): 1.0}
    usages: dict[tuple[str, str | None], list[Usage]] = {}
    energies: dict[tuple[str, str | None], float] = {}
    for gpu in job.gpus:
        total, days = gpu_usage(gpu, job.elapsed or 0.0), {} if gpu.shared else gpu.days
        measured, busy, idle = ({day: sums[column] or 0.0 for day, sums in days.items()} for column in range(3))
        weights = [held, measured, busy, idle, measured, measured]
        dealt = [_deal(amount, by_day, held) for amount, by_day in zip(total, weights, strict=True)]
        for day in held:
            usages.setdefault((day, gpu.model), []).append(Usage(*(each[day] for each in dealt)))
        if ENERGY in gpu.figures.numbers:
            by_day = {day: sums.energy_joules or 0.0 for day, sums in days.items()}
            for day, joules in _deal(gpu.figures.numbers[ENERGY], by_day, held).items():
                energies[day, gpu.model] = energies.get((day, gpu.model), 0.0) + joules
    return [DayUsage(*key, add_usage(parts), energies.get(key)) for key, parts in usages.items()]


def _deal(amount: float, weights: dict[str, float], held: dict[str, float]) -> dict[str, float]:
    total = sum(weights.get(day, 0.0) for day in held)
    return {day: amount * weights.get(day, 0.0) / total for day in held} if total else _deal(amount, held, held)


def _settle_time(gpu: Gpu, job: Job, stay: Stay | None) -> Gpu:
    suspended = job.info.suspended_seconds or 0.0
    if stay and stay.stray_gpus:
        gpu = settle.settle_strays(gpu)
    if suspended and job.source != "jobstats":
        gpu = settle.settle_suspension(gpu, suspended)
    if stay is None or stay.start is None or job.start is None:
        return settle.settle_coverage(gpu, job.elapsed, None, None)
    # Each node of a running job is held against its own latest report.
    end = stay.seen if job.end is None and not stay.ending else job.end or job.seen
    why = settle.LATE_PROLOG if stay.start - job.start > end - stay.seen else settle.SILENT_NODE
    return settle.settle_coverage(gpu, end - job.start - suspended, stay.seen - stay.start - suspended, why)
