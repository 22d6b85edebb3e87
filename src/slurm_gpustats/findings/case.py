"""A run as the rules see it, with the account of which finding has which of its time."""

from collections.abc import Callable
from functools import cached_property

from slurm_gpustats.findings.division import Division, divide
from slurm_gpustats.findings.gpu_time import GpuTime, Lost, judged_gpu_times, used_of
from slurm_gpustats.model.cards import Card
from slurm_gpustats.model.finding import Finding
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings

_POOLED_TASKS = 60


def _pooled(run: Run, settings: FindingSettings) -> FindingSettings:
    """Shortens the times from which an array's task is judged, since its losses add up over the array.

    The array's size plays no part: a task's causes are stored before that is known. A running task is left alone,
    as it may still be starting.
    """
    if run.info.array_job_id is None or run.end is None:
        return settings
    return settings._replace(
        min_idle_seconds=settings.min_idle_seconds / _POOLED_TASKS,
        min_working_seconds=settings.min_working_seconds / _POOLED_TASKS,
    )


class Case:
    """One run while it is judged. Its GPUs have only the time that no finding has claimed so far."""

    def __init__(self, run: Run, settings: FindingSettings, cards: Callable[[], list[Card]], pooled: bool) -> None:
        self.run, self.cards = run, cards
        self.settings, self.unpooled = _pooled(run, settings) if pooled else settings, settings
        self.is_as_in_reports = pooled or _pooled(run, settings) is settings
        self.is_exempt = settings.exempts(run.info.partition, run.info.qos)
        self.gpu_times = judged_gpu_times(run, self.settings)
        self.findings: dict[str, Finding] = {}
        self.losses: dict[str, Lost] = {}
        """What each finding has claimed, in seconds of a whole card."""
        used = used_of(self.gpu_times, self.settings)
        self._used_labels = {each.gpu.label for each in used}
        self.worked_enough = any(each.working + each.paused >= self.settings.min_working_seconds for each in used)

    @property
    def used(self) -> list[GpuTime]:
        """The GPUs that did some work."""
        return [each for each in self.gpu_times if each.gpu.label in self._used_labels]

    @property
    def unused(self) -> list[GpuTime]:
        """The GPUs that did none, unless a finding has all their time already."""
        return [each for each in self.gpu_times if each.gpu.label not in self._used_labels and each.quiet]

    @property
    def has_unexplained_work(self) -> bool:
        """Whether there is enough work to judge, and no finding has said yet why it was poor."""
        return self.worked_enough and not any(each.wasted for each in self.gpu_times)

    @property
    def cut_short(self) -> dict[str, str]:
        """The evidence that the job ended badly, if it did."""
        state = "OUT_OF_MEMORY" if self.run.info.ran_out_of_memory else self.run.info.state
        return {"state": state} if state in ("FAILED", "OUT_OF_MEMORY", "TIMEOUT") else {}

    @cached_property
    def division(self) -> Division:
        """The used GPUs' time by step or by phase, as it stands when a rule first asks."""
        return divide(self.run, self.used, self.settings)

    def claim(self, code: str, wanted: dict[str, Lost]) -> float:
        """Gives a finding what is left of the time that it wants of each GPU, by label. Returns the GPU-hours."""
        total = Lost()
        for position, each in enumerate(self.gpu_times):
            if each.gpu.label in wanted:
                self.gpu_times[position], got = each.take(wanted[each.gpu.label])
                total = Lost(*(so_far + seconds * each.gpu.share for so_far, seconds in zip(total, got, strict=True)))
        self.losses[code] = total
        return sum(total) / 3600
