"""Finds a running job whose own counts say that it will not finish within its time limit."""

from slurm_gpustats.findings.case import Case
from slurm_gpustats.findings.definition import Definition, Evidence, Found, Words
from slurm_gpustats.units import duration

_FIX = "Make sure that it writes checkpoints, or ask an admin to raise its limit."


def _will_time_out(case: Case) -> Found | None:
    run = case.run
    late = next((each for each in run.progress if each.finishes_in_time is False), None)
    if late is None:
        return None
    allowed = max(0.0, (run.info.time_limit_seconds or 0.0) - (run.elapsed or 0.0))
    times = {"seconds_left": late.seconds_left, "seconds_allowed": allowed}
    is_requeued = bool(run.info.restart_count)  # it may have resumed, and still give the whole job's total
    return Found("warning", times | {"requeued": is_requeued}, suspected=is_requeued)


def _words(seen: Evidence) -> Words:
    caveat = " It needs less if it resumed, and its total includes the work of earlier runs." * seen["requeued"]
    return Words(
        f"At its rate so far it needs {duration(seen['seconds_left'])} more, and its time limit leaves "
        f"{duration(seen['seconds_allowed'])}.{caveat}",
        _FIX,
    )


WILL_TIME_OUT = Definition(
    "will_time_out", "Will not finish in time", _will_time_out, _words,
    means="A running job has given `sgpu.progress()` a total that it will not reach within its time limit, at its "
    "mean rate. It has counted for 5 min, or 5% of the limit.",
    is_not="Right for a job that stops early by itself, or speeds up.", user_action=_FIX,
    hidden_by=("possible_hang",), judges_use=False,
)  # fmt: skip
