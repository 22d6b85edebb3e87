"""A run's lost GPU time, with one cause for each second."""

from typing import NamedTuple

from slurm_gpustats.findings import judge
from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.catalogue import OTHER_CAUSE
from slurm_gpustats.findings.sizing import no_cards
from slurm_gpustats.model.runs import Run
from slurm_gpustats.settings.site import FindingSettings


class Loss(NamedTuple):
    """Seconds of a whole card."""

    idle: float
    working: float
    """What was lost while the GPUs were not idle: to underuse, pauses, waiting or a hang."""


class Losses(NamedTuple):
    """By the cause."""

    lost: dict[str, Loss]
    suspected: dict[str, Loss]

    @property
    def gpu_hours(self) -> float:
        """All that was lost."""
        return sum(map(sum, self.lost.values())) / 3600


def losses_of(run: Run, settings: FindingSettings) -> Losses:
    """Returns the loss of each cause. The idle time that no finding has claimed has the cause "other"."""
    return _losses_in(judge(run, settings, no_cards, pooled=True))


def with_lost_hours(case: Case) -> Run:
    """Returns the run with its lost hours, if it was judged as the reports judge it. That spares a second judging."""
    return case.run._replace(lost_gpu_hours=_losses_in(case).gpu_hours) if case.is_as_in_reports else case.run


def lost_hours(run: Run, settings: FindingSettings) -> float:
    """Returns the lost hours that the reports count for a run."""
    return losses_of(run, settings).gpu_hours if run.lost_gpu_hours is None else run.lost_gpu_hours


def _losses_in(case: Case) -> Losses:
    losses = {code: Loss(sum(idle), paused + working) for code, (*idle, paused, working) in case.losses.items()}
    # Findings count by the nodes' clocks, and the run's hours by Slurm's whole seconds.
    usage, named_idle, named_working = case.run.usage, *(sum(each[part] for each in losses.values()) for part in (0, 1))
    idle_scale = min(1.0, usage.idle / named_idle) if named_idle else 0.0
    working_scale = min(1.0, max(0.0, usage.measured - usage.idle) / named_working) if named_working else 0.0
    lost = {code: Loss(each.idle * idle_scale, each.working * working_scale) for code, each in losses.items()}
    suspected = {code: lost.pop(code) for code in losses if case.findings[code].suspected}
    return Losses(lost | {OTHER_CAUSE: Loss(max(0.0, usage.idle - named_idle), 0.0)}, suspected)
