"""Why a job's GPUs waited, as a line, as notes on its steps and phases, and as a band along its time."""

from slurm_gpustats import units
from slurm_gpustats.findings.wait_words import WAIT_WORDS
from slurm_gpustats.model.runs import Run, Segment
from slurm_gpustats.model.waits import Wait, WaitReason
from slurm_gpustats.stats.curves import wait_curves

WAITS_LABEL = "Why it waited"
_NOTABLE_SHARE = 0.02
_NOTABLE_IN_BAND_PERCENT = 5.0
_MOST_NOTES = 3


def waits_text(waited: Run | Segment) -> str | None:
    """Lists the notable reasons with their time. Returns None if no reason is known."""
    notable = _notable(waited.waits, waited.usage.allocated)
    if all(wait.reason == WaitReason.UNKNOWN for wait in notable):
        return None
    amount, unit = units.gpu_time_writer(waited.usage.allocated)
    return (
        ", ".join(f"{WAIT_WORDS[wait.reason].label} {amount(3600 * wait.gpu_hours)}" for wait in notable) + f" {unit}"
    )


def wait_notes(run: Run, segments: list[Segment]) -> list[str]:
    """Says why the steps, or the phases, that waited longest did so."""
    waited = [each for each in segments if _notable(each.waits, run.usage.allocated) and waits_text(each)]
    longest = sorted(waited, key=lambda each: -each.waits[0].gpu_hours)[:_MOST_NOTES]
    return [f"Why {each.id or repr(each.name)} waited: {waits_text(each)}." for each in waited if each in longest]


def wait_band(run: Run, start: float, end: float, points: int) -> list[str | None]:
    """Returns the largest reason at each of `points` even steps of time, or None where the GPUs hardly waited."""
    credited = {wait.reason for wait in run.waits}
    if credited <= {WaitReason.UNKNOWN}:
        return []
    curves = {key: row for key, row in wait_curves(run.node_runs, start, end, points).items() if key in credited}
    shares = [{reason: curve[point] for reason, curve in curves.items()} for point in range(points)]
    band = [max(at, key=at.__getitem__) if sum(at.values()) >= _NOTABLE_IN_BAND_PERCENT else None for at in shares]
    return band if any(band) else []


def _notable(waits: list[Wait], held_seconds: float) -> list[Wait]:
    return [wait for wait in waits if 3600 * wait.gpu_hours >= _NOTABLE_SHARE * held_seconds]
