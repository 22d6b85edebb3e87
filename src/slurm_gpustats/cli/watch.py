"""`sgpu watch`."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from slurm_gpustats.cli import options as o
from slurm_gpustats.cli import output
from slurm_gpustats.cli.context import Context
from slurm_gpustats.cli.show import show_results
from slurm_gpustats.errors import CheckFailedError, InputError, UnreachableError
from slurm_gpustats.job_views.results import results_forms, results_lines
from slurm_gpustats.job_views.text.live import LiveScreen
from slurm_gpustats.job_views.text.running import running_lines, trouble_lines
from slurm_gpustats.model.filters import JobRef
from slurm_gpustats.query.adviser import Adviser
from slurm_gpustats.query.job_results import JobResults, results_for, running_results
from slurm_gpustats.query.trouble_watch import wait_for_trouble
from slurm_gpustats.render.forms import OutputOptions, json_pieces
from slurm_gpustats.render.terminal import detect_terminal
from slurm_gpustats.slurm.ids import parse_job_refs

Draw = Callable[[list[str]], None]


def watch(
    job_id: Annotated[str | None, typer.Argument(metavar="JOBID", help="Without one, all your running jobs.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Readings every 2 s, through srun --overlap.")] = False,
    interval: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="Between looks at the database.")] = 15,
    once: Annotated[bool, typer.Option("--once", help="Show one screen, and exit.")] = False,
    until_trouble: Annotated[
        bool, typer.Option("--until-trouble", help="Wait quietly. Exit 4 at the first trouble, or 0 at the job's end.")
    ] = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    config: o.Config = None,
) -> None:
    """Follow running jobs until they end. Nodes report once a minute; --live is quicker."""
    context, wanted = Context(config), OutputOptions(as_json, as_csv).checked()
    refs = parse_job_refs([job_id]) if job_id else []
    if until_trouble:
        if len(refs) != 1 or live or as_csv:
            raise InputError("--until-trouble takes one job or array, and neither --live nor --csv")
        _until_trouble(context, refs[0], None if once else interval, wanted)
        return
    results = _current_results(context, refs)
    running = [run for run, _ in results.runs if run.end is None and run.start is not None and run.gpus]
    with suppress(KeyboardInterrupt):
        if live and running:
            if len(running) > 1 or as_csv:
                raise InputError("--live follows one job, as text or JSON; name one, like 7 or 7_3")
            _follow_live(results, as_json, once)
        elif as_json or as_csv:
            show_results(results, context.settings, wanted)
        else:
            _follow(context, refs, results, None if once else interval)


def _current_results(context: Context, refs: list[JobRef]) -> JobResults:
    clusters = context.clusters(None)
    if refs:
        return Adviser(context.finder).with_advice(results_for(context.finder, refs, clusters).all_found())
    return running_results(context.finder, os.geteuid(), clusters)


def _follow(context: Context, refs: list[JobRef], results: JobResults, interval: float | None) -> None:
    outage: list[str] = []
    with _screen() as draw:
        while True:
            terminal = detect_terminal(sys.stdout)
            runs = [run for run, _ in results.runs]
            if refs:
                draw(results_lines(results, context.settings, terminal) + outage)
            else:
                draw(running_lines(runs, context.settings.findings, terminal) + outage)
            if interval is None or not any(run.end is None and (run.gpus or run.start is None) for run in runs):
                return
            time.sleep(interval)
            try:
                results, outage = _current_results(context, refs), []
            except UnreachableError as error:
                outage = ["", *terminal.wrap(f"Trying again: {error}")]


def _until_trouble(context: Context, ref: JobRef, interval: float | None, wanted: OutputOptions) -> None:
    def look() -> JobResults:
        return results_for(context.finder, [ref], context.clusters(None), duplicates=True)

    results = wait_for_trouble(look, ref, interval, output.warn)
    runs, forms = [run for run, _ in results.runs], results_forms(results, context.settings, wanted)
    output.present(forms._replace(lines=lambda terminal: trouble_lines(ref.written, runs, terminal)), wanted)
    kinds = dict.fromkeys(trouble.kind for run in runs for trouble in run.troubles)
    if kinds:
        raise CheckFailedError(f"trouble in job {ref.written}: {', '.join(kinds)}")


def _follow_live(results: JobResults, as_json: bool, once: bool) -> None:
    from slurm_gpustats.standalone.live import live_readings  # it loads the sampler and the driver

    run = next(run for run, _ in results.runs if run.end is None and run.gpus)
    held = sum(gpu.held_seconds is None for gpu in run.gpus)  # a resize may have taken some away
    screen = LiveScreen(f"Job {run.id}, live. Ctrl-C stops the watching, not the job.", held)
    with _screen() as draw:
        for reading in live_readings(run):
            round_is_over = screen.add(reading)
            if as_json:
                output.emit("".join(json_pieces({"id": run.id, **reading})))
            elif round_is_over:
                draw(screen.lines(detect_terminal(sys.stdout)))
            if once and round_is_over:
                return


@contextmanager
def _screen() -> Iterator[Draw]:
    """On a terminal each screen replaces the last; elsewhere it follows it."""
    if not sys.stdout.isatty():
        yield lambda lines: output.show([*lines, ""])
        return
    from rich.live import Live
    from rich.text import Text

    terminal = detect_terminal(sys.stdout)
    with Live(auto_refresh=False, redirect_stdout=False) as live:
        yield lambda lines: live.update(Text.from_ansi(terminal.finished(lines).rstrip("\n")), refresh=True)
