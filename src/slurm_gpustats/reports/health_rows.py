"""The rows of `sgpu report health`: a card with each of its faults, whose fault it was, and what it cost."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_gpustats.accounting.blame import Judge, Verdict
from slurm_gpustats.accounting.health import DOUBLE_BIT, LOST, REMAP_FAILED, REPLAYS, condition_problems, health_of
from slurm_gpustats.accounting.lags import laggards, usual_gap
from slurm_gpustats.accounting.summary import gravest, merge_doubts, merge_xids
from slurm_gpustats.batches import grouped
from slurm_gpustats.gpu.vendors import words_of
from slurm_gpustats.model.enums import ReasonCode
from slurm_gpustats.model.figures import Figures, XidCount
from slurm_gpustats.model.health import NO_RECOVERY, Condition, GpuFault, GpuLoad, Lag
from slurm_gpustats.model.job_info import RUNNING_STATES
from slurm_gpustats.model.metrics import FAULT_COUNTS, FAULT_SLOWDOWNS
from slurm_gpustats.render.report import Row

TimeText = Callable[[float], str]
_ORDER = {"failure": 0, "warning": 1, "ok": 2}
_RESET = "Reset the card when it is free."
_UPDATE = "Update the driver if it goes on."
_RETURN = "Run the vendor's field diagnostic; a failed remap is a ground for a return."
_CURES = {
    ReasonCode.GPU_LOST: "Reset the card, or reboot the node.",
    ReasonCode.STUCK_UTILIZATION: _RESET,
    ReasonCode.HIDDEN_WORK: f"{_RESET} {_UPDATE}",
    ReasonCode.PROFILING_ZERO: _RESET,
    ReasonCode.DRIVER_CRASHED: f"{_RESET} {_UPDATE}",
    ReasonCode.DRIVER_HUNG: f"{_RESET} {_UPDATE}",
    ReasonCode.SCRAMBLED_PROCESSES: _UPDATE,
}
_OF_THE_CARD = {
    LOST: Verdict("card", "The driver lost the card."),
    DOUBLE_BIT: Verdict("card", "Its memory had errors that it could not correct."),
    REMAP_FAILED: Verdict("card", "It could not replace a faulty row of its memory."),
}
_IN_DOUBT = Verdict("unknown", "Too little shows that the card itself is at fault.")


class _Event(NamedTuple):
    """One fault of a card. It has no run if it shows only over many."""

    words: str
    verdict: Verdict | None
    run: GpuFault | None = None
    xid: tuple[str, XidCount] | None = None
    can_end_job: bool = False


def judge_of(found: list[GpuFault], loads: list[GpuLoad]) -> Judge:
    """Returns a judge that has these faults and loads as its evidence."""
    return Judge(found, {load.card_uuid: load.user_days for load in loads})


def health_rows(
    found: list[GpuFault], loads: list[GpuLoad], time_text: TimeText, judge: Judge | None = None
) -> list[Row]:
    """Returns a row for each card with a problem, failures first. A `judge` may know of more jobs than these."""
    faults = grouped(found, lambda fault: fault.card)
    load_of = {load.card_uuid: load for load in loads}
    judge = judge or judge_of(found, loads)
    slow = laggards({load.card_uuid: load.clock for load in loads})
    hot = laggards({load.card_uuid: load.heat for load in loads})
    rows = []
    for card in faults.keys() | slow | hot:
        its, load = faults.get(card, []), load_of.get(card)
        figures = _in_all(its)
        problems = health_of(figures).causes
        events = [event for fault in its for event in _events(fault, judge, problems)]
        if load and (problems or card in slow or card in hot):
            events += _lag_events(load, card in slow)
        elif load:  # a lag that may be chance is told only of a card that has other trouble
            load = load._replace(clock=Lag(), heat=Lag())
        if events:
            rows.append(_row(its, load, figures, events, time_text))
    return sorted(rows, key=lambda row: (_ORDER[row["health"]], row["node"], row["uuid"] or "", row["slot"] or ""))


def cost_of(faults: list[Row]) -> float | None:
    """Returns the GPU-hours that these faults cost, with each run counted once, or None if none of them is known."""
    known = {each["run_id"]: each["cost_gpu_hours"] for each in faults if each["cost_gpu_hours"] is not None}
    return sum(known.values()) if known else None


def _in_all(faults: list[GpuFault]) -> Figures:
    """A card's errors add up over its runs, and its slowdown is the worst."""
    numbers, runs = {}, [fault.figures for fault in faults]
    for key in (*FAULT_COUNTS, *FAULT_SLOWDOWNS):
        if values := [each.numbers[key] for each in runs if key in each.numbers]:
            numbers[key] = max(values) if key in FAULT_SLOWDOWNS else sum(values)
    reason = gravest(reason for each in runs for reason in (each.interruption, *each.unavailable.values()))
    xids = merge_xids(each.xids for each in runs) or {}
    return Figures(numbers=numbers, xids=xids, interruption=reason, doubts=merge_doubts(runs))


def _events(run: GpuFault, judge: Judge, card_problems: list[str]) -> Iterator[_Event]:
    for code, count in (run.figures.xids or {}).items():
        words = words_of(count.vendor)
        fault, verdict = words.fault(code), judge.verdict(run, code)
        can_end_job = bool(verdict) and not fault.is_handled
        yield _Event(f"{words.fault_name(code)}: {fault.event}", verdict, run, (code, count), can_end_job)
    problems = health_of(run.figures._replace(xids=None)).causes + condition_problems(run.at_start, run.at_end)
    # Replays can be too few in each run, and yet too many in all.
    if run.figures.numbers.get("pcie_replay_count") and REPLAYS in card_problems:
        problems.append(REPLAYS)
    for problem in dict.fromkeys(problems):
        yield _Event(problem, _OF_THE_CARD.get(problem, _IN_DOUBT), run, can_end_job=problem in (LOST, DOUBLE_BIT))


def _lag_events(load: GpuLoad, is_slow: bool) -> Iterator[_Event]:
    def words(gap: str, lag: Lag) -> str:
        jobs = f"job {lag.first_job}" + (f" to {lag.last_job}" if lag.last_job != lag.first_job else "")
        return f"{gap} than the other cards of a job or array, in {lag.behind} of {lag.compared} comparisons ({jobs})"

    if slower := usual_gap(load.clock):
        is_card = is_slow and load.clock.first_uid != load.clock.last_uid
        verdict = Verdict("card", "It was the slow one in the jobs of more than one user.") if is_card else _IN_DOUBT
        yield _Event(words(f"{slower:.0f}% slower", load.clock), verdict)
    if hotter := usual_gap(load.heat):  # its place in the node may explain that
        yield _Event(words(f"{hotter:.0f} C hotter", load.heat), _IN_DOUBT)


def _row(
    runs: list[GpuFault], load: GpuLoad | None, figures: Figures, events: list[_Event], time_text: TimeText
) -> Row:
    card = runs[-1] if runs else load
    assert card
    xids, (health, problems) = figures.xids or {}, health_of(figures)
    problems += [words_of(count.vendor).fault_name(code) for code, count in xids.items()]
    problems += [event.words for event in events if not event.xid]
    blame, reasons = _verdict([event.verdict for event in events if event.verdict])
    if REMAP_FAILED in problems:
        health = "failure"
    elif health == "ok" and (blame == "card" or not all(event.xid for event in events)):
        health = "warning"
    conditions = [each for run in runs for each in (run.at_start, run.at_end) if each]
    # Each field has its latest known value, since a card that is lost answers no more.
    condition = Condition._make(
        next((each[field] for each in reversed(conditions) if each[field] is not None), None)
        for field in range(len(Condition._fields))
    )
    lags = (load.clock, load.heat) if load else (Lag(), Lag())
    lagged_in = [str(job) for lag in lags if usual_gap(lag) for job in (lag.first_job, lag.last_job)]
    jobs = list(dict.fromkeys([event.run.job for event in events if event.run] + lagged_in))
    faults = [_fault_row(event, time_text) for event in sorted(events, key=lambda event: _span(event)[0] or 1e18)]
    return {
        "node": card.node,
        "uuid": card.card_uuid,
        "model": card.model,
        "health": health,
        "problems": list(dict.fromkeys(problems)),
        "xids": {code: count.times for code, count in xids.items()},
        **{key: figures.numbers.get(key) for key in (*FAULT_COUNTS, *FAULT_SLOWDOWNS)},
        "slower_percent": usual_gap(lags[0]),
        "hotter_celsius": usual_gap(lags[1]),
        "jobs": jobs,
        "misreports": [doubt.code for doubt in figures.doubts],
        "slot": card.slot,
        "cure": _cure(figures, condition),
        "blame": blame,
        "blame_reason": reasons,
        "cost_gpu_hours": cost_of(faults),
        "cluster": card.cluster,
        "gpu": f"{card.node}:{card.slot}",
        **condition._replace(serial=condition.serial or (load.serial if load else None))._asdict(),
        "summary": "; ".join(dict.fromkeys(event.words for event in sorted(events, key=lambda event: not event.xid))),
        "faults": faults,
    }


def _verdict(verdicts: list[Verdict]) -> tuple[str, str]:
    """One fault of the card's makes it the card's. It is the jobs' only if all its faults are."""
    blames = {each.blame for each in verdicts}
    blame = "card" if "card" in blames else "job" if blames == {"job"} else "unknown"
    reasons = dict.fromkeys(each.reason for each in verdicts if each.blame == blame)
    return blame, " ".join(reasons) or _IN_DOUBT.reason


def _span(event: _Event) -> tuple[float | None, float | None]:
    """Only an Xid has times of its own. Any other fault came at some time in its run."""
    if event.xid:
        return event.xid[1].first, event.xid[1].last
    return (event.run.start, event.run.end) if event.run else (None, None)


def _fault_row(event: _Event, time_text: TimeText) -> Row:
    run, (first, last) = event.run, _span(event)
    cost = None
    if run and event.can_end_job and run.state and run.state not in RUNNING_STATES and run.gpu_seconds is not None:
        cost = 0.0 if run.state == "COMPLETED" else run.gpu_seconds / 3600
    return {
        "first": None if first is None else time_text(first),
        "last": None if last is None else time_text(last),
        "fault": event.words,
        "xid": event.xid and event.xid[0],
        "times": event.xid and event.xid[1].times,
        "id": run and run.job,
        "run_id": run and run.run_id,
        "user": run and run.user,
        "state": run and run.state,
        "blame": (event.verdict or _IN_DOUBT).blame,
        "cost_gpu_hours": cost,
    }


def _cure(figures: Figures, condition: Condition) -> str | None:
    codes = [doubt.code for doubt in figures.doubts] + ([figures.interruption.code] if figures.interruption else [])
    cures = [_CURES[code] for code in codes if code in _CURES]
    described = [words_of(count.vendor).fault(code) for code, count in (figures.xids or {}).items()]
    cures += [xid.admin_action for xid in described if xid.blame in ("hardware", "driver")]
    if condition.recovery_action not in (None, NO_RECOVERY):
        cures.append(f"The driver asked to {condition.recovery_action}.")
    if condition.remap_failed:
        cures.append(_RETURN)
    elif condition.remap_pending and not cures:
        cures.append(_RESET)
    return " ".join(dict.fromkeys(cures)) or None
