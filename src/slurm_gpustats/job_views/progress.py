"""A job's progress in words, for its report in the terminal and for its page."""

from slurm_gpustats import units
from slurm_gpustats.accounting.steps import has_several_steps
from slurm_gpustats.model.progress import MOST_COUNT_LINES_PER_SECOND, Progress
from slurm_gpustats.model.runs import Run, Segment
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.render.terminal import cut, local_time, printable

_SHORTEST_SILENCE = 60.0
_LONGEST_NAME, _LONGEST_UNIT = 20, 10
_TITLES = {"done": "Done", "rate": "Rate", "energy": "Energy each", "time": "GPU time each"}
_WORK = [Column("part", "Work in"), *(Column(key, title, "cell") for key, title in _TITLES.items())]


def progress_notes(run: Run) -> list[tuple[str, str]]:
    """Returns what the job has done and when it will finish, each with its label."""
    notes = []
    for each in run.progress:
        notes += _work_notes([each])
        outlook = _outlook(each, run) if each.total or each is run.progress[0] else None
        notes += [outlook] if outlook else []
    if any(each.is_incomplete for each in run.progress):
        notes.append(("Counts", f"some may be missing, as over {MOST_COUNT_LINES_PER_SECOND:,} a second were sent"))
    return notes


def segment_notes(segment: Segment) -> list[tuple[str, str]]:
    """Returns the same for a step or a phase."""
    return _work_notes(segment.progress)


def work_table(run: Run) -> Report | None:
    """Returns the work of each step and phase that counted some, or None if none did."""
    rows = [
        {"part": cut(printable(f"{segment.id or 'phase'} {segment.name}"), _LONGEST_NAME)}
        | {"done": printable(f"{units.figure(each.done)} {cut(each.unit, _LONGEST_UNIT)}")}
        | {"rate": units.work_rate(each.per_second, "").replace(" ", "")}
        | {"energy": each.joules_each and f"{units.figure(each.joules_each)} J"}
        | {"time": each.gpu_hours_each and units.gpu_time(each.gpu_hours_each)}
        for segment in (*(run.steps if has_several_steps(run) else ()), *run.phases)
        for each in segment.progress
    ]
    return Report("", _WORK, rows) if rows else None


def finish_cell(run: Run) -> str:
    """Returns a running job's time left for a table, with a ! if that is past its limit."""
    if not run.progress or run.progress[0].seconds_left is None:
        return ""
    if _is_paused(run.progress[0]):
        return "paused"
    return units.duration(run.progress[0].seconds_left) + "!" * (run.progress[0].finishes_in_time is False)


def _work_notes(counted: list[Progress]) -> list[tuple[str, str]]:
    notes = []
    for each in counted:
        costs = [f"{units.figure(each.joules_each)} J"] if each.joules_each else []
        costs += [units.gpu_time(each.gpu_hours_each)] if each.gpu_hours_each else []
        notes += [("Progress", _work(each)), ("Cost of each", " and ".join(costs))]
    return [(label, text) for label, text in notes if text]


def _work(progress: Progress) -> str:
    done, total, unit = progress.done, progress.total, progress.unit
    if total and done <= total:
        parts = [f"{units.figure(done)} of {units.figure(total)} {unit} ({int(100 * done / total)}%)"]
    else:
        parts = [f"{units.figure(done)} {unit}"]
    if progress.per_second:
        parts.append(f"at {units.work_rate(progress.per_second, unit)}")
    return " ".join(parts)


def _is_paused(progress: Progress) -> bool:
    usual_seconds = max(_SHORTEST_SILENCE, 2 * progress.longest_gap_seconds)
    return progress.silent_seconds > usual_seconds and progress.seconds_left != 0


def _outlook(progress: Progress, run: Run) -> tuple[str, str] | None:
    left, total = progress.seconds_left, progress.total
    if total and progress.done > total:
        return "Total", f"passed; {units.figure(total)} was given, and it must be the sum over all processes"
    if run.end is not None:
        return ("Unfinished", f"at that rate, it needed about {units.duration(left)} more") if left else None
    silent, is_paused = progress.silent_seconds, _is_paused(progress)
    if not left:
        return ("Last count", f"{units.duration(silent)} ago") if is_paused else None
    if left > units.CENTURY_SECONDS:  # it may be too far off to have a date
        text = f"in {units.duration(left)}"
    elif is_paused or run.info.state == "SUSPENDED":
        text = f"about {units.duration(left)} after it goes on; its last count was {units.duration(silent)} ago"
    else:
        text = f"in about {units.duration(left)}, at {local_time(run.seen + left, '%a %H:%M' if left < 5e5 else '%F')}"
    if progress.finishes_in_time is False:
        return "Finishes", f"{text}; that is past its time limit"
    return "Finishes", text + (", within its time limit" if progress.finishes_in_time and not is_paused else "")
