"""The request for next time, as text and JSON, and the back-test's report."""

from typing import TYPE_CHECKING, Any

from slurm_gpustats import units
from slurm_gpustats.advice import Advice
from slurm_gpustats.model.request import directive, option_words, quoted
from slurm_gpustats.model.runs import Run
from slurm_gpustats.render.forms import Forms
from slurm_gpustats.render.report import Column, Report
from slurm_gpustats.render.terminal import Terminal, iso_time, local_time, printable

if TYPE_CHECKING:
    from slurm_gpustats.advice.backtest import Backtest


def advice_title(advice: Advice) -> str:
    if not advice.is_change:
        return "The same request as before"
    return "Next time, " + ("from this one run" if advice.runs == 1 else f"from {advice.runs} like runs")


def directive_lines(options: list[str], width: int) -> list[str]:
    """The options as lines for a script. They are never indented or broken, since sbatch would then ignore them."""
    lines: list[list[str]] = []
    for option in options:
        if lines and len(directive([*lines[-1], option])) <= width:
            lines[-1].append(option)
        else:
            lines.append([option])
    return [printable(directive(options)) for options in lines]


def changes_title(advice: Advice) -> str:
    """What stands above the changed options: where they go."""
    if not advice.changes:
        return advice_title(advice)
    return f"{advice_title(advice)}, set {'on the command line' if advice.is_typed else 'in the script'}"


def changed_option_lines(advice: Advice, width: int) -> list[str]:
    """The changed options, ready to paste where the title says. At a prompt, #SBATCH would start a comment."""
    if advice.is_typed:
        return [printable(" ".join(map(quoted, advice.changed_options)))]
    return directive_lines(advice.changed_options, width)


def changes_notes(advice: Advice) -> list[str]:
    """What the changed options alone do not say."""
    verb = "Also ask for" if advice.changes else "Ask for"
    return [*([f"{verb} {units.listed(advice.by_hand)}."] if advice.by_hand else []), *advice.cautions]


def changes_lines(advice: Advice, terminal: Terminal) -> list[str]:
    """The changes alone, for a job's report or a mail."""
    notes = terminal.paragraphs(changes_notes(advice), "  ")
    title = terminal.paint(changes_title(advice) + ":", "bold")
    return [title, *changed_option_lines(advice, terminal.width), *notes]


def advice_notes(advice: Advice) -> list[str]:
    """The reasons for the advice, and what it saves."""
    saved = advice.savings
    amounts = {"GPU-hours": saved.gpu_hours, "core-hours": saved.core_hours, "GiB-hours": saved.memory_gib_hours}
    parts = [f"{units.hours(amount)} {unit}" for unit, amount in amounts.items() if amount >= 0.005]
    parts += [f"{units.duration(saved.time_limit_seconds)} of its time limit"] if saved.time_limit_seconds else []
    saving = [f"Each run would save {units.listed(parts)}."] if parts else []
    return [*changes_notes(advice), *(advice.reasons or ["The request fits what the job needs."]), *saving]


def advice_lines(advice: Advice, terminal: Terminal) -> list[str]:
    """The whole request, and what changed in it and why."""
    edits = [
        f"{quoted(f'--{each.name}={each.after}')} ({f'was {each.before}' if each.before else 'new'})"
        for each in advice.changes
    ]
    notes = [f"Changed: {', '.join(edits)}. Keep the job's other options."] if edits else []
    if advice.is_typed:
        notes.append("The command line overrides the script, so change or drop them there.")
    wrapped = terminal.paragraphs([*notes, *advice_notes(advice)], "  ")
    request = directive_lines(option_words(advice.options), terminal.width)
    return [terminal.paint(advice_title(advice) + ":", "bold"), *request, *wrapped]


def advice_json(advice: Advice) -> dict[str, Any]:
    return {
        "runs": advice.runs,
        "sbatch": option_words(advice.options),
        "changes": [{"option": f"--{each.name}", "from": each.before, "to": each.after} for each in advice.changes],
        "by_hand": advice.by_hand,
        "reasons": [*advice.reasons, *advice.cautions],
        "changed": advice.is_change,
        "saves": {key: round(amount, 4) for key, amount in advice.savings._asdict().items()},
        "run_id": advice.run_id,
    }


def advice_forms(run: Run, advice: Advice) -> Forms:
    """Returns the forms of `sgpu advise`, for the job or array that this run is of."""
    shown_id = str(run.info.array_job_id or run.id)
    title = printable(f"{'Array' if run.info.array_job_id else 'Job'} {shown_id}  {run.info.name or ''}")
    return Forms(
        lambda terminal: [title, *advice_lines(advice, terminal)],
        lambda: {"id": shown_id, "name": run.info.name, **advice_json(advice)},
    )


def backtest_report(result: "Backtest", start: float, end: float) -> Report:
    columns = [Column("resource", "Of"), Column("runs", "Runs", ""), Column("advised_runs", "Advised", "")]
    columns += [Column("slack_before", "Slack", "h"), Column("slack_after", "After", "h"), Column("slack_unit", "In")]
    columns += [Column("slack_before_percent", "Share", "%"), Column("slack_after_percent", "After", "%")]
    columns += [
        Column("would_run_out_percent", "RunOut", "%"),
        Column("advised_would_run_out_percent", "OfAdvised", "%"),
    ]
    either = result.would_run_out_percent
    notes = [
        "Slack is what completed runs asked for and did not use, and Share its part of all that they asked for. After "
        "is the same, had every user taken the advice after each run. RunOut is the share of runs with a limit that "
        "the advice would have ended, and OfAdvised that of the runs whose limit it changed.",
        "No run with a limit is known to have completed then. Without --history, that takes `sgpu admin sync`."
        if either is None
        else f"{either:.2f}% of {units.plural(result.runs, 'run')} would have run out of memory or time.",
    ]
    about = {"start": iso_time(start), "end": iso_time(end), "runs": result.runs, "would_run_out_percent": either}
    title = f"Back-test of the advice, {local_time(start, '%F')} to {local_time(end, '%F')}"
    return Report(title, columns, result.rows, notes, about)
