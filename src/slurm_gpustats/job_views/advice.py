"""The request for next time, as text and JSON, and the back-test's report."""

from typing import TYPE_CHECKING, Any

from slurm_gpustats import units
from slurm_gpustats.advice import REPLACES, Advice
from slurm_gpustats.model.request import directive
from slurm_gpustats.render.terminal import Terminal, iso_time, local_time, printable

if TYPE_CHECKING:
    from slurm_gpustats.advice.backtest import Backtest
    from slurm_gpustats.render.report import Report


def advice_title(advice: Advice) -> str:
    if advice.request == advice.before:
        return "The same request as before"
    return "Next time, " + ("cautiously, from this one run" if advice.runs == 1 else f"from {advice.runs} like runs")


def directive_lines(advice: Advice, width: int) -> list[str]:
    """The request as lines for a script. They are never indented or broken, since sbatch would then ignore them."""
    lines: list[list[str]] = []
    for option in advice.request.options():
        if lines and len(directive([*lines[-1], option])) <= width:
            lines[-1].append(option)
        else:
            lines.append([option])
    return [printable(directive(options)) for options in lines]


def advice_notes(advice: Advice) -> list[str]:
    saved = advice.savings
    amounts = {"GPU-hours": saved.gpu_hours, "core-hours": saved.core_hours, "GiB-hours": saved.memory_gib_hours}
    parts = [f"{units.hours(amount)} {unit}" for unit, amount in amounts.items() if amount >= 0.005]
    parts += [f"{units.duration(saved.time_limit_seconds)} of its time limit"] if saved.time_limit_seconds else []
    saving = [f"Each run would save {units.listed(parts)}."] if parts else []
    return [*(advice.reasons or ["The request fits what the job needs."]), *saving, REPLACES]


def advice_lines(advice: Advice, terminal: Terminal) -> list[str]:
    notes = [line for note in advice_notes(advice) for line in terminal.wrap(printable(note), "  ")]
    return [terminal.paint(advice_title(advice) + ":", "bold"), *directive_lines(advice, terminal.width), *notes]


def advice_json(advice: Advice) -> dict[str, Any]:
    return {
        "runs": advice.runs,
        "sbatch": advice.request.options(),
        "reasons": advice.reasons,
        "changed": advice.is_change,
        "saves": {key: round(amount, 4) for key, amount in advice.savings._asdict().items()},
        "run_id": advice.run_id,
    }


def backtest_report(result: "Backtest", start: float, end: float) -> "Report":
    from slurm_gpustats.render.report import Column, Report

    columns = [Column("resource", "Of"), Column("runs", "Runs", ""), Column("advised_runs", "Advised", "")]
    columns += [Column("slack_before", "Slack", "h"), Column("slack_after", "After", "h"), Column("slack_unit", "In")]
    columns += [Column("slack_before_percent", "Share", "%"), Column("slack_after_percent", "After", "%")]
    columns += [Column("would_run_out_percent", "RunOut", "%")]
    either = result.would_run_out_percent
    notes = [
        "Slack is what completed runs asked for and did not use, and Share its part of all that they asked for. After "
        "is the same, had each run taken the advice from the like runs before it.",
        "No run is known to have completed in this window. That takes `sgpu admin sync`."
        if either is None
        else f"{either:.2f}% of {units.plural(result.runs, 'run')} would have run out of memory or time.",
    ]
    about = {"start": iso_time(start), "end": iso_time(end), "runs": result.runs, "would_run_out_percent": either}
    title = f"Back-test of the advice, {local_time(start, '%F')} to {local_time(end, '%F')}"
    return Report(title, columns, result.rows, notes, about)
