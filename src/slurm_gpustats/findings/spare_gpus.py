"""GPUs that sat idle through a step or a phase while others worked, as when a job evaluates on one of its four."""

from typing import NamedTuple

from slurm_gpustats.findings.gpu_time import GpuTime
from slurm_gpustats.findings.loss_segments import place_of
from slurm_gpustats.findings.segment_times import SegmentTime
from slurm_gpustats.model.figures import Idle
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Segment
from slurm_gpustats.model.segments import OTHER_PHASES, TOO_MANY_MARKS
from slurm_gpustats.settings.site import FindingSettings
from slurm_gpustats.stats.idle import BLIP_SECONDS

_SPARE_SHARE = 0.9  # not all of it, since a reading at a boundary can be the neighbour's
_WORKING_SHARE = 0.25
_MOST_SEGMENT_TIMES = 1.1


class Lopsided(NamedTuple):
    """A segment in which only some of the GPUs worked."""

    segment: Segment
    workers: dict[str, GpuTime]
    spares: dict[str, GpuTime]
    """With only the time that each lost while the workers were at it."""

    @property
    def seconds(self) -> float:
        return sum(each.quiet for each in self.spares.values()) / len(self.spares)

    @property
    def hours(self) -> float:
        return sum(each.hours(each.quiet) for each in self.spares.values())


def lopsided_segments(divided: list[SegmentTime], settings: FindingSettings) -> list[Lopsided]:
    """Returns them with the costliest first."""
    found = [_lopsided(each, settings) for each in divided if each.segment.name not in (OTHER_PHASES, TOO_MANY_MARKS)]
    return sorted(filter(None, found), key=lambda each: -each.hours)


def spare_finding(lopsided: list[Lopsided], used: list[GpuTime], settings: FindingSettings) -> Finding | None:
    hours, measured = sum(each.hours for each in lopsided), sum(each.hours(each.measured) for each in used)
    is_brief = sum(each.seconds for each in lopsided) < settings.min_idle_seconds
    if not lopsided or is_brief or 100 * hours < settings.min_share_percent * measured:
        return None
    worst, *others = lopsided
    evidence = {"gpus": len(used), "spare_gpus": list(worst.spares), "seconds": worst.seconds}
    also = {"also_in": [each.segment.id or each.segment.name for each in others]}
    return Finding("spare_gpus", "warning", hours, evidence | place_of(worst.segment, worst.hours / hours) | also)


def without_spares(divided: SegmentTime, lopsided: list[Lopsided]) -> SegmentTime:
    """The segment's parts without the time that `spare_gpus` has claimed in it."""
    own = [each for each in lopsided if each.segment is divided.segment]
    return divided._replace(gpu_times={key: without_spare_time(part, own) for key, part in divided.gpu_times.items()})


def without_spare_time(gpu_time: GpuTime, lopsided: list[Lopsided]) -> GpuTime:
    """The GPU without the time that `spare_gpus` has claimed, so that no other finding counts it."""
    for lost in (each.spares[gpu_time.gpu.label] for each in lopsided if gpu_time.gpu.label in each.spares):
        gpu_time = gpu_time._replace(
            idle=Idle(*(max(0.0, had - taken) for had, taken in zip(gpu_time.idle, lost.idle, strict=True))),
            paused=max(0.0, gpu_time.paused - lost.paused),
            set_aside=gpu_time.set_aside + lost.quiet,
        )
    return gpu_time


def working_together(used: list[GpuTime], lopsided: list[Lopsided], settings: FindingSettings) -> list[GpuTime]:
    """The GPUs without the work that each did while others sat idle, so that they can be compared."""
    rests = [_without_lone_work(gpu_time, lopsided) for gpu_time in used]
    return [each for each in rests if not lopsided or each.working >= settings.min_working_seconds]


def _without_lone_work(gpu_time: GpuTime, lopsided: list[Lopsided]) -> GpuTime:
    for lone in (each.workers[gpu_time.gpu.label] for each in lopsided if gpu_time.gpu.label in each.workers):
        gpu_time = gpu_time._replace(
            busy=max(0.0, gpu_time.busy - lone.busy), set_aside=gpu_time.set_aside + lone.working
        )
    return gpu_time


def _lopsided(divided: SegmentTime, settings: FindingSettings) -> Lopsided | None:
    segment, gpu_times = divided
    elapsed, least = segment.elapsed or 0.0, min(BLIP_SECONDS, settings.min_idle_seconds)
    # The batch script can have a GPU for longer than it runs itself. Who worked meanwhile is then not known.
    if any(each.measured > _MOST_SEGMENT_TIMES * elapsed + least for each in gpu_times.values()):
        return None
    resting = {label: each for label, each in gpu_times.items() if each.quiet >= _SPARE_SHARE * elapsed}
    workers = {
        label: each
        for label, each in gpu_times.items()
        if label not in resting
        and each.working >= max(least, _WORKING_SHARE * (elapsed - each.idle.startup - each.idle.tail))
    }
    if not resting or not workers:
        return None
    # The time before and after the job's work, in which the workers wait too, is a slow start or an idle tail.
    startup, tail = (min(getattr(each.idle, part) for each in workers.values()) for part in ("startup", "tail"))
    spares = {
        label: each._replace(
            idle=each.idle._replace(startup=max(0.0, each.idle.startup - startup), tail=max(0.0, each.idle.tail - tail))
        )
        for label, each in resting.items()
    }
    found = Lopsided(segment, workers, spares)
    return found if found.hours else None
