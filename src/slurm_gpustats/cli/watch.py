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
from slurm_gpustats.cli.show import Shape, answer_lines, not_found, show_answer
from slurm_gpustats.core.errors import InputError, UnreachableError
from slurm_gpustats.core.query import Filter, JobQuery, JobRef
from slurm_gpustats.slurm.ids import parse_job_refs
from slurm_gpustats.tasks.answer import Answer, Chapter, answer_for, judged
from slurm_gpustats.views.terminal import detect_terminal

Draw = Callable[[list[str]], None]


def watch(
    job_id: Annotated[str | None, typer.Argument(metavar="JOBID", help="Without one, all your running jobs.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Readings every 2 s, through srun --overlap.")] = False,
    interval: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="Between looks at the database.")] = 15,
    once: Annotated[bool, typer.Option("--once", help="Show one screen, and exit.")] = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    config: o.Config = None,
) -> None:
    """Follow running jobs until they end. Nodes report once a minute; --live is quicker."""
    context, shape = Context(config), Shape(as_json, as_csv).checked()
    refs = parse_job_refs([job_id]) if job_id else []
    answer = _look(context, refs)
    running = [run.job for run in answer.runs if run.job.end is None and run.job.start is not None and run.job.gpus]
    with suppress(KeyboardInterrupt):
        if live and running:
            if len(running) > 1 or as_csv:
                raise InputError("--live follows one job, as text or JSON; name one, like 7 or 7_3")
            _follow_live(answer, as_json, once)
        elif as_json or as_csv:
            show_answer(answer, context.settings, shape)
        else:
            _follow(context, refs, answer, None if once else interval)


def _look(context: Context, refs: list[JobRef]) -> Answer:
    clusters = context.clusters(None)
    if refs:
        answer = answer_for(context.finder, refs, clusters)
        if answer.missing:
            raise not_found(answer.missing)
        return answer
    mine = Filter(users=[str(os.geteuid())], clusters=clusters, running=True)
    jobs = sorted(
        context.finder.listed(JobQuery(mine, gpus=True, timelines=True)), key=lambda job: job.info.job_id or 0
    )
    return Answer([Chapter([judged(context.finder, job)]) for job in jobs])


def _follow(context: Context, refs: list[JobRef], answer: Answer, interval: float | None) -> None:
    from slurm_gpustats.views.running import running_lines

    trouble: list[str] = []
    with _screen() as draw:
        while True:
            terminal = detect_terminal(sys.stdout)
            jobs = [run.job for run in answer.runs]
            draw(
                (answer_lines(answer, context.settings, Shape(), terminal) if refs else running_lines(jobs, terminal))
                + trouble
            )
            if interval is None or not any(job.end is None and (job.gpus or job.start is None) for job in jobs):
                return
            time.sleep(interval)
            try:
                answer, trouble = _look(context, refs), []
            except UnreachableError as error:
                trouble = ["", *terminal.wrap(f"Trying again: {error}")]


def _follow_live(answer: Answer, as_json: bool, once: bool) -> None:
    import json

    from slurm_gpustats.tasks.live import live_readings
    from slurm_gpustats.views.live import LiveScreen

    job = next(run.job for run in answer.runs if run.job.end is None and run.job.gpus)
    screen = LiveScreen(f"Job {job.id}, live. Ctrl-C stops the watching, not the job.")
    with _screen() as draw:
        for count, reading in enumerate(live_readings(job), 1):
            screen.add(reading)
            round_is_over = count % job.gpu_count == 0
            if as_json:
                output.emit(json.dumps({"schema": output.SCHEMA, "id": job.id, **reading}) + "\n")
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
