"""Chooses between a run's steps and its phases, and finds those in which only some of the GPUs worked."""

from typing import NamedTuple

from slurm_gpustats.accounting.steps import has_several_steps
from slurm_gpustats.findings.gpu_time import GpuTime, hours_of
from slurm_gpustats.findings.segment_times import SegmentTime, segment_times
from slurm_gpustats.model.runs import Run, Segment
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


class Division(NamedTuple):
    """The GPUs' time in each step, or in each phase."""

    segments: list[SegmentTime]
    lopsided: list[Lopsided]
    """The costliest comes first."""
    has_spares: bool
    """Whether the lopsided segments cost enough for a finding. `segments` then lacks the time that they lost."""


def divide(run: Run, used: list[GpuTime], settings: FindingSettings) -> Division:
    """Divides by step or, if the run has no steps to speak of or only its phases show spare GPUs, by phase."""
    kinds = (run.steps if has_several_steps(run) else [], run.phases)
    choices = [_division(segment_times(run, segments, used), used, settings) for segments in kinds if segments]
    return max(choices, key=lambda each: each.has_spares, default=Division([], [], False))


def _division(segments: list[SegmentTime], used: list[GpuTime], settings: FindingSettings) -> Division:
    found = [_lopsided(each, settings) for each in segments if each.segment.name not in (OTHER_PHASES, TOO_MANY_MARKS)]
    lopsided = sorted(filter(None, found), key=lambda each: -each.hours)
    hours, measured = sum(each.hours for each in lopsided), hours_of(used, lambda each: each.measured)
    is_brief = sum(each.seconds for each in lopsided) < settings.min_idle_seconds
    if not lopsided or is_brief or 100 * hours < settings.min_share_percent * measured:
        return Division(segments, lopsided, False)
    for each in lopsided:
        parts = next(parts for segment, parts in segments if segment is each.segment)
        for label, spare in each.spares.items():
            parts[label], _ = parts[label].take(spare.all_quiet())
    return Division(segments, lopsided, True)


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
